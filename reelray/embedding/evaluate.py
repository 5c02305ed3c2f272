"""Retrieval metrics: how well held-out texts find their videos, and videos their texts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from footage.catalog.splits import Mask
from footage.features.store import FeatureSet
from linear.pooling import normalize_rows
from reelray.embedding.model import SemanticModel, read_mean_directions
from reelray.metrics import Baseline, MetricResult, Statistic, measure_statistic
from semnet.retrieval import compute_hub_penalties, compute_ranks, sample_text_bank

if TYPE_CHECKING:
    from linear.probes import NetworkOutputs
    from reelray.embedding.corpus import Corpus

_RANK_COLUMNS = {"text-to-video": "video_rank", "video-to-text": "text_rank"}


class Pairs(NamedTuple):
    """An embedding of each row's video and of its text, both (rows, width)."""

    videos: np.ndarray
    texts: np.ndarray

    def penalize_hubs(self, bank: np.ndarray | None) -> Pairs:
        """Append a column, so that a dot product equals the score that a search gives."""
        if bank is None:
            return self
        videos = np.column_stack([self.videos, -compute_hub_penalties(self.videos, bank)])
        return Pairs(videos, np.column_stack([self.texts, np.ones(len(self.texts), np.float32)]))


class FoldOutputs(NamedTuple):
    """The outputs, for every row, of the networks that were trained on `train_mask`."""

    train_mask: Mask
    embeddings: Pairs | None = None  # of the search network
    pooled: Pairs | None = None  # the backbone's own vectors, if that network is joint
    network: NetworkOutputs | None = None  # of the network for labels and ratings


def index_texts(texts: Sequence[str]) -> np.ndarray:
    """Return an integer for each text, shared by texts that differ only in case or spacing."""
    indices: dict[str, int] = {}
    return np.array([indices.setdefault(" ".join(text.casefold().split()), len(indices)) for text in texts])


def rank_held_out(corpus: Corpus, folds: Sequence[FoldOutputs]) -> pd.DataFrame | None:
    """Rank each fold's held-out texts and videos among themselves. The table is indexed by row."""
    tables, backbone = [], corpus.pooled
    for index, (train_mask, pairs, pooled, _) in enumerate(folds):
        training = train_mask & corpus.has_text
        untrained = backbone and Pairs(*(normalize_rows(X - X[training].mean(axis=0)) for X in backbone))
        if pairs and pooled:
            pairs = pairs.penalize_hubs(sample_text_bank(pairs.texts[training]))
        pairs = pairs or untrained
        if pairs and len(rows := np.flatnonzero(~train_mask & corpus.has_text)):
            tables.append(_rank_pairs(pairs, untrained, rows, corpus.text_ids).assign(round=index))
    return pd.concat(tables) if tables else None


def rank_new_videos(
    model: SemanticModel, features: FeatureSet, ids: Sequence[str], texts: Sequence[str], device: str
) -> pd.DataFrame:
    """Rank the rows that have a text among themselves, with a saved model."""
    embeddings = model.embed_videos(features, ids)
    if (space := model.space) and space.is_joint:
        sentences = model.encode_pooled_texts(texts, device)
        pairs = Pairs(embeddings, space.project_vectors("text", sentences)).penalize_hubs(space.text_bank)
        videos = read_mean_directions(features, ids) - space.arrays["frame.centre"]
        untrained = Pairs(normalize_rows(videos), normalize_rows(sentences - space.arrays["text.centre"]))
    else:
        pairs, untrained = Pairs(embeddings, model.embed_texts(texts, device)), None
    return _rank_pairs(pairs, untrained, np.flatnonzero(list(map(bool, texts))), index_texts(texts))


def compute_retrieval_metrics(name: str, table: pd.DataFrame, groups: np.ndarray) -> list[MetricResult]:
    """The baseline is the untrained, centered backbone if `table` has its ranks, and otherwise chance."""
    gallery, matches = table["gallery"].to_numpy(), table["matches"].to_numpy()

    def make_statistic(column: str, top: int | None) -> Statistic:
        values = table[column].to_numpy()
        return lambda rows: float(np.mean(values[rows] <= top) if top else np.median(values[rows]))

    def compute_metric(direction: str, top: int | None) -> MetricResult:
        column = _RANK_COLUMNS[direction]
        if f"untrained_{column}" in table:
            baseline = Baseline(make_statistic(f"untrained_{column}", top), "untrained, centred")
        else:
            misses = [1 - matches / np.maximum(gallery - drawn, matches) for drawn in range(top or 0)]
            chance = 1 - np.prod(misses, axis=0).mean() if top else np.median((gallery + 1) / (matches + 1))
            baseline = Baseline(lambda rows: float(chance), "chance")
        metric = f"{direction} R@{top}" if top else f"{direction} median rank"
        return measure_statistic(name, metric, make_statistic(column, top), groups[table.index], baseline)

    tops = [1, *(top for top in (5, 10) if top < gallery.max()), None]  # otherwise recall is always 1
    return [compute_metric(direction, top) for direction in _RANK_COLUMNS for top in tops]


def describe_gallery(name: str, table: pd.DataFrame) -> str:
    low, high = table["gallery"].min(), table["gallery"].max()
    size = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    return f"{name}: each search was of a gallery of {size} held-out videos and their texts."


def _rank_pairs(
    trained: Pairs, untrained: Pairs | None, rows: np.ndarray, text_ids: np.ndarray
) -> pd.DataFrame:
    _, inverse, counts = np.unique(text_ids[rows], return_inverse=True, return_counts=True)
    table = pd.DataFrame({"gallery": len(rows), "matches": counts[inverse]}, index=rows)
    for prefix, pairs in {"": trained, "untrained_": untrained}.items():
        if pairs:
            videos, texts = pairs.videos[rows], pairs.texts[rows]
            table[f"{prefix}video_rank"] = compute_ranks(texts, videos, text_ids[rows])
            table[f"{prefix}text_rank"] = compute_ranks(videos, texts, text_ids[rows])
    return table
