"""Restore a workspace's files from their redundant copies. Recomputation is left to the caller."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from footage.errors import DamagedFileError
from footage.features.salvage import recover_spec, salvage_shards
from footage.features.store import SPEC_FILE, FeatureSet
from footage.features.writing import write_spec
from footage.io.storage import Location
from reelray.workspace.feature_sets import open_feature_sets, read_spec
from reelray.workspace.layout import FORMAT, Workspace
from reelray.workspace.models import (
    CATALOG_FILE,
    RECORD_FILE,
    SavedModel,
    list_model_directories,
    load_current_models,
    with_newer_model,
    write_current_models,
    write_metrics,
)
from reelray.workspace.opening import open_workspace
from reelray.workspace.split import read_split_rows


@dataclass(frozen=True)
class Repair:
    subject: str
    action: str
    remedy: str = ""  # for the user, if something could not be rebuilt
    lost_videos: dict[str, str] = field(default_factory=dict)  # of a feature set: id -> path


def repair_marker(workspace: Workspace) -> Iterator[Repair]:
    """Rewrite a damaged workspace.json. Raises InputError if there is no workspace."""
    if _is_damaged(lambda: open_workspace(workspace.root)):
        workspace.marker.write_json({"format": FORMAT, "migrating": True})  # its format is no longer known
        yield Repair(workspace.marker.name, "Written again.")


def repair_files(workspace: Workspace) -> Iterator[Repair]:
    """Repair `workspace`, moving damaged files to `workspace.damaged`. The caller holds the lease."""
    for directory in workspace.features.list_directories():
        yield from _repair_spec(workspace, directory)
    for name, features in open_feature_sets(workspace).items():
        damaged, lost = salvage_shards(features, workspace.damaged / name)
        if damaged:
            hint = "" if lost else "If `reelray status` lacks videos, extract or import them again."
            action = f"{len(damaged)} shards were damaged or missing, such as {damaged[0].name}. {hint}"
            yield Repair(name, action.strip(), lost_videos=lost)
    if _is_damaged(lambda: load_current_models(workspace)):
        yield _rebuild_model_list(workspace)
    if _is_damaged(workspace.catalog.read_json):
        yield _restore_catalog(workspace)
    if _is_damaged(lambda: read_split_rows(workspace)):
        _quarantine_file(workspace, workspace.split)
        yield Repair(workspace.split.name, "Removed. The next fit draws the split again.")
    if _is_damaged(workspace.sweep_settings.read_json):
        _quarantine_file(workspace, workspace.sweep_settings)
        yield Repair(
            workspace.sweep_settings.name, "Removed.", "Run `reelray sweep` again to have its settings."
        )
    for file in (workspace.extraction_settings, *workspace.extracted_catalogs.list_files()):
        if _is_damaged(file.read_json):
            _quarantine_file(workspace, file)
            yield Repair(file.name, "Removed. The next extraction writes it again.")


def _repair_spec(workspace: Workspace, directory: Location) -> Iterator[Repair]:
    if not _is_damaged(lambda: read_spec(directory)):
        return
    if spec := recover_spec(directory):
        write_spec(FeatureSet(directory, replace(spec, superseded="@" in directory.name)))
        yield Repair(f"{directory.name}/{SPEC_FILE}", "Restored from a shard.")
        return
    for file in directory.list_files():
        file.move(workspace.damaged / directory.name / file.name)
    yield Repair(
        directory.name, "Removed, as nothing says what its vectors are.", "Extract or import it again."
    )


def _rebuild_model_list(workspace: Workspace) -> Repair:
    recovered = []
    directories = list_model_directories(workspace)
    for directory in directories:
        with suppress(FileNotFoundError, DamagedFileError):
            recovered.append(SavedModel.from_json(workspace, (directory / RECORD_FILE).read_json()))
    models: list[SavedModel] = []
    for model in sorted(recovered, key=lambda model: model.published):
        models = with_newer_model(models, model)
    write_current_models(workspace, models)
    write_metrics(workspace)
    remedy = (
        "" if len(recovered) == len(directories) else "Fit again the targets that `reelray status` lacks."
    )
    return Repair(
        workspace.current_models.name, f"Rebuilt from {len(recovered)} models' own records.", remedy
    )


def _restore_catalog(workspace: Workspace) -> Repair:
    for model in sorted(load_current_models(workspace), key=lambda model: -model.published):
        with suppress(DamagedFileError):
            workspace.catalog.write_bytes(model.read_bytes(CATALOG_FILE))
            return Repair(workspace.catalog.name, "Restored from a model's copy.")
    _quarantine_file(workspace, workspace.catalog)
    return Repair(workspace.catalog.name, "Removed.", "Give the catalog to the next `train` or `tune`.")


def _quarantine_file(workspace: Workspace, file: Location) -> None:
    file.move(workspace.damaged / file.name)


def _is_damaged(read: Callable[[], object]) -> bool:
    try:
        read()
    except DamagedFileError:
        return True
    except FileNotFoundError:
        pass
    return False
