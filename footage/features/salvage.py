"""Repair a feature set: verify every row against its checksum and keep the intact ones."""

import uuid
from contextlib import suppress

import pyarrow.parquet as pq

from footage.errors import DamagedFileError
from footage.features.shards import (
    PARQUET_ERRORS,
    Shard,
    VideoFeatures,
    check_video_ids,
    read_rows,
    read_shard,
    write_shard,
)
from footage.features.spec import FeatureSpec
from footage.features.store import MANIFEST_FILE, FeatureSet, list_shard_files
from footage.features.writing import compact_shards
from footage.io.storage import Location


def recover_spec(directory: Location) -> FeatureSpec | None:
    """Return the spec in the newest readable shard of `directory`, if any."""
    for file in sorted(list_shard_files(directory), key=lambda file: file.name, reverse=True):
        with suppress(DamagedFileError):
            return read_shard(file).spec
    return None


def salvage_shards(features: FeatureSet, quarantine: Location) -> tuple[list[Location], dict[str, str]]:
    """Move damaged shards to `quarantine`. Return the damaged or missing shards, and lost URIs by id."""
    manifest = _read_manifest(features.directory)
    uris = {row["video"]: row["uri"] for row in manifest}
    files = list_shard_files(features.directory)
    damaged = sorted({features.directory / row["shard"] for row in manifest} - set(files), key=str)
    for file in files:
        shard = None
        try:
            shard = read_shard(file)
            read_rows(file, shard.entries)
            check_video_ids(shard)
        except DamagedFileError:
            if shard:
                uris |= {entry.video.id: entry.video.uri for entry in shard.entries}
                _rewrite_intact_rows(shard, features.spec)
            file.move(quarantine / file.name)
            damaged.append(file)
    if not damaged:
        return [], {}
    (features.directory / MANIFEST_FILE).delete()
    repaired = compact_shards(features.reopen())
    return damaged, {video: uri for video, uri in uris.items() if video not in repaired}


def _rewrite_intact_rows(shard: Shard, spec: FeatureSpec) -> None:
    """Write the intact videos of `shard` under an adjacent name, which preserves their age order."""
    intact: list[VideoFeatures] = []
    for entry in shard.entries:
        with suppress(DamagedFileError):
            intact += read_rows(shard.file, [entry])
    if intact:
        name = f"{shard.file.name.removesuffix('.parquet')}-{uuid.uuid4().hex[:8]}.parquet"
        write_shard(shard.file.parent / name, spec, intact, shard.replaces)


def _read_manifest(directory: Location) -> list[dict[str, str]]:
    file = directory / MANIFEST_FILE
    try:
        with file.open() as stream, file.translate_parse_errors(PARQUET_ERRORS):
            return pq.read_table(stream).to_pylist()
    except FileNotFoundError, DamagedFileError:
        return []
