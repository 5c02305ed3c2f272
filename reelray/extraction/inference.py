"""Features for the videos that a trained model is applied to. They are kept out of the training data."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from footage.catalog.sources import Catalog
from footage.digest import compute_digest
from footage.errors import InputError
from footage.features.spec import FeatureSpec
from footage.features.store import FeatureSet
from footage.features.writing import open_cache
from footage.io.inventory import VideoFile
from footage.io.lease import hold_lease
from footage.io.storage import Location
from reelray.extraction.executor import should_use_ray
from reelray.extraction.requests import request_stored_set
from reelray.extraction.update import ExtractionPaths, apply_extraction, plan_extraction
from reelray.settings.extract import DecodeSettings
from reelray.workspace.feature_sets import find_feature_set, open_feature_sets
from reelray.workspace.layout import Workspace
from reelray.workspace.matching import match_features
from reelray.workspace.opening import is_writable

type Specs = Mapping[str, FeatureSpec]  # of one model, by the set's name

_MAX_IN_PROCESS_VIDEOS = 16  # larger jobs store their features in the workspace, to resume after a kill


@dataclass(frozen=True)
class InferenceVideos:
    catalog: Catalog  # without the failed videos
    failures: dict[str, str]
    _sets: dict[str, FeatureSet]

    def get_features(self, specs: Specs) -> dict[str, FeatureSet]:
        """Return the sets of `specs` under the catalog's ids. Only frame sets cover every video."""
        return {
            name: self._sets[_format_key(name, spec)].without_empty_videos() for name, spec in specs.items()
        }

    @property
    def densest_set(self) -> FeatureSet | None:
        """The set with the most frames."""
        return max(self._frame_sets, key=lambda s: sum(e.row_count for e in s.entries.values()), default=None)

    @property
    def files(self) -> list[VideoFile]:
        """The file that each video's frame features were extracted from."""
        return list(self._files_by_id.values())

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: file.fingerprint for name, file in self._files_by_id.items()}

    @property
    def _files_by_id(self) -> dict[str, VideoFile]:
        return {name: e.video for features in self._frame_sets for name, e in features.entries.items()}

    @property
    def _frame_sets(self) -> list[FeatureSet]:
        return [features for features in self._sets.values() if features.spec.is_visual]


@contextmanager
def extract_for_inference(
    workspace: Workspace, catalog: Catalog, models: Iterable[Specs], settings: DecodeSettings
) -> Iterator[InferenceVideos]:
    """Yield the features of `catalog` for `models`: stored ones, and the rest extracted separately."""
    sets = _match_stored_features(workspace, catalog, _find_model_sets(workspace, models))
    extracted = {key: features for key, features in sets.items() if features.spec.backbone}
    new_rows = [i for i, video in enumerate(catalog.ids) if not all(video in s for s in extracted.values())]
    failures: dict[str, str] = {}
    with ExitStack() as stack:
        if new_rows:
            is_resumable = should_use_ray(settings, is_large=len(new_rows) > _MAX_IN_PROCESS_VIDEOS)
            directory = workspace.predictions / compute_digest(catalog.name)
            if is_resumable and is_writable(workspace):
                stack.enter_context(hold_lease(directory / "leases"))
            else:
                directory = Location.from_path(stack.enter_context(tempfile.TemporaryDirectory()))
            new_catalog = catalog.take_rows(new_rows)
            new_sets, failures = _extract_videos(new_catalog, extracted.values(), directory, settings)
            for key, features in extracted.items():
                new = new_sets[features.spec.key]
                sets[key] = features.with_entries(features.entries | new.entries, new.width)
        usable_rows = [row for row, video in enumerate(catalog.ids) if video not in failures]
        if not usable_rows:
            video, cause = next(iter(failures.items()))
            raise InputError(f"No video of {catalog.name} can be used. {video}: {cause}")
        yield InferenceVideos(catalog.take_rows(usable_rows), failures, sets)


def load_stored_videos(workspace: Workspace, catalog: Catalog, models: Iterable[Specs]) -> InferenceVideos:
    """Return the stored features of `catalog.ids` for `models`, without accessing any video file."""
    sets = _find_model_sets(workspace, models)
    return InferenceVideos(catalog, {}, {key: s.select_videos(catalog.ids) for key, s in sets.items()})


def _find_model_sets(workspace: Workspace, models: Iterable[Specs]) -> dict[str, FeatureSet]:
    pairs = [pair for specs in models for pair in specs.items()]
    return {_format_key(name, spec): find_feature_set(workspace, name, spec) for name, spec in pairs}


def _match_stored_features(
    workspace: Workspace, catalog: Catalog, stored: Mapping[str, FeatureSet]
) -> dict[str, FeatureSet]:
    """Restrict `stored` to the catalog's files. Uploads skip the match, whose cost grows with the library."""
    if catalog.is_upload:
        return {key: features.without_videos() for key, features in stored.items()}
    # Transcripts are matched to files through the frame sets, including those that no model uses.
    has_transcript = any(features.spec.role == "words" for features in stored.values())
    others = open_feature_sets(workspace) if has_transcript else {}
    frame_sets = {name: features for name, features in others.items() if features.spec.is_visual}
    matched = match_features(catalog, {**frame_sets, **stored}, for_training=False).sets
    return {key: matched[key] for key in stored}


def _format_key(name: str, spec: FeatureSpec) -> str:
    return f"{name} {spec.key}"


def _extract_videos(
    catalog: Catalog, templates: Iterable[FeatureSet], directory: Location, settings: DecodeSettings
) -> tuple[dict[str, FeatureSet], dict[str, str]]:
    """Extract the specs of `templates` into `directory`. Return the sets by spec key, and the failures."""
    requested = list({s.spec.key: request_stored_set(s.name, s.spec) for s in templates}.values())
    sets = [open_cache(directory / s.spec.key, s.spec) for s in requested]
    paths = ExtractionPaths(directory / "failures.json", None, directory / "unfinished")
    plan = plan_extraction(catalog, requested, sets, [], paths, settings)
    sets, failures = apply_extraction(plan, sets)
    views = {}
    for features in sets:
        entries = {name: features.entries[key] for name, key in plan.stored_ids.items() if key in features}
        views[features.spec.key] = features.with_entries(entries)
    return views, plan.get_causes(failures)
