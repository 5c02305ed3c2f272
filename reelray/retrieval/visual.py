"""Visual search: an index of moments in a model's embedding space."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from footage.features.store import FeatureSet
from footage.io.storage import Location
from reelray.retrieval.index import Index, Segment, SegmentContents
from reelray.retrieval.moments import compute_moment_vectors, find_shots
from semnet.retrieval import compute_hub_penalties
from semnet.space import EmbeddingSpace

# Generic video descriptions, for hubness correction: a fraction of a frame's scores for its nearest
# references is subtracted from its score for a query. A model with enough training texts uses those instead.
REFERENCE_TEXTS = Path(__file__).with_name("references.txt").read_text().splitlines()
_NEAREST_REFERENCE_COUNT = 5
_REFERENCE_WEIGHT = 0.5
_GOOD_MATCH_Z_SCORE = 1.6  # relative to the references' scores; see docs/search.md
_BATCH_ROWS = 16_384


class Moment(NamedTuple):
    video: str
    score: float
    seconds: float
    start: float
    end: float
    text: str = ""


class SimilarityScale(NamedTuple):
    threshold: float  # the minimum score of a good match for a text query
    std: float


class VisualIndex:
    """The index of `features` in `space`. `references` embeds the reference texts, if `space` has texts."""

    def __init__(
        self,
        directory: Location,
        features: FeatureSet,
        space: EmbeddingSpace,
        embed_videos: Callable[[Sequence[str]], np.ndarray],
        references: np.ndarray | None,
    ) -> None:
        self._features = features
        self._space = space
        self._embed_videos = embed_videos
        self._references = references
        self.index = Index(directory, features, self._build_contents)

    def compute_scale(self) -> SimilarityScale:
        statistics = [s.columns["references"][s.video_indices >= 0] for s in self.index.segments]
        mean, std = np.concatenate(statistics).mean(axis=0).tolist()
        return SimilarityScale(mean + _GOOD_MATCH_Z_SCORE * std, std)

    def search_moments(
        self, query: np.ndarray, tables: Sequence[str], top: int, per_video: int, mask: np.ndarray | None
    ) -> list[Moment]:
        """Return up to `per_video` moments of the `top` videos, ranked by their best score in `tables`.

        `query` is an embedding followed by 1 for a text query, or by 0 for a query by example.
        """
        matches = {table: self.index.find_top_videos(table, query, top, mask) for table in tables}
        scores: dict[int, float] = {}
        for best_rows in matches.values():
            scores |= {video: max(row.score, scores.get(video, -np.inf)) for video, row in best_rows.items()}
        moments = []
        for video in sorted(scores, key=lambda video: -scores[video])[:top]:
            segment, position = self.index.locate_video(video)
            if per_video == 1 and (best := matches.get("rows", {}).get(video)):
                rows = [(best.row, best.score)]
            else:
                rows = _find_best_shots(segment, position, query, per_video)
            for row, score in rows:
                seconds, start, end = segment.columns["times"][row].tolist()
                shifted_score = score + scores[video] - rows[0][1]
                moments.append(Moment(self.index.ids[video], shifted_score, seconds, start, end))
        return moments

    def _build_contents(self, ids: Sequence[str]) -> SegmentContents:
        """Embed the videos `ids`. Each vector's last element is a bias on its score for a text query."""
        embeddings = self._embed_videos(ids)
        offsets = np.cumsum([0, *(self._features.entries[video].row_count for video in ids)])
        rows = np.zeros((offsets[-1], embeddings.shape[1] + 1), np.float32)
        times = np.empty((offsets[-1], 3))
        interval_seconds = self._features.spec.sampling.every
        for i, stored in self._features.scan_videos(ids):
            shots = find_shots(stored.vectors, stored.seconds, interval_seconds, stored.duration_seconds)
            span = slice(offsets[i], offsets[i + 1])
            frames = self._space.embed_frames(stored.vectors)
            rows[span, :-1] = compute_moment_vectors(frames, shots, embeddings[i])
            indices = shots.assign_frames(len(stored.seconds))
            times[span] = np.column_stack([stored.seconds, shots.starts[indices], shots.ends[indices]])
        videos = np.pad(embeddings.astype(np.float32), ((0, 0), (0, 1)))
        self._fill_biases(videos)
        statistics = np.add.reduceat(self._fill_biases(rows), offsets[:-1]) / np.diff(offsets)[:, None]
        columns = {"times": times, "references": statistics}
        queries = self._references
        if queries is not None:
            queries = np.pad(queries, ((0, 0), (0, 1)), constant_values=1)
        return SegmentContents({"rows": rows, "videos": videos}, columns, queries)

    def _fill_biases(self, rows: np.ndarray) -> np.ndarray:
        """Set the last column of `rows`. Return the mean and std of each row's scores for the references."""
        statistics = np.zeros((len(rows), 2))
        if self._references is None:
            return statistics
        for start in range(0, len(rows), _BATCH_ROWS):
            batch = slice(start, start + _BATCH_ROWS)
            scores = np.sort(rows[batch, :-1] @ self._references.T, axis=1)
            default_penalties = _REFERENCE_WEIGHT * scores[:, -_NEAREST_REFERENCE_COUNT:].mean(axis=1)
            bank = self._space.text_bank
            penalties = default_penalties if bank is None else compute_hub_penalties(rows[batch, :-1], bank)
            rows[batch, -1] = -penalties
            means = (1 - _REFERENCE_WEIGHT) * scores.mean(axis=1) + default_penalties - penalties
            statistics[batch] = np.column_stack([means, scores.std(axis=1)])
        return statistics


def _find_best_shots(segment: Segment, video: int, query: np.ndarray, count: int) -> list[tuple[int, float]]:
    """Return the best (row, score) in each of the top `count` shots of `video`, a position in `segment`."""
    rows = segment.get_rows(video)
    scores = segment.tables["rows"].score_rows(query, rows)
    order = np.argsort(-scores, kind="stable")
    _, first_ranks = np.unique(segment.columns["times"][rows.start + order, 1], return_index=True)
    return [(rows.start + int(i), float(scores[i])) for i in order[np.sort(first_ranks)[:count]]]
