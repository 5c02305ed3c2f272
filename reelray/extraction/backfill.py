"""Add the durations and content hashes that formats 1 and 2 did not store, without running networks."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from footage.encoders.devices import count_usable_cores
from footage.errors import StorageError, VideoError
from footage.features.shards import ShardEntry
from footage.features.store import FeatureSet
from footage.features.writing import compact_shards
from footage.io.identity import add_fingerprint
from footage.io.inventory import VideoFile, get_sample_hash
from footage.io.storage import Location
from footage.progress import show_progress
from footage.video.frames import SampleRequest, read_samples
from footage.video.sampling import Sampling


def backfill_metadata(sets: Sequence[FeatureSet], files: Sequence[VideoFile]) -> None:
    """Complete the entries of `sets` that lack a duration and whose file is among `files`, unchanged."""
    files_by_id = {file.id: file for file in files}

    def is_incomplete(entry: ShardEntry) -> bool:
        file = files_by_id.get(entry.video.id, VideoFile(""))
        return entry.duration_seconds is None and entry.video.is_unchanged(file)

    visual = [features for features in sets if features.spec.is_visual]
    incomplete = {s: [entry.video for entry in s.entries.values() if is_incomplete(entry)] for s in visual}
    videos = list(dict.fromkeys(video for set_videos in incomplete.values() for video in set_videos))
    if not videos:
        return
    probed = {}
    with (
        show_progress("Reading durations", len(videos), "videos") as advance,
        ThreadPoolExecutor(count_usable_cores()) as pool,
    ):
        for video, metadata in zip(videos, pool.map(_probe_video, videos), strict=True):
            probed[video] = metadata
            advance(1)
    for features, set_videos in incomplete.items():
        updates = [metadata for video in set_videos if (metadata := probed[video])]
        moved = {file.id: file for file, _ in updates}
        compact_shards(features, moved=moved, durations={file.id: seconds for file, seconds in updates})


def _probe_video(stored: VideoFile) -> tuple[VideoFile, float] | None:
    """Return `stored` with a complete fingerprint, and its duration in seconds; None if either fails.

    The file has been decoded before, so this needs no supervised process.
    """
    durations: list[float] = []
    try:
        file = add_fingerprint(stored)
        request = SampleRequest(Sampling(1), on_duration=durations.append)
        list(read_samples(Location.from_path(stored.uri), request))
    except VideoError, StorageError:
        return None
    is_same = get_sample_hash(file.fingerprint) == get_sample_hash(stored.fingerprint)
    return (file, durations[-1]) if is_same and durations else None
