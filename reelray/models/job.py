"""Plan a fit in a workspace: choose its feature sets, rows and split."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from footage.catalog.sources import Catalog
from footage.catalog.splits import Split
from footage.digest import compute_digest
from footage.errors import InputError, suggest_choice
from footage.features.store import FeatureSet
from footage.io.storage import Location
from footage.progress import log_message
from reelray.models.columns import Columns, ModelSettings, read_columns
from reelray.settings.train import SWEPT_FIELDS, SweepSettings, TrainSettings
from reelray.settings.tune import TuneSettings
from reelray.workspace.dataset import Dataset
from reelray.workspace.feature_sets import has_text_encoder, open_feature_sets
from reelray.workspace.layout import Workspace
from reelray.workspace.matching import match_features
from reelray.workspace.models import Stage, Target
from reelray.workspace.split import draw_split

if TYPE_CHECKING:
    from reelray.embedding.corpus import Corpus

_MIN_COVERAGE = 0.9  # of the videos in the largest feature set
_MAX_CHECKED_PATHS = 20


@dataclass(frozen=True)
class FitJob:
    """One fit. Planned again after a kill, it has the same key and directories."""

    workspace: Workspace
    settings: ModelSettings
    dataset: Dataset  # every row
    catalog: Catalog  # the rows that have features
    columns: Columns  # for the rows of `catalog`
    split: Split
    features: Mapping[str, FeatureSet]  # under the catalog's ids
    fingerprints: Mapping[str, str]

    @property
    def stage(self) -> Stage:
        return "tune" if isinstance(self.settings, TuneSettings) else "train"

    @property
    def targets(self) -> list[Target]:
        targets = [Target("score" if t.kind == "score" else "class", t.name) for t in self.columns.targets]
        if self.stage == "train" and self.settings.text:
            targets.append(Target("text", self.settings.text))
        return targets

    @cached_property
    def key(self) -> str:
        """A digest of every input to the model."""
        settings, split, ids = self.settings, self.split, self.catalog.ids
        targets, texts = self.columns.targets, self.columns.texts
        values: list[Any]
        if isinstance(settings, TuneSettings):
            values = [[[t.values.tolist(), t.sample_weights.tolist()] for t in targets], texts]
        else:
            values = [[t.values.tolist() for t in targets], texts, settings.stat_word_vectors()]
            values += [sorted(settings.fixed_fields)] if isinstance(settings, SweepSettings) else []
        return compute_digest(
            settings.model_dump(mode="json", exclude=set(settings.incidental_fields)),
            values,
            {name: [s.compute_version(ids), s.spec.pooling] for name, s in self.features.items()},
            [ids, split.groups.tolist(), split.fold.tolist(), split.validation.tolist()],
            split.cross_validated,
        )

    @property
    def log_directory(self) -> Location:
        """The directory of Ray's results, curves and studies."""
        command = "sweep" if isinstance(self.settings, SweepSettings) else self.stage
        return self.workspace.runs / command / self.key

    def build_corpus(self) -> Corpus:
        from reelray.embedding.corpus import Corpus  # loads torch

        assert isinstance(self.settings, TrainSettings)
        texts = self.columns.texts or [""] * len(self.catalog)
        return Corpus(
            self.workspace, self.settings, self.catalog.ids, texts, self.split, *self.features.values()
        )


def plan_job(
    workspace: Workspace, dataset: Dataset, settings: ModelSettings, extracted_names: Collection[str] = ()
) -> FitJob:
    """`extracted_names` limits the extracted sets to choose from, unless `settings.features` names them."""
    sets = open_feature_sets(workspace)
    for name in settings.features:
        if name not in sets:
            raise InputError(f"{workspace.root} has no feature set {name!r}. {suggest_choice(name, sets)}")

    def is_available(name: str) -> bool:
        spec = sets[name].spec
        is_listed = not extracted_names or name in extracted_names or not spec.backbone
        return name in settings.features or (is_listed and not spec.superseded and spec.role != "words")

    matched = match_features(dataset.catalog, sets, for_training=True)
    available = {name: features for name, features in matched.sets.items() if is_available(name)}
    if isinstance(settings, TuneSettings):
        chosen = _choose_score_sets(available, settings)
    else:
        chosen = _choose_training_sets(available, settings)
    catalog = dataset.catalog.take_rows(_find_rows_with_features(dataset.catalog, chosen))
    columns = read_columns(settings, catalog)
    labeled_masks = [target.labeled_mask for target in columns.targets]
    if columns.texts and isinstance(settings, TrainSettings):
        labeled_masks.append(np.array(list(map(bool, columns.texts))))
    usable = np.any(labeled_masks, axis=0)
    split = draw_split(workspace, replace(dataset, catalog=catalog), matched.fingerprints, usable)
    chosen = {name: features for name, features in chosen.items() if features.entries or features.spec.views}
    split = split.adapt_to_targets(labeled_masks)
    job = FitJob(workspace, settings, dataset, catalog, columns, split, chosen, matched.fingerprints)
    return _apply_sweep(job)


def _choose_training_sets(
    available: Mapping[str, FeatureSet], settings: TrainSettings
) -> dict[str, FeatureSet]:
    """Return the named set or the most suitable one, followed by its crops if there are texts."""
    plain = {name: features for name, features in available.items() if not features.spec.views}
    if len(settings.features) > 1 or (settings.features and settings.features[0] not in plain):
        raise InputError(f"`train` uses one feature set. Give --features one of: {', '.join(plain)}.")
    if not plain:
        raise InputError("The workspace has no features. Run `reelray extract` or `reelray import` first.")
    min_count = _MIN_COVERAGE * max(len(features.entries) for features in plain.values())

    def list_drawbacks(name: str) -> tuple[bool, ...]:
        spec = plain[name].spec
        has_wrong_role = (spec.role == "paper-semnet") != bool(settings.preset)
        is_incomplete = len(plain[name].entries) < min_count
        lacks_text, is_imported = not has_text_encoder(spec), not spec.backbone
        return is_incomplete, bool(spec.sampling.frames), has_wrong_role, lacks_text, is_imported

    name, *others = settings.features or plain
    name = min(plain, key=list_drawbacks) if others else name
    key = plain[name].spec.key
    crops = [n for n, s in available.items() if s.spec.views and replace(s.spec, views=0).key == key]
    return {name: available[name] for name in (name, *(crops[:1] if settings.text else ()))}


def _choose_score_sets(available: Mapping[str, FeatureSet], settings: TuneSettings) -> dict[str, FeatureSet]:
    """Return the named sets, or the extracted ones that suit the preset and every imported one."""
    extracted = [name for name, s in available.items() if s.spec.backbone and not s.spec.views]
    role = "paper-scores" if settings.preset else "general"
    preferred = [name for name in extracted if available[name].spec.role == role and available[name].entries]
    imported = [name for name, features in available.items() if not features.spec.backbone]
    names = settings.features or (preferred or extracted) + imported
    if not names and not settings.text:
        raise InputError("The workspace has no features. Run `reelray extract` or `import`, or give --text.")
    return {name: available[name] for name in names}


def _find_rows_with_features(catalog: Catalog, sets: Mapping[str, FeatureSet]) -> list[int]:
    """Return the rows that any set of frames covers, or all rows if `sets` is empty."""
    sets = {name: features for name, features in sets.items() if not features.spec.views} or sets
    if rows := [
        row for row, video in enumerate(catalog.ids) if not sets or any(video in s for s in sets.values())
    ]:
        return rows
    problem = f"No video of {catalog.name} has the features {', '.join(sets)}"
    if not any(location.exists() for location in catalog.locations[:_MAX_CHECKED_PATHS]):
        cause = catalog.get_missing_cause(catalog.ids[0], catalog.locations[0].uri)
        raise InputError(f"{problem}, and the first is {cause} Or import features for its ids.")
    raise InputError(
        f"{problem}: they are of other files, or the files have changed. Extract or import them first, or "
        "choose sets with --features."
    )


def _apply_sweep(job: FitJob) -> FitJob:
    """Default to the last sweep's best settings. Rows that chose any settings are never evaluated."""
    settings, path = job.settings, job.workspace.sweep_settings
    single_split = replace(job.split, cross_validated=False)
    if isinstance(settings, SweepSettings):
        return replace(job, split=single_split)
    swept = path.read_json() if job.stage == "train" and settings.text and path.exists() else {}
    if isinstance(settings, TuneSettings) or swept.get("variant") != settings.chosen_variant:
        return job
    best = settings.model_copy(update={n: swept[n] for n in SWEPT_FIELDS - settings.model_fields_set})
    if not any(getattr(best, n) == swept[n] != TrainSettings.model_fields[n].default for n in SWEPT_FIELDS):
        return job
    test_ids = {job.catalog.ids[row] for row in np.flatnonzero(job.split.test).tolist()}
    if not test_ids or not test_ids.isdisjoint(swept.get("chosen_on", ())):
        log_message(
            "The last sweep's settings are not used: they were chosen on videos that are now held out."
        )
        return job
    log_message(
        "Settings not given are the last sweep's best, so only its test videos are scored. "
        f"To drop them, delete {path}."
    )
    return replace(job, settings=best, split=single_split)
