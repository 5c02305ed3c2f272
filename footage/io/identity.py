"""Decide whether a file has the content of a stored video. Equal sampled bytes alone never establish that."""

import posixpath
from functools import lru_cache

from footage.errors import StorageError, VideoError
from footage.io.inventory import (
    CONTENT_HASH_PREFIX,
    MAX_HASHED_BYTES,
    VideoFile,
    compute_fingerprint,
    get_sample_hash,
    hash_content,
    hash_samples,
    stat_video_files,
)
from footage.io.storage import Location

_FULLY_SAMPLED_BYTES = 3 * 2**14  # `hash_samples` reads all of a file up to this size


def add_fingerprint(file: VideoFile) -> VideoFile:
    """Return `file` with the fingerprint of its current content, which is empty if it cannot be opened."""
    try:
        return file._replace(fingerprint=compute_fingerprint(Location.from_path(file.uri)))
    except VideoError:
        return file._replace(fingerprint="")


def compare_content(stored: VideoFile, file: VideoFile) -> bool | None:
    """Return whether `file`, which exists and has a fingerprint, has the content that `stored` had.

    None means that the sampled bytes are equal, but nothing is left to compare the other bytes with.
    """
    sample_hash, _, stored_hash = stored.fingerprint.partition(":")
    if not sample_hash or sample_hash != get_sample_hash(file.fingerprint):
        return False
    if stored_hash and stored.fingerprint == file.fingerprint:
        return True
    if file.size <= _FULLY_SAMPLED_BYTES and not Location.from_path(file.uri).is_directory():
        return True
    if (expected := _get_content_hash(stored)) and (actual := _get_content_hash(file)):
        return expected == actual
    # A local move keeps the modification time. Archives round it to seconds; then the name must match too.
    is_distinctive = stored.modified_ns % 10**9 or get_file_name(stored) == get_file_name(file)
    is_moved = "://" not in file.uri and stored.modified_ns == file.modified_ns and is_missing(stored)
    return True if is_moved and is_distinctive else None


def is_indexed_file(stored: VideoFile) -> bool:
    """Return whether the file at `stored.uri` exists and still has the content that was extracted.

    Repeated calls cost one stat each. Raises StorageError if storage cannot be reached.
    """
    file = _stat_file(stored) if stored.uri else None
    try:
        return file is not None and file.size == stored.size and _has_indexed_content(stored, file)
    except VideoError:
        return False


def is_missing(video: VideoFile) -> bool:
    """Return whether nothing exists at `video.uri`; False if its storage cannot be reached."""
    try:
        return not Location.from_path(video.uri).exists()
    except StorageError:
        return False


def get_file_name(video: VideoFile) -> str:
    """Return the last component of `video.uri`."""
    return posixpath.basename(Location.from_path(video.uri).path)


@lru_cache(maxsize=4096)
def _has_indexed_content(stored: VideoFile, file: VideoFile) -> bool:
    if stored.is_unchanged(file):
        return get_sample_hash(stored.fingerprint) == hash_samples(Location.from_path(file.uri))
    return bool(compare_content(stored, add_fingerprint(file)))


def _get_content_hash(video: VideoFile) -> str:
    """Return the fingerprint's hash, else that of the unchanged file if it is local or small, else empty."""
    if (content_hash := video.fingerprint.partition(":")[2]).startswith(CONTENT_HASH_PREFIX):
        return content_hash
    location = Location.from_path(video.uri)
    try:
        is_affordable = location.is_local or video.size <= MAX_HASHED_BYTES
        file = _stat_file(video) if is_affordable else None
        return hash_content(location) if file and video.is_unchanged(file) else ""
    except StorageError, VideoError:
        return ""


def _stat_file(video: VideoFile) -> VideoFile | None:
    return stat_video_files([video.id], [Location.from_path(video.uri)])[0]
