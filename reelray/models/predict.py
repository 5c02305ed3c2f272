"""Apply estimators to features, and load a saved model's estimators."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from cluster.chunks import map_chunks
from footage.catalog.sources import Catalog
from footage.errors import InputError
from footage.features.store import FeatureSet
from footage.io.arrays import pack_arrays, select_prefix, unpack_arrays
from footage.progress import log_message
from linear.interface import SENTENCES, WORDS, Estimator, Features, serialize_estimators
from linear.pooling import pool_frames
from linear.predictor import ScoreModel
from reelray.embedding.model import SemanticModel
from reelray.models.inputs import StoredFeatures
from reelray.settings.tune import TuneSettings
from reelray.workspace import format1
from reelray.workspace.models import SavedModel

_SCORE_METADATA = "scores.json"  # each score's name, and its members' features, settings and terms
_SCORE_ARRAYS = "scores.safetensors"  # their coefficients and weights, and the held-out errors
_TIMELINE_BATCH_VIDEOS = 256


def predict_tables(
    estimators: Sequence[Estimator], features: Features, rows: np.ndarray | None = None
) -> list[pd.DataFrame]:
    """Return each estimator's columns for `rows` (by default all), indexed by row, a chunk at a time."""
    chunks = features.partition(np.arange(features.row_count) if rows is None else rows)
    results = map_chunks(partial(_predict_chunk, estimators), map(features.take, chunks))
    return [
        pd.concat(parts).set_axis(np.concatenate(chunks)).sort_index() for parts in zip(*results, strict=True)
    ]


def predict_head_tables(model: SemanticModel, features: FeatureSet, ids: Sequence[str]) -> list[pd.DataFrame]:
    """Return the columns of each of the model's heads, with a row for each of `ids`."""
    sets = {features.name: features}
    stored = StoredFeatures(len(ids), ids=ids, sets=sets, model=replace(model, heads=()))
    return predict_tables(model.heads, stored)


def serialize_scores(estimators: Iterable[Estimator]) -> dict[str, bytes]:
    metadata, arrays = serialize_estimators(estimators)
    return {
        _SCORE_METADATA: json.dumps(metadata, indent=2, ensure_ascii=False).encode(),
        _SCORE_ARRAYS: pack_arrays(arrays),
    }


@dataclass(frozen=True)
class LoadedModel:
    """A saved model's estimators for the targets that it still serves."""

    saved: SavedModel
    estimators: Sequence[Estimator]
    semantic: SemanticModel | None = None  # None for scores

    @classmethod
    def load(cls, saved: SavedModel) -> Self:
        if saved.stage == "train":
            semantic = SemanticModel.load(saved)
            return cls(saved, semantic.heads, replace(semantic, heads=()))
        metadata = saved.read_json(_SCORE_METADATA)
        if _SCORE_ARRAYS in saved.checksums:
            arrays, _ = unpack_arrays(saved.read_bytes(_SCORE_ARRAYS))
        else:
            arrays = format1.read_score_arrays(metadata, saved.read_bytes)
        models = [
            ScoreModel.from_state_dict(m, select_prefix(str(i), arrays)) for i, m in enumerate(metadata)
        ]
        return cls(saved, [model for model in models if saved.has_target("score", model.name)])

    def find_rows(self, catalog: Catalog, sets: Mapping[str, FeatureSet]) -> np.ndarray:
        """Return the rows to predict: all for scores, else those with features. Raises InputError if none."""
        if self.semantic is None:
            return np.arange(len(catalog))
        (features,) = sets.values()
        rows = np.flatnonzero([video in features for video in catalog.ids])
        if not len(rows):
            is_transcript = features.spec.role == "words"
            fix = "Add subtitles, or use videos with speech" if is_transcript else "Import them first"
            raise InputError(f"No video of {catalog.name} has the features {features.name!r}. {fix}.")
        if missing_count := len(catalog) - len(rows):
            log_message(f"{missing_count:,} videos lack the features {features.name!r} and were left out.")
        return rows

    def predict(self, catalog: Catalog, sets: Mapping[str, FeatureSet], device: str) -> list[pd.DataFrame]:
        """Return each estimator's columns, with a row for each video of `catalog`."""
        settings = self.saved.settings
        reads_text = self.semantic is None and settings["text"] and catalog.has_column(settings["text"])
        features = StoredFeatures(
            len(catalog),
            ids=catalog.ids,
            sets=sets,
            model=self.semantic,
            texts=catalog.read_texts(settings["text"]) if reads_text else (),
            text_encoder=settings.get("pinned_encoder", TuneSettings.model_construct(**settings).encoder),
            device=device,
        )
        return predict_tables(self.estimators, features) if self.estimators else []

    def describe_missing_features(self, name: str, table: pd.DataFrame) -> list[str]:
        """Return a note for each set of weighted features that some rows of a score's `table` lack."""
        caption = f"a caption in {self.saved.settings['text']!r}"
        notes = []
        for (lacks, is_empty), count in table.groupby(["lacks", table["estimate"].isna()]).size().items():
            names = dict.fromkeys(
                caption if n in (WORDS, SENTENCES) else n.partition(" ")[0] for n in lacks.split("|")
            )
            effect = "they have no score" if is_empty else "weights tuned for their other inputs were used"
            if lacks:
                notes.append(f"{name}: {count:,} of the videos lack {' and '.join(names)}, so {effect}.")
        return notes


def predict_timeline(
    estimators: Sequence[Estimator], ids: Sequence[str], sets: Mapping[str, FeatureSet]
) -> pd.DataFrame:
    """Return `video`, `seconds` and `NAME_indicative` for each score, at the densest set's timestamps.

    The values are only indicative: the models were fitted on whole videos, and here each reads the nearest
    frame of each extracted set, and no caption.
    """
    tables = []
    for start in range(0, len(ids), _TIMELINE_BATCH_VIDEOS):
        batch = ids[start : start + _TIMELINE_BATCH_VIDEOS]
        frames_by_set = {
            name: store.read_frames(batch) for name, store in sets.items() if store.spec.backbone
        }
        densest = max(frames_by_set.values(), key=lambda frames: len(frames.seconds))
        videos = np.repeat(range(len(batch)), np.diff(densest.offsets))
        arrays = {}
        for name, frames in frames_by_set.items():
            spans = zip(frames.offsets[videos], frames.offsets[videos + 1], densest.seconds, strict=True)
            nearest = (
                first + np.abs(frames.seconds[first:end] - seconds).argmin() for first, end, seconds in spans
            )
            pooling = sets[name].spec.pooling
            arrays[name] = np.array([pool_frames(frames.vectors[[row]], pooling) for row in nearest])
        features = Features.from_arrays(arrays)
        scores = {f"{model.name}_indicative": model.predict(features)["estimate"] for model in estimators}
        video_ids = np.array(batch, object)[videos]
        tables.append(pd.DataFrame({"video": video_ids, "seconds": densest.seconds, **scores}))
    return pd.concat(tables, ignore_index=True)


def _predict_chunk(estimators: Sequence[Estimator], features: Features) -> list[pd.DataFrame]:
    shared_names = {name for estimator in estimators for name in estimator.feature_names} - {WORDS}
    features = replace(features, matrices={**features.matrices, **features.read(shared_names)})
    return [pd.DataFrame(estimator.predict(features)) for estimator in estimators]
