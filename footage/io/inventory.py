"""Sizes, modification times and fingerprints of video files. Nothing is decoded."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import xxhash
from pyarrow.fs import FileInfo, FileType

from footage.digest import compute_digest
from footage.io.media import is_image
from footage.io.reader import MediaReader
from footage.io.storage import Location

_MIN_LISTED_VIDEOS = 4  # with this many videos in a bucket directory, one listing replaces their stats
MAX_CONCURRENT_REQUESTS = 32
MAX_HASHED_BYTES = 2**28  # a larger local file is not read whole just to fingerprint it
CONTENT_HASH_PREFIX = "xxh3-"  # the prefix of a hash of all bytes
_MAX_DOWNLOADED_BYTES = 2**24  # the same limit for a bucket; extraction fetches such files whole anyway
_CHUNK_BYTES = 2**22


class VideoFile(NamedTuple):
    """A snapshot of a video file's metadata."""

    id: str
    uri: str = ""
    size: int = 0
    modified_ns: int = 0
    fingerprint: str = ""  # see `compute_fingerprint`

    def is_unchanged(self, current: VideoFile) -> bool:
        """Return whether `current` has the same URI, size and modification time."""
        if (self.uri, self.size) != (current.uri, current.size):
            return False
        # Some S3 services give milliseconds in a listing, and whole seconds for one object.
        has_whole_seconds = not (self.modified_ns % 10**9 and current.modified_ns % 10**9)
        unit_ns = 10**9 if "://" in self.uri and has_whole_seconds else 1
        return self.modified_ns // unit_ns == current.modified_ns // unit_ns


def stat_video_files(ids: Sequence[str], locations: Sequence[Location]) -> list[VideoFile | None]:
    """Return the current metadata of each of `locations`, without a fingerprint; None if it is missing."""
    remote = [location for location in locations if not location.is_local]
    video_counts = Counter(location.parent for location in remote)
    directories = [directory for directory, count in video_counts.items() if count >= _MIN_LISTED_VIDEOS]
    remote_infos: dict[Location, FileInfo] = {}
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        for directory, listing in zip(directories, pool.map(Location.list_entries, directories), strict=True):
            remote_infos |= {Location(info.path, directory.root): info for info in listing}
        unlisted = [location for location in remote if location not in remote_infos]
        remote_infos |= zip(unlisted, pool.map(Location.get_info, unlisted), strict=True)
    infos = [remote_infos.get(location) or location.get_info() for location in locations]
    return list(map(_to_video_file, ids, locations, infos, strict=True))


def _to_video_file(video: str, location: Location, info: FileInfo) -> VideoFile | None:
    if info.type == FileType.Directory:  # a digest replaces the time, to detect renamed frames
        stats = [(frame.base_name, frame.size, frame.mtime_ns) for frame in list_frame_files(location)]
        total_size = sum(size for _, size, _ in stats)
        return VideoFile(video, location.uri, total_size, int(compute_digest(stats), 16) >> 1)
    return VideoFile(video, location.uri, info.size, info.mtime_ns or 0) if info.is_file else None


def list_frame_files(directory: Location) -> list[FileInfo]:
    """List the images in `directory` in natural order: 2 before 10."""
    files = (info for info in directory.list_entries() if info.is_file)
    images = [info for info in files if is_image(info.base_name) and info.base_name[0] != "."]
    return sorted(images, key=lambda image: re.sub(r"\d+", lambda n: n[0].zfill(20), image.base_name))


def compute_fingerprint(location: Location) -> str:
    """Return `SAMPLES:CONTENT` for a file or a directory of frames. Raises VideoError if it cannot be opened.

    SAMPLES is `hash_samples`. CONTENT is `hash_content` or, for a large object in a bucket, its ETag. Other
    large videos, and all that formats 1 and 2 stored, have only SAMPLES, which different files can share:
    compare fingerprints with `footage.io.identity`.
    """
    if location.is_directory():
        frames = list_frame_files(location)
        is_small = location.is_local and sum(frame.size for frame in frames) <= MAX_HASHED_BYTES
        return hash_samples(location) + (f":{hash_content(location)}" if is_small else "")
    with MediaReader(location) as reader:
        sample_hash = reader.compute_fingerprint()
        if reader.size <= (MAX_HASHED_BYTES if location.is_local else _MAX_DOWNLOADED_BYTES):
            return f"{sample_hash}:{_hash_bytes(reader)}"
    if location.is_local:
        return sample_hash
    with location.open() as file:
        metadata = file.metadata()
    etag = metadata.get("ETag") or metadata.get("crc32c")  # S3, GCS
    return f"{sample_hash}:etag-{compute_digest(etag)}" if etag else sample_hash


def get_sample_hash(fingerprint: str) -> str:
    """Return the part of `fingerprint` that every format stores, and that copies share on any storage."""
    return fingerprint.partition(":")[0]


def hash_samples(location: Location) -> str:
    """Hash a file's size and 48 KB of its bytes, or those of a few frames of a directory."""
    if location.is_directory():
        frames = list_frame_files(location)
        sampled = frames[:: max(len(frames) // 3, 1)]
        hashes = [hash_samples(Location(info.path, location.root)) for info in sampled]
        return compute_digest(len(frames), hashes)
    with MediaReader(location) as reader:
        return reader.compute_fingerprint()


def hash_content(location: Location) -> str:
    """Hash every byte of a file, or of a directory's frames."""
    if location.is_directory():
        frames = (Location(info.path, location.root) for info in list_frame_files(location))
        return CONTENT_HASH_PREFIX + compute_digest(list(map(hash_content, frames)))
    with MediaReader(location) as reader:
        return _hash_bytes(reader)


def _hash_bytes(reader: MediaReader) -> str:
    state = xxhash.xxh3_64()
    for position in range(0, reader.size, _CHUNK_BYTES):
        state.update(reader.read_at(position, _CHUNK_BYTES))
    return CONTENT_HASH_PREFIX + state.hexdigest()
