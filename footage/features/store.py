"""Read a feature set: a directory of Parquet shards with a row for each frame.

Shards are immutable and their names are never reused. Names sort by age, and the newest shard that holds a
video takes precedence. `footage.features.writing` changes a set; a reader keeps its snapshot.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from footage.digest import compute_digest
from footage.errors import DamagedFileError, InputError
from footage.features.shards import (
    Shard,
    ShardEntry,
    VideoFeatures,
    append_transcript,
    batch_by_size,
    build_feature_table,
    is_shard,
    read_rows,
    read_shard,
)
from footage.features.spec import FeatureSpec
from footage.io.inventory import MAX_CONCURRENT_REQUESTS
from footage.io.storage import Location

# pandas and pyarrow ignore names that start with an underscore.
SPEC_FILE = "_spec.json"
MANIFEST_FILE = "_manifest.parquet"  # the shards and videos of the last completed write, to detect loss
MANIFEST_KEY = b"reelray.shards"

CHUNK_VIDEOS = 32_768
CHUNK_BYTES = 2**27
_BATCH_FRAMES = 16_384
_MIN_MULTIFRAME_FRACTION = 0.2


@dataclass(frozen=True)
class PackedFrames:
    """The concatenated frames of several videos: video i has rows offsets[i]:offsets[i + 1]."""

    vectors: NDArray[np.float32]  # (frames, width)
    seconds: NDArray[np.float64]  # (frames,)
    offsets: NDArray[np.int64]  # (videos + 1,)


@dataclass(eq=False, repr=False)
class FeatureSet:
    """A snapshot of a feature set, taken on first read."""

    directory: Location
    spec: FeatureSpec
    alternate_directory: Location | None = None  # that the shards may be moving to or from
    trash_directory: Location | None = None  # keeps replaced rows for running readers

    def reopen(self) -> FeatureSet:
        return replace(self)

    def with_entries(self, entries: Mapping[str, ShardEntry], width: int = 0) -> FeatureSet:
        """Return a view of `entries` under their keys. They may be in any directory of the same spec."""
        view = self.reopen()
        view.entries = dict(entries)
        view.width = width or self.width
        return view

    def without_videos(self) -> FeatureSet:
        """Return an empty view, without reading storage."""
        empty = self.reopen()
        empty.shards = []
        return empty

    def without_empty_videos(self) -> FeatureSet:
        """Return a view without zero-row entries, such as videos with an empty transcript."""
        return self.with_entries({name: entry for name, entry in self.entries.items() if entry.row_count})

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def ids(self) -> list[str]:
        return list(self.entries)

    def __contains__(self, video: str) -> bool:
        return video in self.entries

    @cached_property
    def shards(self) -> list[Shard]:
        """The shards of this spec, oldest first, including replaced ones."""
        return [
            shard
            for shard in _read_shards([self.directory, *filter(None, [self.alternate_directory])])
            if (shard.spec.key == self.spec.key if shard.spec else shard.file.parent == self.directory)
        ]

    @cached_property
    def live_shards(self) -> list[Shard]:
        replaced = {name for shard in self.shards for name in shard.replaces}
        return [shard for shard in self.shards if shard.file.name not in replaced]

    @cached_property
    def entries(self) -> dict[str, ShardEntry]:
        return {entry.video.id: entry for shard in self.live_shards for entry in shard.entries}

    @cached_property
    def width(self) -> int:
        return next((shard.width for shard in reversed(self.shards) if shard.size), 0)

    @property
    def is_temporal(self) -> bool:
        """Whether enough videos have several frames for a temporal model to be trained."""
        multiframe_count = sum(entry.row_count > 1 for entry in self.entries.values())
        return multiframe_count > _MIN_MULTIFRAME_FRACTION * len(self.entries)

    def compute_version(self, ids: Iterable[str]) -> str:
        """Return a digest of the features of `ids`, including which of them are absent."""
        versions = [self.entries[video].version if video in self else "" for video in ids]
        return compute_digest(self.spec.key, versions)

    def scan_videos(self, ids: Sequence[str]) -> Iterator[tuple[int, VideoFeatures]]:
        """Iterate over each video's index in `ids` and its rows, in storage order, one shard at a time."""
        for video in ids:
            if video not in self.entries:
                raise InputError(f"The feature set {self.name!r} has no video {video!r}. Extract it first.")
        return self._scan_entries({index: self.entries[video] for index, video in enumerate(ids)})

    def read_frames(self, ids: Sequence[str]) -> PackedFrames:
        offsets = np.cumsum([0, *map(self._count_rows, ids)])
        frames = PackedFrames(np.empty((offsets[-1], self.width), np.float32), np.empty(offsets[-1]), offsets)
        for i, rows in self.scan_videos(ids):
            frames.vectors[offsets[i] : offsets[i + 1]] = rows.vectors
            frames.seconds[offsets[i] : offsets[i + 1]] = rows.seconds
        return frames

    def iter_batches(self, ids: Sequence[str]) -> Iterator[PackedFrames]:
        return map(self.read_frames, batch_by_size(ids, self._count_rows, _BATCH_FRAMES))

    def split_into_chunks(self, ids: Sequence[str]) -> list[NDArray[np.intp]]:
        """Return indices into `ids`, in chunks that fit in memory and are contiguous in storage."""
        entries = [self.entries[video] for video in ids]
        shards = {file: i for i, file in enumerate(dict.fromkeys(entry.shard for entry in entries))}
        spans = np.array([(shards[entry.shard], entry.start, entry.row_count) for entry in entries])
        order = np.lexsort((spans[:, 1], spans[:, 0]))
        sizes = np.maximum(spans[order, 2] * 4 * self.width / CHUNK_BYTES, 1 / CHUNK_VIDEOS)
        return np.split(order, np.flatnonzero(np.diff((sizes.cumsum() - sizes / 2) // 1)) + 1)

    def select_videos(self, ids: Iterable[str]) -> FeatureSet:
        """Return a view of `ids` alone, which is small enough to send to another process."""
        return self.with_entries({video: self.entries[video] for video in ids if video in self})

    def read_middle_timestamps(self, ids: Sequence[str]) -> list[float]:
        """Return the timestamp in seconds of the middle frame of each of `ids`."""
        frames = self.read_frames(ids)
        return frames.seconds[(frames.offsets[:-1] + frames.offsets[1:]) // 2].tolist()

    def to_table(self) -> pa.Table:
        """Return `video`, `seconds` and `vector` (transcripts add `end` and `text`), by id and time."""
        ids = sorted(self.without_empty_videos().entries)
        frames = self.read_frames(ids)
        table = build_feature_table(ids, np.diff(frames.offsets), frames.seconds, frames.vectors)
        if self.spec.role != "words":
            return table
        videos = sorted(self.scan_videos(ids), key=lambda pair: pair[0])
        return append_transcript(table, [segment for _, rows in videos for segment in rows.transcript])

    def _count_rows(self, video: str) -> int:
        return self.entries[video].row_count if video in self else 0

    def _scan_entries(self, pending: dict[int, ShardEntry]) -> Iterator[tuple[int, VideoFeatures]]:
        while pending:
            by_shard = defaultdict(list)
            for index, entry in pending.items():
                by_shard[entry.shard].append(index)
            for file, indices in by_shard.items():
                with suppress(FileNotFoundError):  # a writer has rewritten the shard since the snapshot
                    yield from zip(indices, read_rows(file, [pending[i] for i in indices]), strict=True)
                    for index in indices:
                        del pending[index]
            pending = self._relocate_entries(pending) if pending else {}

    def _relocate_entries(self, entries: Mapping[int, ShardEntry]) -> dict[int, ShardEntry]:
        """Find the rows of `entries` in a newer shard or in the trash directory."""
        trash = self.trash_directory
        shards = self.reopen().shards + (_read_shards([trash]) if trash else [])
        candidates = [e for s in shards if s.spec and s.spec.key == self.spec.key for e in s.entries]
        by_checksum = {entry.checksum: entry for entry in candidates}
        by_video = {entry.video: entry for entry in candidates}
        relocated = {}
        for index, entry in entries.items():
            match = by_checksum.get(entry.checksum) if entry.checksum else by_video.get(entry.video)
            if match is None:
                raise DamagedFileError(entry.shard, "is missing")
            relocated[index] = match._replace(video=entry.video)
        return relocated


def list_shard_files(directory: Location) -> list[Location]:
    return [file for file in directory.list_files() if is_shard(file.name)]


def read_manifest_shards(directory: Location) -> list[str] | None:
    """Return the shard names in the manifest; None during a rewrite, and in format 1."""
    file = directory / MANIFEST_FILE
    try:
        errors = (pa.ArrowException, OSError, KeyError, TypeError)
        with file.open() as stream, file.translate_parse_errors(errors):
            return pq.read_metadata(stream).metadata[MANIFEST_KEY].decode().split()
    except FileNotFoundError, DamagedFileError:  # the next writer recreates it
        return None


def _read_shards(directories: Sequence[Location]) -> list[Shard]:
    """Read all footers. Listing is not atomic, so repeat until no shard disappears between two listings."""

    def list_files() -> set[Location]:
        return {file for directory in directories for file in list_shard_files(directory)}

    def try_read_shard(file: Location) -> Shard | None:
        with suppress(FileNotFoundError):
            return read_shard(file)
        return None

    footers: dict[Location, Shard | None] = {}
    files = list_files()
    while True:
        previous_files = files
        expected = read_manifest_shards(directories[0])
        files = list_files()
        new_files = list(files - footers.keys())
        with ThreadPoolExecutor(1 if directories[0].is_local else MAX_CONCURRENT_REQUESTS) as pool:
            footers |= zip(new_files, pool.map(try_read_shard, new_files), strict=True)
        shards = [footers[file] for file in sorted(files, key=lambda file: file.name)]
        if not previous_files <= files or not all(shards):
            footers = {file: shard for file, shard in footers.items() if shard}
            continue
        missing = set(expected or ()) - {file.name for file in files}
        if not missing:
            return list(filter(None, shards))
        if read_manifest_shards(directories[0]) == expected:
            raise DamagedFileError(directories[0] / min(missing), "is missing")
