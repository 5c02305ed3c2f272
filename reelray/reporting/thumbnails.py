"""Thumbnails of stored frames. They are cached, so that a report can be rebuilt without the videos."""

import base64
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress

from footage.digest import compute_digest
from footage.errors import DamagedFileError, ReelrayError, StorageError
from footage.features.store import FeatureSet
from footage.io.identity import is_indexed_file
from footage.io.inventory import VideoFile
from footage.io.storage import Location
from footage.video.supervisor import Decoder
from reelray.workspace.layout import Workspace

type FrameKey = tuple[str, float]  # a video id, and the timestamp in seconds of a stored frame

_TIMEOUT_SECONDS = 20  # for each video


def get_thumbnails(
    workspace: Workspace | None, features: FeatureSet, frames: Iterable[FrameKey]
) -> dict[FrameKey, str]:
    """Return a JPEG data URI for each of `frames`, or "" if its video is missing, changed or unreadable.

    Each call may start a decoder, so request all frames at once. `workspace`, if given, holds the cache.
    """
    cache: dict[str, str] = {}
    with suppress(FileNotFoundError, DamagedFileError):
        cache = workspace.thumbnail_cache.read_json() if workspace else {}
    keys: dict[FrameKey, str] = {}
    missing: dict[VideoFile, dict[float, str]] = defaultdict(dict)  # cache keys by timestamp
    for video_id, seconds in frames:
        video = features.entries[video_id].video if video_id in features else VideoFile(video_id)
        key = keys[video_id, seconds] = compute_digest(video.fingerprint, float(seconds))
        if video.uri and key not in cache:
            missing[video][float(seconds)] = key
    if missing:
        with closing(Decoder(_TIMEOUT_SECONDS)) as decoder:
            for video, keys_by_timestamp in missing.items():
                with suppress(ReelrayError):
                    cache |= _decode_thumbnails(decoder, video, keys_by_timestamp)
    if missing and workspace:
        with suppress(StorageError):  # a read-only workspace can still be searched
            workspace.thumbnail_cache.write_json(cache)
    return {frame: cache.get(key, "") for frame, key in keys.items()}


def _decode_thumbnails(decoder: Decoder, video: VideoFile, keys: dict[float, str]) -> dict[str, str]:
    location = Location.from_path(video.uri)
    jpegs = decoder.read_thumbnails(location, list(keys)) if is_indexed_file(video) else {}
    uris = {pts: "data:image/jpeg;base64," + base64.b64encode(jpeg).decode() for pts, jpeg in jpegs.items()}
    return {key: uris[min(uris, key=lambda pts: abs(pts - seconds))] for seconds, key in keys.items() if uris}
