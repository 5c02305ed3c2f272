"""An index of a feature set's videos, in immutable segments. New videos go into a new segment.

A video is keyed by its duration and a checksum of its features, so no segment can become stale. Rows of
removed videos are skipped until their segment is rebuilt.

    SEGMENT.safetensors    its videos, and each row's timestamps and vector or code
    SEGMENT.TABLE          the float16 vectors of a quantized table
"""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from footage.encoders.devices import count_usable_cores
from footage.errors import DamagedFileError
from footage.features.shards import batch_by_size
from footage.features.store import FeatureSet
from footage.io.arrays import Arrays, add_prefix, pack_arrays, read_cached_arrays, select_prefix
from footage.io.storage import Location
from footage.progress import show_progress
from reelray.retrieval.vectors import ScoredRows, VectorTable, open_table, save_table

MAX_EXACT_ROWS = 100_000  # a larger index is quantized
SEGMENT_ROWS = 250_000
MIN_MERGE_COUNT = 8  # of segments with under a tenth of SEGMENT_ROWS
MIN_QUANTIZED_ROWS = 2000  # a smaller table stays exact, even in a quantized index
_MIN_LIVE_FRACTION = 0.7  # of a segment's rows
_MIN_RESCORED_ROWS = 5000  # over all segments


class SegmentContents(NamedTuple):
    """The arrays to index for a sequence of videos, in its order."""

    tables: Arrays  # `rows` has a vector per stored row, and the optional `videos` a vector per video
    columns: Arrays
    queries: np.ndarray | None = None  # sample queries, if their distribution differs from the rows'


type SegmentBuilder = Callable[[Sequence[str]], SegmentContents]


@dataclass(frozen=True)
class Segment:
    name: str
    video_indices: np.ndarray  # into `Index.ids`; -1 for a removed video
    offsets: np.ndarray  # the video at position i has the rows offsets[i]:offsets[i + 1]
    tables: dict[str, VectorTable]
    columns: Arrays

    @property
    def row_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def live_row_count(self) -> int:
        return int(np.diff(self.offsets)[self.video_indices >= 0].sum())

    def get_rows(self, position: int) -> range:
        return range(self.offsets[position], self.offsets[position + 1])

    def find_videos(self, rows: np.ndarray) -> np.ndarray:
        return self.video_indices[np.searchsorted(self.offsets, rows, side="right") - 1]

    def build_mask(self, table: str, video_mask: np.ndarray | None) -> np.ndarray | None:
        """Return the mask of `table`'s rows whose videos are live and in `video_mask`; None if all are."""
        mask = self.video_indices >= 0
        if video_mask is not None:
            mask &= video_mask[self.video_indices]
        if mask.all():
            return None
        return np.repeat(mask, np.diff(self.offsets)) if table == "rows" else mask


class BestRow(NamedTuple):
    score: float
    row: int  # in its video's segment


class Index:
    """The index of `features` in a local `directory`, which holds only segments from `build_contents`."""

    def __init__(self, directory: Location, features: FeatureSet, build_contents: SegmentBuilder) -> None:
        self.ids = features.ids
        self._directory = directory
        self._build_contents = build_contents
        self._entries = list(features.entries.values())
        self._keys = [f"{entry.version}:{entry.duration_seconds}" for entry in self._entries]
        self._is_exact = sum(entry.row_count for entry in self._entries) <= MAX_EXACT_ROWS
        self._unassigned: dict[str, list[int]] = {}  # video indices by key, which duplicates share
        for video, key in reversed(list(enumerate(self._keys))):
            self._unassigned.setdefault(key, []).append(video)
        self.segments = self._load_segments()
        self.segments += self._build_missing_segments()
        self._positions = np.empty((len(self.ids), 2), np.int64)
        for segment_index, segment in enumerate(self.segments):
            (live,) = np.nonzero(segment.video_indices >= 0)
            self._positions[segment.video_indices[live], 0] = segment_index
            self._positions[segment.video_indices[live], 1] = live

    def locate_video(self, video_index: int) -> tuple[Segment, int]:
        """Return the segment of `ids[video_index]`, and the video's position in that segment."""
        segment_index, position = self._positions[video_index]
        return self.segments[segment_index], int(position)

    def find_top_videos(
        self, table: str, query: np.ndarray, count: int, video_mask: np.ndarray | None
    ) -> dict[int, BestRow]:
        """Return the best row in `table` of the top `count` videos, by video index and descending score."""
        masks = [segment.build_mask(table, video_mask) for segment in self.segments]
        count = min(count, len(self.ids) if video_mask is None else int(video_mask.sum()))
        row_count = 16 * count
        while count:
            best_rows = self._find_best_rows(table, query, row_count, masks)
            if len(best_rows) >= count:
                return dict(list(best_rows.items())[:count])
            row_count *= 4  # all top rows belonged to a few long videos
        return {}

    def _find_best_rows(
        self, name: str, query: np.ndarray, row_count: int, masks: Sequence[np.ndarray | None]
    ) -> dict[int, BestRow]:
        """Return each video's best row among the top `row_count` rows of the tables called `name`."""
        tables = [segment.tables[name] for segment in self.segments]
        if self._is_exact:
            matches = [t.find_top_rows(query, row_count, mask) for t, mask in zip(tables, masks, strict=True)]
        else:
            matches = _search_and_rescore(tables, query, row_count, masks)
        rows, scores = map(np.concatenate, zip(*matches, strict=True))
        segment_videos = [
            segment.find_videos(match.rows) if name == "rows" else segment.video_indices[match.rows]
            for segment, match in zip(self.segments, matches, strict=True)
        ]
        videos = np.concatenate(segment_videos)
        best_rows: dict[int, BestRow] = {}
        for i in np.lexsort((rows, videos, -scores))[:row_count].tolist():
            best_rows.setdefault(int(videos[i]), BestRow(float(scores[i]), int(rows[i])))
        return best_rows

    def _load_segments(self) -> list[Segment]:
        """Load the saved segments. Delete those that are corrupt, mostly dead rows, or due for a merge."""
        files = [file.name for file in self._directory.list_files() if file.suffix == ".safetensors"]
        names = [file.removesuffix(".safetensors") for file in files]
        loaded = list(filter(None, map(self._load_segment, names)))
        usable = {s.name: s for s in loaded if s.live_row_count >= _MIN_LIVE_FRACTION * s.row_count}
        small_names = {name for name, segment in usable.items() if segment.row_count < SEGMENT_ROWS / 10}
        retained_names = usable.keys() - (small_names if len(small_names) >= MIN_MERGE_COUNT else set())
        for name in set(names) - retained_names:
            delete_segment(self._directory, name)
        for segment in loaded:
            if segment.name not in retained_names:
                for video in segment.video_indices[segment.video_indices >= 0].tolist():
                    self._unassigned[self._keys[video]].append(video)
        return [segment for segment in loaded if segment.name in retained_names]

    def _load_segment(self, name: str) -> Segment | None:
        saved = read_cached_arrays(self._directory / f"{name}.safetensors")
        if saved is not None and (not self._is_exact or "rows.vectors" in saved[0]):
            with suppress(FileNotFoundError, DamagedFileError):
                return self._open_segment(name, saved[0], saved[1]["versions"])
        return None

    def _open_segment(self, name: str, arrays: Arrays, keys: Sequence[str]) -> Segment:
        """Open the tables in `arrays`, and assign an unassigned video to each of `keys`."""
        tables = {
            table: open_table(table_arrays, self._directory / f"{name}.{table}")
            for table in ("rows", "videos")
            if (table_arrays := select_prefix(table, arrays))
        }
        videos = [candidates.pop() if (candidates := self._unassigned.get(key)) else -1 for key in keys]
        return Segment(name, np.array(videos), arrays["offsets"], tables, select_prefix("columns", arrays))

    def _build_missing_segments(self) -> list[Segment]:
        videos = sorted(video for duplicates in self._unassigned.values() for video in duplicates)
        batches = list(batch_by_size(videos, lambda video: self._entries[video].row_count, SEGMENT_ROWS))
        if len(batches) <= 1:
            return list(map(self._build_segment, batches))
        segments = []
        with show_progress("Indexing", len(videos), "videos") as advance:
            for batch in batches:
                segments.append(self._build_segment(batch))
                advance(len(batch))
        return segments

    def _build_segment(self, videos: Sequence[int]) -> Segment:
        name = uuid.uuid4().hex
        contents = self._build_contents([self.ids[video] for video in videos])
        arrays = add_prefix("columns", contents.columns)
        arrays["offsets"] = np.cumsum([0, *(self._entries[video].row_count for video in videos)])
        for table, rows in contents.tables.items():
            file = self._directory / f"{name}.{table}"
            is_exact = self._is_exact or len(rows) < MIN_QUANTIZED_ROWS
            arrays |= add_prefix(table, save_table(rows, file, is_exact=is_exact, queries=contents.queries))
        keys = [self._keys[video] for video in videos]
        segment = self._open_segment(name, arrays, keys)
        (self._directory / f"{name}.safetensors").write_bytes(pack_arrays(arrays, versions=keys))
        return segment


def _search_and_rescore(
    tables: Sequence[VectorTable], query: np.ndarray, count: int, masks: Sequence[np.ndarray | None]
) -> list[ScoredRows]:
    """Scan `tables` in parallel, then compute exact scores for the highest estimates over all of them."""
    rescored_count = max(count, _MIN_RESCORED_ROWS)
    count_per_table = max(count, rescored_count // 8)
    with ThreadPoolExecutor(count_usable_cores()) as pool:
        estimates = list(pool.map(lambda t, m: t.find_top_rows(query, count_per_table, m), tables, masks))
    sorted_scores = np.sort(np.concatenate([scores for _, scores in estimates]))
    threshold = sorted_scores[-rescored_count:].min(initial=np.inf)
    return [
        table.rescore_rows(query, ScoredRows(rows[scores >= threshold], scores[scores >= threshold]))
        for table, (rows, scores) in zip(tables, estimates, strict=True)
    ]


def delete_segment(directory: Location, name: str) -> None:
    for suffix in ("safetensors", "rows", "videos"):
        (directory / f"{name}.{suffix}").delete()
