"""The split that every stage shares. It is saved, so that a held-out video stays held out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from footage.catalog.splits import UNASSIGNED, Mask, Split, hash_group_names
from footage.io.inventory import CONTENT_HASH_PREFIX, get_sample_hash
from reelray.workspace.dataset import Dataset
from reelray.workspace.layout import Workspace


class SplitRow(NamedTuple):
    video: str
    part: str  # train, validation or test
    fold: int
    validation_fold: int
    key: int  # shared by the rows that stay together
    group: str
    fingerprint: str
    given: bool  # by a --split column

    @property
    def name(self) -> str:
        return self.group or get_sample_hash(self.fingerprint) or self.video


def draw_split(
    workspace: Workspace, dataset: Dataset, fingerprints: Mapping[str, str], usable: Mask
) -> Split:
    """Split `dataset`, keeping saved assignments. Rows of one group, else one fingerprint, stay together."""
    ids = dataset.catalog.ids
    groups = dataset.get_groups()
    names = get_group_names(dataset, fingerprints)
    saved = read_split_rows(workspace)
    saved_by_name = {row.name: row for row in saved}
    by_fingerprint = {row.fingerprint: row for row in saved if row.fingerprint and not row.group}
    by_id = {row.video: row for row in saved}
    for video, group, name in zip(ids, groups, names, strict=True):
        # Files that share a sample hash keep their own rows, or the one that format 2 gave them all.
        fingerprint = "" if group else fingerprints.get(video, "")
        if row := by_fingerprint.get(fingerprint) or by_fingerprint.get(get_sample_hash(fingerprint)):
            saved_by_name[name] = row
        # A video with imported features is matched by its id until it is extracted.
        row = by_id.get(video)
        if row and not (group or row.group or (row.fingerprint and video in fingerprints)):
            saved_by_name.setdefault(name, row)

    keys = hash_group_names(names)
    fold = np.full(len(ids), UNASSIGNED)
    validation_fold = np.full(len(ids), UNASSIGNED)
    for index, name in enumerate(names):
        if row := saved_by_name.get(name):
            keys[index] = row.key
            if not row.given:
                fold[index] = row.fold
                validation_fold[index] = row.validation_fold
    if dataset.split:
        return Split.from_part_names(keys, dataset.catalog.read_values(dataset.split))
    return Split.from_groups(keys, usable=usable, fold=fold, validation_fold=validation_fold)


def get_group_names(dataset: Dataset, fingerprints: Mapping[str, str]) -> list[str]:
    """Return each row's group, else its sample hash, else its id. Equal names stay on one side of a split.

    Files that share a sample hash, but have different content hashes, are named by their whole fingerprint.
    """
    hashed = {fingerprint for fingerprint in fingerprints.values() if CONTENT_HASH_PREFIX in fingerprint}
    variant_counts = Counter(map(get_sample_hash, hashed))
    names = {
        video: fingerprint if variant_counts[sample_hash := get_sample_hash(fingerprint)] > 1 else sample_hash
        for video, fingerprint in fingerprints.items()
    }
    rows = zip(dataset.catalog.ids, dataset.get_groups(), strict=True)
    return [group or names.get(video) or video for video, group in rows]


def save_split(workspace: Workspace, dataset: Dataset, fingerprints: Mapping[str, str], split: Split) -> None:
    """Save `split`, followed by the saved rows of videos that `dataset` does not list."""
    ids = dataset.catalog.ids
    columns = (
        ids,
        np.where(split.test, "test", np.where(split.validation, "validation", "train")).tolist(),
        split.fold.tolist(),
        split.validation_fold.tolist(),
        split.groups.tolist(),
        dataset.get_groups(),
        [fingerprints.get(video, "") for video in ids],
        [bool(dataset.split)] * len(ids),
    )
    rows = list(map(SplitRow, *columns, strict=True))
    catalog_ids = set(ids)
    saved = read_split_rows(workspace)
    rows += [row for row in saved if row.video not in catalog_ids]
    if rows != saved:
        write_split_rows(workspace, rows)


def read_split_rows(workspace: Workspace) -> list[SplitRow]:
    if not workspace.split.exists():
        return []
    with workspace.split.open() as file, workspace.split.translate_parse_errors((ValueError, OSError)):
        table = pq.read_table(file, page_checksum_verification=True)
    if "key" not in table.column_names:  # format 1, in a dry run
        return []
    return list(map(SplitRow, *(table[name].to_pylist() for name in SplitRow._fields), strict=True))


def write_split_rows(workspace: Workspace, rows: Sequence[SplitRow]) -> None:
    columns = {name: [getattr(row, name) for row in rows] for name in SplitRow._fields}
    table = pa.table(columns | {"key": pa.array(columns["key"], pa.uint64())})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True)
    workspace.split.write_bytes(sink.getvalue())
