"""Open a workspace: for reading at any time, or for writing under an exclusive lease."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from cluster.session import check_persistent
from footage.errors import DamagedFileError, InputError, StorageError
from footage.features.store import SPEC_FILE
from footage.io.lease import hold_lease
from footage.io.storage import Location, PathLike
from reelray.workspace.layout import FORMAT, Workspace
from reelray.workspace.migration import migrate_workspace

KEEP_REPLACED_SECONDS = 24 * 3600


def open_workspace(root: PathLike | Location) -> Workspace:
    """Open the existing workspace at `root` for reading. An earlier format is not migrated."""
    workspace = Workspace(root)
    if not workspace.marker.exists():
        if has_feature_sets(workspace):
            raise DamagedFileError(workspace.marker, "is missing")
        raise InputError(f"There is no workspace at {workspace.root}. Make one with `reelray run`.")
    with workspace.marker.translate_parse_errors((KeyError, TypeError)):
        version = workspace.marker.read_json()["format"]
    if version > FORMAT:
        raise InputError(f"{workspace.root} has format {version}, from a later release. Upgrade reelray.")
    return workspace


def plan_workspace(root: PathLike | Location) -> Workspace:
    """Validate `root` as a workspace to write to, which need not exist yet. Nothing is created."""
    workspace = Workspace(root)
    check_persistent(workspace.root)
    if workspace.marker.exists() or has_feature_sets(workspace):
        return open_workspace(root)
    if workspace.root.get_info().is_file:
        raise InputError(f"The workspace {workspace.root} is a file. Name a directory.")
    reserved_names = workspace.top_level_names - {workspace.marker.name}
    names = (info.base_name for info in workspace.root.list_entries())
    if conflicts := [name for name in names if name in reserved_names]:
        raise InputError(
            f"{workspace.root} is not a workspace, yet holds {conflicts[0]}. Name a new directory."
        )
    return workspace


@contextmanager
def lock_workspace(root: PathLike | Location) -> Iterator[Workspace]:
    """Create or migrate the workspace at `root`, and yield it while holding its lease."""
    workspace = plan_workspace(root)
    if not workspace.marker.exists():
        workspace.marker.write_json({"format": FORMAT})
    with hold_lease(workspace.leases):
        migrate_workspace(workspace)
        _delete_expired(workspace.replaced_features)
        _delete_expired(workspace.replaced_models)
        yield workspace


def is_writable(workspace: Workspace) -> bool:
    """Return whether a write to `workspace` succeeds. Permissions alone miss mounts and bucket policies."""
    probe = workspace.root / f".write-probe-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(b"probe")
        probe.delete()
    except StorageError:
        return False
    return True


def has_feature_sets(workspace: Workspace) -> bool:
    """Return whether `workspace` holds a feature set, even if its marker is missing."""
    if workspace.root.get_info().is_file:
        return False
    return any((directory / SPEC_FILE).exists() for directory in workspace.features.list_directories())


def _delete_expired(directory: Location) -> None:
    files = [info for info in directory.list_entries(recursive=True) if info.is_file]
    expired = [info for info in files if time.time() - info.mtime_ns / 1e9 > KEEP_REPLACED_SECONDS]
    if files and len(expired) == len(files):
        directory.delete()
        return
    for info in expired:
        Location(info.path, directory.root).delete()
