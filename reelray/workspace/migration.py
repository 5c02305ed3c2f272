"""Migrate a workspace of format 1 or 2. Each step is idempotent, so an interrupted migration resumes."""

from dataclasses import replace

import pyarrow.parquet as pq

from footage.catalog.splits import hash_group_names
from footage.digest import compute_checksum
from footage.extraction.planning import list_stored_videos
from footage.features.writing import compact_shards, write_spec
from footage.progress import log_message
from reelray.workspace import format1
from reelray.workspace.dataset import load_dataset
from reelray.workspace.feature_sets import open_feature_sets
from reelray.workspace.layout import FORMAT, Workspace
from reelray.workspace.models import load_current_models, write_current_models
from reelray.workspace.split import SplitRow, write_split_rows


def migrate_workspace(workspace: Workspace) -> None:
    """Upgrade `workspace` to `FORMAT` in place. The caller holds the lease."""
    marker = workspace.marker.read_json()
    if marker == {"format": FORMAT}:
        return
    log_message(f"Bringing {workspace.root} up to format {FORMAT}. This happens once.")
    if marker != {"format": 2}:  # format 3 only adds optional fields to format 2
        workspace.marker.write_json({"format": FORMAT, "migrating": True})  # locks out earlier releases
        _migrate_split(workspace)
        _migrate_models(workspace)
        for features in open_feature_sets(workspace).values():
            write_spec(features)
            compact_shards(features)  # gives every video's rows a checksum
        workspace.predictions.delete()
    workspace.marker.write_json({"format": FORMAT})


def _migrate_models(workspace: Workspace) -> None:
    models = []
    for model in load_current_models(workspace):
        checksums = {file.name: compute_checksum(file.read_bytes()) for file in model.directory.list_files()}
        models.append(model if model.checksums else replace(model, checksums=checksums))
    write_current_models(workspace, models)
    for stage in format1.STAGES:
        (workspace.models / f"{stage}.json").delete()


def _migrate_split(workspace: Workspace) -> None:
    """Add the hash keys to a split of format 1, which saved only each video's part and fold."""
    if not (workspace.split.exists() and workspace.catalog.exists()):
        return
    with workspace.split.open() as file, workspace.split.translate_parse_errors((ValueError, OSError)):
        table = pq.read_table(file)
    if "key" in table.column_names:
        return
    saved = table.to_pylist()
    if workspace.sweep_settings.exists():
        training_ids = [row["video"] for row in saved if row["part"] != "test"]
        workspace.sweep_settings.write_json(
            {"chosen_on": training_ids} | workspace.sweep_settings.read_json()
        )

    dataset = load_dataset(workspace.catalog.read_json())
    groups = dict(zip(dataset.catalog.ids, dataset.get_groups(), strict=True))
    extracted = [features for features in open_feature_sets(workspace).values() if features.spec.backbone]
    fingerprints = {video.id: video.fingerprint for video in list_stored_videos(extracted)}
    rows = []
    for row in saved:
        group = groups.get(row["video"], "")
        fingerprint = fingerprints.get(row["video"], "")
        (key,) = hash_group_names([group or fingerprint or row["video"]]).tolist()
        validation_fold = 0 if row["part"] == "validation" else 1 + key % 7
        folds = row["fold"], validation_fold
        rows.append(SplitRow(row["video"], row["part"], *folds, key, group, fingerprint, bool(dataset.split)))
    write_split_rows(workspace, rows)
