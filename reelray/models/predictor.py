"""A workspace's models, loaded once and applied to new videos."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce

import pandas as pd

from cluster.session import share_ray_session
from footage.catalog.sources import Catalog, Sheet
from footage.errors import InputError
from footage.features.store import CHUNK_VIDEOS, FeatureSet
from footage.io.storage import Location
from footage.progress import log_message
from linear.interface import Estimator
from linear.predictor import ScoreModel
from reelray.extraction.inference import InferenceVideos, extract_for_inference, load_stored_videos
from reelray.models.predict import LoadedModel, predict_timeline
from reelray.models.publishing import check_workspace_access
from reelray.reporting.predictions import build_prediction_table
from reelray.settings.extract import DecodeSettings
from reelray.workspace.dataset import load_dataset
from reelray.workspace.layout import Workspace
from reelray.workspace.models import require_current_models

_cache_lock = threading.Lock()
_NO_FEATURES = (
    "no features: the models read imported vectors or words, and it has none. Add them, or check its id."
)


@dataclass(frozen=True)
class Predictions:
    table: pd.DataFrame  # from `build_prediction_table`
    targets: list[str]
    failures: dict[str, str]
    timeline: pd.DataFrame | None = None  # `video`, `seconds` and `NAME_indicative`


class Predictor:
    """A snapshot of a workspace's models. It is thread-safe."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        current_models = require_current_models(workspace)
        saved_models = [m for m in current_models if any(target.kind != "text" for target in m.targets)]
        if not saved_models:
            raise InputError("No label, rating or score was trained. Train one, or use `reelray search`.")
        self._models = list(map(LoadedModel.load, saved_models))
        self._score_models = [model for model in self._models if model.saved.stage == "tune"]
        self._timeline_models = [
            m for m in self._score_models if any(s.backbone for s in m.saved.features.values())
        ]
        self.has_scores = bool(self._score_models)
        self.has_timelines = bool(self._timeline_models)

    def predict(
        self,
        catalog: Catalog,
        settings: DecodeSettings,
        *,
        with_classes: bool = True,
        with_timeline: bool = False,
        on_frames: Callable[[FeatureSet], None] = lambda features: None,
    ) -> Predictions:
        """Extract the features that the workspace lacks, and predict.

        `see_frames` is called with a set of the videos' frames, if there is one, while it is still readable.
        """
        models = self._models if with_classes else self._score_models
        specs = [model.saved.features for model in models]
        with share_ray_session(), extract_for_inference(self.workspace, catalog, specs, settings) as new:
            if len(catalog) > CHUNK_VIDEOS:
                check_workspace_access(self.workspace, settings.verbose)
            predictions = _apply_models(models, catalog, new, settings.device)
            if frames := new.densest_set:
                on_frames(frames)
            if not with_timeline:
                return predictions
            tables = (
                predict_timeline(model.estimators, new.catalog.ids, new.get_features(model.saved.features))
                for model in self._timeline_models
            )
            merge = partial(pd.merge, how="outer", on=["video", "seconds"])
            return replace(predictions, timeline=reduce(merge, tables))

    def predict_stored(self, ids: Sequence[str]) -> Predictions:
        """Predict videos of the workspace, with the captions of the catalog that was last trained on."""
        catalog = Catalog("the library", list(ids), list(map(Location.from_path, ids)), self._saved_sheets)
        stored = load_stored_videos(self.workspace, catalog, [model.saved.features for model in self._models])
        return _apply_models(self._models, catalog, stored, "auto")

    @cached_property
    def _saved_sheets(self) -> tuple[Sheet, ...]:
        reads_text = any(model.saved.settings["text"] for model in self._score_models)
        path = self.workspace.catalog
        return load_dataset(path.read_json()).catalog.sheets if reads_text and path.exists() else ()


def open_predictor(workspace: Workspace) -> Predictor:
    """Return a cached predictor for as long as the workspace's models are unchanged."""
    models = require_current_models(workspace)
    files = [file for model in models for file in model.directory.list_entries()]
    version = [(model.name, *model.targets) for model in models] + [(f.path, f.mtime_ns) for f in files]
    with _cache_lock:
        return _load_predictor(workspace.root, tuple(version))


@lru_cache(maxsize=2)
def _load_predictor(root: Location, version: Hashable) -> Predictor:
    return Predictor(Workspace(root))


def _apply_models(
    models: Sequence[LoadedModel], catalog: Catalog, new: InferenceVideos, device: str
) -> Predictions:
    predictions = []
    for model in models:
        sets = new.get_features(model.saved.features)
        usable = new.catalog.take_rows(model.find_rows(new.catalog, sets).tolist())
        for estimator, table in zip(model.estimators, model.predict(usable, sets, device), strict=True):
            if "lacks" in table:
                for note in model.describe_missing_features(estimator.name, table):
                    log_message(note)
            predictions.append((estimator.name, _select_fields(estimator, table).set_axis(usable.ids)))
    predicted_ids = {video for _, table in predictions for video in table.iloc[:, 0].dropna().index}
    failures = {v: new.failures.get(v, _NO_FEATURES) for v in catalog.ids if v not in predicted_ids}
    return Predictions(*build_prediction_table(catalog.ids, predictions, failures), failures)


def _select_fields(estimator: Estimator, table: pd.DataFrame) -> pd.DataFrame:
    """Return the fields that users get, with the prediction first."""
    if "estimate" not in table:
        return table
    fields = table.filter(["estimate", "low", "high"])
    if isinstance(estimator, ScoreModel):
        fields["rank"] = table["estimate"].rank(method="min", ascending=False).astype("Int64")
        fields["beats_next"] = estimator.compute_beats_next(*table[["estimate", "widening"]].to_numpy().T)
        return fields.assign(lacks=table["lacks"]) if (table["lacks"] != "").any() else fields
    fields["class"] = pd.to_numeric(table["predicted"]).astype("Int64")
    return fields.join(table.filter(regex="^p_"))
