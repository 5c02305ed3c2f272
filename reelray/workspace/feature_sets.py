"""A workspace's feature sets by name. When a name gets new settings, the earlier set becomes NAME@KEY."""

from collections.abc import Mapping
from dataclasses import replace

from footage.encoders.backbones import find_backbone
from footage.errors import DamagedFileError, InputError, suggest_choice
from footage.features.spec import FeatureSpec
from footage.features.store import SPEC_FILE, FeatureSet, list_shard_files
from footage.features.writing import move_shards, write_spec
from footage.io.storage import Location
from footage.progress import log_message
from reelray.workspace import format1
from reelray.workspace.layout import Workspace


def open_feature_sets(workspace: Workspace) -> dict[str, FeatureSet]:
    specs = {d.name: spec for d in workspace.features.list_directories() if (spec := read_spec(d))}
    sets = {}
    for name, spec in specs.items():
        current = specs.get(_get_base_name(name))
        is_moving = spec.superseded and current is not None and current.key == spec.key
        if not is_moving:
            sets[name] = _open_set(workspace, name, spec)
    return sets


def open_feature_set(workspace: Workspace, name: str) -> FeatureSet:
    sets = open_feature_sets(workspace)
    if name not in sets:
        raise InputError(f"{workspace.root} has no feature set {name!r}. {suggest_choice(name, sets)}")
    return sets[name]


def find_feature_set(workspace: Workspace, name: str, spec: FeatureSpec) -> FeatureSet:
    """Return the set of `spec` named `name` or NAME@KEY, or an empty set if neither exists."""
    for candidate in (_get_base_name(name), _get_superseded_name(name, spec)):
        stored_spec = read_spec(workspace.features / candidate)
        if stored_spec and stored_spec.key == spec.key:
            return _open_set(workspace, candidate, stored_spec)
    return FeatureSet(workspace.features / name, spec).without_videos()


def claim_feature_set(workspace: Workspace, name: str, spec: FeatureSpec) -> FeatureSet:
    """Assign `name` to `spec`, restoring its earlier rows. A set of another spec becomes NAME@KEY."""
    if spec.superseded:
        return find_feature_set(workspace, name, spec)
    directory = workspace.features / name
    current = read_spec(directory)
    if current and current.key != spec.key:
        superseded_spec = replace(current, superseded=True)
        previous = _open_set(workspace, _get_superseded_name(name, current), superseded_spec)
        write_spec(previous)
        move_shards(directory, previous.directory)
        log_message(
            f"The settings of {name!r} have changed. Its {len(previous.entries):,} videos are kept as "
            f"{previous.name!r}; extract them again to have them under the new settings."
            if current.backbone
            else f"The {len(previous.entries):,} videos imported as {name!r} are now named {previous.name!r}."
        )
    claimed = _open_set(workspace, name, spec)
    if current != spec:
        write_spec(claimed)
    superseded_directory = workspace.features / _get_superseded_name(name, spec)
    if superseded_directory.exists():
        move_shards(superseded_directory, directory)
        superseded_directory.delete()
    return claimed


def find_superseded(workspace: Workspace, specs: Mapping[str, FeatureSpec]) -> dict[str, FeatureSet]:
    """Return the extracted sets that are superseded once each name in `specs` has its spec, as NAME@KEY.

    Imported sets are never among them, since no command can compute their vectors again.
    """
    return {
        _get_superseded_name(name, features.spec): features
        for name, features in open_feature_sets(workspace).items()
        if features.spec.backbone and specs.get(_get_base_name(name), features.spec).key != features.spec.key
    }


def delete_feature_set(workspace: Workspace, name: str) -> None:
    """Delete the set `name`. Its shards stay in `workspace.replaced_features` for running readers."""
    move_shards(workspace.features / name, workspace.replaced_features)
    (workspace.features / name).delete()


def has_text_encoder(spec: FeatureSpec) -> bool:
    """Return whether the backbone of `spec` has a text encoder, so that text can be compared with frames."""
    try:
        return spec.is_visual and find_backbone(spec.pinned_backbone).has_text
    except InputError:  # the backbone cannot be loaded on this machine
        return False


def read_spec(directory: Location) -> FeatureSpec | None:
    file = directory / SPEC_FILE
    try:
        with file.translate_parse_errors((KeyError, TypeError)):
            return FeatureSpec.from_json(format1.upgrade_spec(file.read_json(), directory.name))
    except FileNotFoundError:
        if list_shard_files(directory) and not file.exists():
            raise DamagedFileError(file, "is missing") from None
        return None


def _open_set(workspace: Workspace, name: str, spec: FeatureSpec) -> FeatureSet:
    alternate = _get_base_name(name) if spec.superseded else _get_superseded_name(name, spec)
    root = workspace.features
    return FeatureSet(root / name, spec, root / alternate, workspace.replaced_features)


def _get_base_name(name: str) -> str:
    return name.partition("@")[0]


def _get_superseded_name(name: str, spec: FeatureSpec) -> str:
    return f"{_get_base_name(name)}@{spec.key[:8]}"
