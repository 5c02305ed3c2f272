"""`doctor --repair`: restore a workspace's files, then re-extract and refit what was lost."""

from collections.abc import Iterator
from dataclasses import replace

from cluster.session import share_ray_session
from footage.catalog.sources import Catalog
from footage.errors import DamagedFileError, InputError
from footage.io.lease import hold_lease
from footage.io.storage import Location
from reelray.commands.extract import extract_catalog
from reelray.commands.tune import refit_model
from reelray.extraction.requests import request_stored_set
from reelray.settings.extract import ExtractSettings
from reelray.settings.inspection import DoctorSettings
from reelray.workspace.dataset import load_dataset
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace
from reelray.workspace.migration import migrate_workspace
from reelray.workspace.models import CATALOG_FILE, SavedModel, load_current_models
from reelray.workspace.repair import Repair, repair_files, repair_marker


def repair_workspace(workspace: Workspace, settings: DoctorSettings) -> Iterator[Repair]:
    yield from repair_marker(workspace)
    with hold_lease(workspace.leases), share_ray_session():
        repairs = list(repair_files(workspace))
        migrate_workspace(workspace)
        for record in repairs:
            yield _reextract_videos(workspace, record, settings) if record.lost_videos else record
        for model in load_current_models(workspace):
            if damage := model.find_damaged_files():
                yield _refit_damaged_model(workspace, model, damage[0], settings)


def _reextract_videos(workspace: Workspace, record: Repair, settings: DoctorSettings) -> Repair:
    lost_uris = record.lost_videos
    spec = open_feature_set(workspace, record.subject).spec
    if not spec.backbone:
        return replace(record, remedy=f"Import {len(lost_uris):,} videos again, such as {min(lost_uris)}.")
    catalog = Catalog("the lost videos", list(lost_uris), list(map(Location.from_path, lost_uris.values())))
    requested = [request_stored_set(record.subject, spec)]
    result = extract_catalog(workspace, catalog, requested, settings.to_stage(ExtractSettings))
    action = f"{record.action} {result.extracted:,} videos were extracted again."
    if not result.failures:
        return replace(record, action=action)
    video, cause = min(result.failures.items())
    remedy = (
        f"Extract {len(result.failures):,} videos when they can be read, such as {lost_uris[video]}: {cause}"
    )
    return replace(record, action=action, remedy=remedy)


def _refit_damaged_model(
    workspace: Workspace, model: SavedModel, damage: DamagedFileError, settings: DoctorSettings
) -> Repair:
    subject = f"The model of {', '.join(model.columns)}"
    problem = f"{damage.file} {damage.problem}."
    last_catalog = workspace.catalog.read_bytes() if workspace.catalog.exists() else None
    try:
        try:
            dataset = load_dataset(model.read_json(CATALOG_FILE))
        except DamagedFileError:
            dataset = load_dataset(workspace.catalog.read_json())
        refit_model(workspace, dataset, model, settings.to_stage(ExtractSettings))
    except (InputError, FileNotFoundError) as error:
        return Repair(subject, problem, f"Run `reelray {model.stage}` with its catalog. {error}")
    if last_catalog:
        workspace.catalog.write_bytes(last_catalog)
    return Repair(subject, f"{problem} It was fitted again.")
