"""One Parquet file of features. Its footer lists its videos, so one atomic write publishes both."""

import json
import uuid
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from footage.digest import compute_checksum, compute_digest
from footage.errors import DamagedFileError
from footage.features.spec import FeatureSpec
from footage.io.inventory import VideoFile
from footage.io.storage import Location

SHARD_BYTES = 64 * 2**20
_GROUP_BYTES = 2**19  # Parquet row group size: the minimum read for one video
_VIDEOS_KEY = b"reelray.videos"
_METADATA_KEY = b"reelray.shard"
PARQUET_ERRORS = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)  # raised by damaged files


class TranscriptSegment(NamedTuple):
    """The end time in seconds and the text of a transcript row."""

    end: float
    text: str


class VideoFeatures(NamedTuple):
    """One video's features. Only a transcript set can have zero rows for a video."""

    video: VideoFile
    seconds: NDArray[np.float64]  # (frames,)
    vectors: NDArray[np.float32]  # (frames, width)
    transcript: Sequence[TranscriptSegment] = ()
    decode_warning: str = ""  # describes the frames skipped in a damaged video
    duration_seconds: float | None = None  # of the video; 0.0 for a still, None if unknown

    @classmethod
    def create_empty(cls, video: VideoFile, warning: str = "", duration_seconds: float | None = None) -> Self:
        return cls(video, np.empty(0), np.empty((0, 1), np.float32), (), warning, duration_seconds)

    def compute_checksum(self) -> str:
        seconds = np.ascontiguousarray(self.seconds, np.float64)
        segments = [[float(end), text] for end, text in self.transcript]
        transcript = [json.dumps(segments).encode()] if segments else []
        return compute_checksum(seconds, np.ascontiguousarray(self.vectors, np.float32).ravel(), *transcript)


class ShardEntry(NamedTuple):
    """The shard and row range of one video's features."""

    video: VideoFile
    shard: Location
    start: int
    row_count: int
    checksum: str  # of the rows; empty in a shard of format 1
    decode_warning: str = ""
    duration_seconds: float | None = None  # None if imported, or stored by format 1 or 2

    @property
    def version(self) -> str:
        """The cache key for values computed from these rows."""
        return self.checksum or compute_digest(self.video, self.shard.name, self.start)


@dataclass(frozen=True)
class Shard:
    file: Location
    entries: list[ShardEntry]
    width: int
    spec: FeatureSpec | None  # None in format 1
    replaces: list[str]  # names of shards that readers must ignore, even if not yet deleted

    @property
    def size(self) -> int:
        """The size of its vectors in bytes."""
        return 4 * self.width * sum(entry.row_count for entry in self.entries)


def is_shard(name: str) -> bool:
    return name.endswith(".parquet") and name[0] not in "._"  # the rule of pandas and pyarrow


def create_shard_prefix(shards: Sequence[Shard]) -> str:
    """Return a unique file name prefix that sorts after all of `shards`."""
    last_index = max((int(shard.file.name.partition("-")[0]) for shard in shards), default=0)
    return f"{last_index + 1:06d}-{uuid.uuid4().hex[:12]}"


def write_shard(
    file: Location, spec: FeatureSpec, videos: Sequence[VideoFeatures], replaces: Sequence[str] = ()
) -> None:
    row_counts = [len(rows.seconds) for rows in videos]
    seconds = np.concatenate([rows.seconds for rows in videos], dtype=np.float64)
    nonempty = [rows for rows in videos if len(rows.seconds)] or videos[:1]
    vectors = np.concatenate([rows.vectors for rows in nonempty], dtype=np.float32)
    table = build_feature_table([rows.video.id for rows in videos], row_counts, seconds, vectors)
    if spec.role == "words":
        table = append_transcript(table, [segment for rows in videos for segment in rows.transcript])
    records = [
        [*v.video, len(v.seconds), v.compute_checksum(), v.decode_warning, v.duration_seconds] for v in videos
    ]
    index_json = json.dumps(records)
    checksum = compute_checksum(index_json.encode())
    metadata = {"spec": spec.to_json(), "replaces": list(replaces), "checksum": checksum}
    sink = pa.BufferOutputStream()
    options = {"use_dictionary": ["video"], "compression": "none", "write_statistics": ["video"]}
    with pq.ParquetWriter(sink, table.schema, **options) as writer:
        writer.write_table(table, row_group_size=max(_GROUP_BYTES // (4 * vectors.shape[1]), 1))
        writer.add_key_value_metadata({_VIDEOS_KEY: index_json, _METADATA_KEY: json.dumps(metadata)})
    file.write_bytes(sink.getvalue())


def read_shard(file: Location) -> Shard:
    """Read the footer of `file`, without its rows."""
    with file.open() as stream, file.translate_parse_errors(PARQUET_ERRORS):
        parquet = pq.ParquetFile(stream)
        footer = parquet.metadata.metadata
        metadata = json.loads(footer.get(_METADATA_KEY, "{}"))
        if metadata and metadata["checksum"] != compute_checksum(footer[_VIDEOS_KEY]):
            raise DamagedFileError(file)
        entries = []
        start = 0
        for record in json.loads(footer[_VIDEOS_KEY]):
            entries.append(ShardEntry(VideoFile(*record[:5]), file, start, record[5], *record[6:] or [""]))
            start += record[5]
        width = parquet.schema_arrow.field("vector").type.list_size
        spec = FeatureSpec.from_json(metadata["spec"]) if metadata else None
        return Shard(file, entries, width, spec, metadata.get("replaces", []))


def read_rows(file: Location, entries: Sequence[ShardEntry]) -> list[VideoFeatures]:
    """Read only the row groups of `file` that hold `entries`, and verify their checksums."""
    if not any(entry.row_count for entry in entries):
        return [VideoFeatures.create_empty(e.video, e.decode_warning, e.duration_seconds) for e in entries]
    with file.open() as stream, file.translate_parse_errors(PARQUET_ERRORS):
        parquet = pq.ParquetFile(stream, pre_buffer=not file.is_local)
        size = parquet.metadata.row_group(0).num_rows
        spans = (range(e.start // size, (e.start + e.row_count - 1) // size + 1) for e in entries)
        groups = sorted({group for span in spans for group in span})
        columns = [name for name in parquet.schema_arrow.names if name != "video"]
        table = parquet.read_row_groups(groups, columns, use_threads=False)
        transcript = []
        if "text" in columns:
            ends, texts = table["end"].to_pylist(), table["text"].to_pylist()
            transcript = list(map(TranscriptSegment, ends, texts, strict=True))
        seconds = table["seconds"].to_numpy()
        vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(seconds), -1)
    videos = []
    for entry in entries:
        offset = bisect_left(groups, entry.start // size) * size + entry.start % size
        row_slice = slice(offset, offset + entry.row_count)
        values = seconds[row_slice], vectors[row_slice], transcript[row_slice]
        rows = VideoFeatures(entry.video, *values, entry.decode_warning, entry.duration_seconds)
        if entry.checksum and rows.compute_checksum() != entry.checksum:
            raise DamagedFileError(file)
        videos.append(rows)
    return videos


def check_video_ids(shard: Shard) -> None:
    """Verify the `video` column against the footer: other programs read the column."""
    with shard.file.open() as stream, shard.file.translate_parse_errors(PARQUET_ERRORS):
        ids = pq.read_table(stream, columns=["video"])["video"].to_pylist()
    if ids != [entry.video.id for entry in shard.entries for _ in range(entry.row_count)]:
        raise DamagedFileError(shard.file)


def batch_by_size[T](items: Iterable[T], get_size: Callable[[T], int], min_size: int) -> Iterator[list[T]]:
    """Yield batches of `items`. Each ends with the item that brings its total size to `min_size`."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += get_size(item)
        if size >= min_size:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def build_feature_table(
    ids: Sequence[str], row_counts: Any, seconds: NDArray[np.float64], vectors: NDArray[Any]
) -> pa.Table:
    video = pa.array(ids, pa.string()).take(np.repeat(np.arange(len(ids)), row_counts))
    vector = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), max(vectors.shape[1], 1))
    return pa.table({"video": video, "seconds": seconds, "vector": vector})


def append_transcript(table: pa.Table, transcript: Sequence[TranscriptSegment]) -> pa.Table:
    table = table.append_column("end", pa.array([segment.end for segment in transcript], pa.float64()))
    return table.append_column("text", pa.array([segment.text for segment in transcript], pa.string()))
