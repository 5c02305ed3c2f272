"""`reelray extract`."""

from collections.abc import Sequence

from footage.catalog.sources import Catalog
from footage.features.store import FeatureSet
from footage.io.storage import PathLike
from footage.speech.sources import SUBTITLES, TranscriptSource
from reelray.api import expose_command
from reelray.extraction.backfill import backfill_metadata
from reelray.extraction.requests import RequestedSet, resolve_requested_sets
from reelray.extraction.update import ExtractionPaths, apply_extraction, plan_extraction
from reelray.results import ExtractResult
from reelray.settings.extract import ExtractSettings
from reelray.workspace.catalogs import relocate_catalog_rows, save_extracted_catalog
from reelray.workspace.dataset import read_catalog
from reelray.workspace.failures import exclude_audio_files
from reelray.workspace.feature_sets import (
    claim_feature_set,
    delete_feature_set,
    find_feature_set,
    find_superseded,
    open_feature_sets,
)
from reelray.workspace.layout import Workspace
from reelray.workspace.opening import lock_workspace, plan_workspace


@expose_command
def extract(source: PathLike, *, workspace: PathLike, settings: ExtractSettings) -> ExtractResult:
    planned = plan_workspace(workspace)
    requested = resolve_requested_sets(planned, settings)
    has_speech = any(isinstance(s.backbone, TranscriptSource) and s.backbone.speech_model for s in requested)
    catalog = read_catalog(source, settings, include_audio=has_speech)
    if settings.dry_run:
        return extract_catalog(planned, catalog, requested, settings)
    with lock_workspace(workspace) as opened:
        return extract_catalog(opened, catalog, requested, settings)


def extract_catalog(
    workspace: Workspace, catalog: Catalog, requested: Sequence[RequestedSet], settings: ExtractSettings
) -> ExtractResult:
    """Update the sets `requested` for `catalog`. The caller holds the lease, except in a dry run."""
    sets = [find_feature_set(workspace, s.name, s.spec) for s in requested]
    paths = ExtractionPaths(
        workspace.failure_log, workspace.failure_csv, workspace.video_checkpoints, workspace.precision_records
    )
    others = _find_other_sets(workspace, sets)
    plan = plan_extraction(catalog, requested, sets, others, paths, settings, prune=settings.prune)
    superseded = find_superseded(workspace, {s.name: s.spec for s in requested if settings.prune})
    pruned_sets = {name: len(features.entries) for name, features in superseded.items()}
    failures = plan.failures
    if not settings.dry_run:
        workspace.extraction_settings.write_json(settings.model_dump(mode="json"))
        sets = [claim_feature_set(workspace, s.name, s.spec) for s in requested]
        relocate_catalog_rows(workspace, plan.library.new_uris)
        sets, failures = apply_extraction(plan, sets, _find_other_sets(workspace, sets))
        save_extracted_catalog(workspace, catalog)
        for name in pruned_sets:
            delete_feature_set(workspace, name)
        backfill_metadata(sets, plan.library.videos)
    failures = exclude_audio_files(failures, sets)
    causes = plan.get_causes(failures)
    extracted_count = len({p.video.id for p in plan.passes if not p.is_probe} - failures.keys())
    pairs = zip(requested, sets, strict=True)
    names = [s.name for s, f in pairs if s.spec.backbone != SUBTITLES or f.without_empty_videos().ids]
    return ExtractResult(
        features=names,
        extracted=extracted_count,
        up_to_date=len(catalog) - extracted_count - len(causes),
        pruned=len(plan.pruned),
        pruned_videos=sorted(plan.pruned),
        pruned_sets=pruned_sets,
        changed_videos=sorted(plan.library.outdated),
        unmatched_subtitles=plan.unmatched_subtitles,
        stored_as={name: stored for name, stored in plan.stored_ids.items() if name != stored},
        failures=causes,
        max_failures=settings.max_failures,
        dry_run=settings.dry_run,
    )


def _find_other_sets(workspace: Workspace, sets: Sequence[FeatureSet]) -> list[FeatureSet]:
    """Return the extracted sets of `workspace` that are not among `sets`."""
    requested = {(features.directory, features.spec.key) for features in sets}
    extracted = (features for features in open_feature_sets(workspace).values() if features.spec.backbone)
    return [features for features in extracted if (features.directory, features.spec.key) not in requested]
