"""The one feature reader: stored frames and catalog texts as a matrix for each named feature."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from footage.digest import compute_digest
from footage.features.store import CHUNK_VIDEOS, FeatureSet
from footage.io.storage import Location
from linear.change import ORDER, PACE
from linear.interface import SENTENCES, WORDS, FeatureMatrix, Features
from linear.pooling import pool_frames
from reelray.embedding.model import SemanticModel, read_mean_directions
from reelray.embedding.sentences import update_sentence_cache

_POOLED = ""  # the statistic of a feature that is named by its set alone


@dataclass(frozen=True, kw_only=True)
class StoredFeatures(Features):
    """Reads what `matrices` lacks from feature sets and texts.

    With a `model`, there is one set, and a name is one of `SemanticModel.compute_features`. Otherwise a name
    is `SET`, `SET order`, `SET pace`, `caption words` or `caption sentences`.
    """

    ids: Sequence[str]
    sets: Mapping[str, FeatureSet]
    model: SemanticModel | None = None
    stored_names: Sequence[str] = ()  # the features to fit on
    texts: Sequence[str] = ()  # for each row, or none at all
    text_encoder: str | None = None
    device: str = "auto"
    sentence_cache: Location | None = None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.stored_names, *self.matrices]))

    def take(self, rows: np.ndarray) -> Self:
        ids = [self.ids[row] for row in rows.tolist()]
        sets = {name: features.select_videos(ids) for name, features in self.sets.items()}
        texts = self.texts and [self.texts[row] for row in rows.tolist()]
        return replace(super().take(rows), ids=ids, sets=sets, texts=texts)

    def partition(self, rows: np.ndarray) -> list[np.ndarray]:
        """Chunks follow the storage order of the largest set."""
        chunks = []
        if largest := max(self.sets.values(), key=lambda s: len(s.entries) * s.width, default=None):
            is_stored = np.array([self.ids[row] in largest for row in rows.tolist()], bool)
            stored, rows = rows[is_stored], rows[~is_stored]
            if len(stored):
                ids = [self.ids[row] for row in stored.tolist()]
                chunks = [stored[chunk] for chunk in largest.split_into_chunks(ids)]
        return chunks + [rows[start : start + CHUNK_VIDEOS] for start in range(0, len(rows), CHUNK_VIDEOS)]

    def read(self, names: Collection[str], terms: Sequence[str] = ()) -> dict[str, FeatureMatrix]:
        matrices = super().read(names)
        missing = [name for name in names if name not in self.matrices]
        for set_name, features in self.sets.items():
            statistics = {name: name for name in missing}
            if self.model is None:
                statistics = {n.partition(" ")[2]: n for n in missing if n.partition(" ")[0] == set_name}
                statistics = {s: name for s, name in statistics.items() if s in (_POOLED, ORDER, PACE)}
            if statistics:
                matrices |= {statistics[s]: m for s, m in self._read_set(features, statistics).items()}
        if {WORDS, SENTENCES} & set(missing) and any(text.strip() for text in self.texts):
            present = np.array([bool(text.strip()) for text in self.texts])
            if WORDS in missing:
                from linear.bag_of_words import collect_terms, count_terms  # loads scikit-learn

                if terms := terms or collect_terms(self.texts):
                    matrices[WORDS] = FeatureMatrix(count_terms(self.texts, terms), present, terms)
            if SENTENCES in missing and self.text_encoder:
                with tempfile.TemporaryDirectory() as scratch:
                    cache = self.sentence_cache or Location.from_path(scratch)
                    store = update_sentence_cache(self.texts, self.text_encoder, self.device, cache)
                    X = np.zeros((self.row_count, store.width), np.float32)
                    keys = [compute_digest(text) for text in self.texts if text.strip()]
                    X[present] = read_mean_directions(store, keys)
                matrices[SENTENCES] = FeatureMatrix(X, present)
        return matrices

    def get_backbone(self, name: str) -> str:
        return (self.sets[name].spec.backbone if name in self.sets else None) or name

    def _read_set(self, features: FeatureSet, statistics: Collection[str]) -> dict[str, FeatureMatrix]:
        present = np.array([video in features for video in self.ids])
        rows = np.flatnonzero(present)
        ids = [self.ids[row] for row in rows.tolist()]
        matrices: dict[str, FeatureMatrix] = {}
        for chunk in features.split_into_chunks(ids) if ids else []:
            frames = features.read_frames([ids[index] for index in chunk.tolist()])
            arrays = (self.model or SemanticModel()).compute_features(frames, statistics)
            if _POOLED in statistics:
                videos = np.split(frames.vectors, frames.offsets[1:-1])
                arrays[_POOLED] = np.array([pool_frames(video, features.spec.pooling) for video in videos])
            for name in statistics:
                if name not in matrices:
                    X = np.zeros((len(present), arrays[name].shape[1]), np.float32)
                    matrices[name] = FeatureMatrix(X, present)
                matrices[name].X[rows[chunk]] = arrays[name]
        return matrices
