"""Modify a feature set. The caller holds the lease, and a kill at any point leaves the set consistent."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType

import pyarrow as pa
import pyarrow.parquet as pq

from footage.errors import DamagedFileError
from footage.features import shards
from footage.features.shards import (
    Shard,
    ShardEntry,
    VideoFeatures,
    batch_by_size,
    create_shard_prefix,
    read_rows,
    write_shard,
)
from footage.features.spec import FeatureSpec
from footage.features.store import (
    MANIFEST_FILE,
    MANIFEST_KEY,
    SPEC_FILE,
    FeatureSet,
    list_shard_files,
    read_manifest_shards,
)
from footage.io.inventory import VideoFile
from footage.io.storage import Location

MIN_MERGED_SHARDS = 16  # small shards are merged once there are this many
_SMALL_BYTES = 4 * 2**20
_MAX_MERGED_BYTES = 2**30  # per command; the next one continues


def write_spec(features: FeatureSet) -> None:
    (features.directory / SPEC_FILE).write_json(features.spec.to_json())


def open_cache(directory: Location, spec: FeatureSpec) -> FeatureSet:
    """Open a recomputable feature set in `directory`, deleting it first if it is damaged."""
    features = FeatureSet(directory, spec)
    try:
        for shard in features.shards:
            read_rows(shard.file, shard.entries)
    except DamagedFileError:
        directory.delete()
        features = features.reopen()
    write_spec(features)
    return features


def add_videos(features: FeatureSet, videos: Iterable[VideoFeatures]) -> FeatureSet:
    """Store `videos`, replacing any rows with the same ids."""
    write_shards(features.directory, create_shard_prefix(features.shards), features.spec, videos)
    return compact_shards(features.reopen())


def write_shards(
    directory: Location, prefix: str, spec: FeatureSpec, videos: Iterable[VideoFeatures]
) -> None:
    batches = batch_by_size(videos, lambda rows: rows.vectors.nbytes, shards.SHARD_BYTES)
    for index, batch in enumerate(batches):
        write_shard(directory / f"{prefix}-{index:06d}.parquet", spec, batch)


def compact_shards(
    features: FeatureSet,
    *,
    drop: Collection[str] = (),
    moved: Mapping[str, VideoFile] = MappingProxyType({}),
    durations: Mapping[str, float] = MappingProxyType({}),
) -> FeatureSet:
    """Rewrite the shards of `features` to hold exactly the current rows, merging small ones.

    The videos in `drop` are removed, and those in `moved` get that file's id, path and fingerprint.
    `durations` gives new durations in seconds, by id, for videos in `moved`.
    """
    features = _finish_earlier_writes(features)

    def is_kept(entry: ShardEntry) -> bool:
        name = entry.video.id
        new_name = moved[name].id if name in moved else name
        is_taken = new_name in features and new_name not in drop and new_name not in moved
        is_duplicate = new_name != name and is_taken
        return features.entries[name] is entry and name not in drop and not is_duplicate

    def is_current(shard: Shard) -> bool:
        return bool(shard.spec) and all(is_kept(e) and e.video.id not in moved for e in shard.entries)

    small = {shard.file for shard in _select_small_shards(features.shards)}
    outdated = [shard for shard in features.shards if shard.file in small or not is_current(shard)]
    if outdated:
        (features.directory / MANIFEST_FILE).delete()
        prefix = create_shard_prefix(features.shards)
        # Oldest shards go first, so that a kill never exposes a superseded row.
        for index, group in enumerate(_group_shards(outdated)):
            name = f"{prefix}-{index:06d}.parquet"
            retained = []
            for shard in group:
                for rows in read_rows(shard.file, list(filter(is_kept, shard.entries))):
                    video = moved.get(rows.video.id, rows.video)
                    duration_seconds = durations.get(rows.video.id, rows.duration_seconds)
                    retained.append(rows._replace(video=video, duration_seconds=duration_seconds))
            _write_trash_shard(features, name, [(s, [e for e in s.entries if not is_kept(e)]) for s in group])
            if retained:
                write_shard(features.directory / name, features.spec, retained, [s.file.name for s in group])
            for shard in group:
                shard.file.delete()
        features = features.reopen()
    _write_manifest(features)
    return features


def move_shards(source: Location, target: Location) -> None:
    (source / MANIFEST_FILE).delete()
    for file in list_shard_files(source):
        file.move(target / file.name)


def _finish_earlier_writes(features: FeatureSet) -> FeatureSet:
    features.directory.delete_partial_files()
    live = {shard.file for shard in features.live_shards}
    files = [shard.file for shard in features.shards]
    leftovers = [file for file in files if file not in live or file.parent != features.directory]
    for file in leftovers:
        if file in live:
            file.move(features.directory / file.name)
        else:
            file.delete()
    return features.reopen() if leftovers else features


def _select_small_shards(candidates: Sequence[Shard]) -> list[Shard]:
    small = []
    byte_count = 0
    for shard in candidates:
        if shard.size < _SMALL_BYTES and byte_count < _MAX_MERGED_BYTES:
            small.append(shard)
            byte_count += shard.size
    return small if len(small) >= MIN_MERGED_SHARDS else []


def _group_shards(outdated: Sequence[Shard]) -> Iterator[list[Shard]]:
    """Yield groups of `outdated` that one shard each replaces, in one atomic write."""
    group: list[Shard] = []
    size = 0
    for shard in outdated:
        if group and size + shard.size > shards.SHARD_BYTES:
            yield group
            group = []
            size = 0
        group.append(shard)
        size += shard.size
    yield group


def _write_trash_shard(
    features: FeatureSet, name: str, removed: Sequence[tuple[Shard, list[ShardEntry]]]
) -> None:
    if features.trash_directory is None:
        return
    videos = []
    for shard, entries in removed:
        with suppress(DamagedFileError):  # then no reader could have used them
            videos += read_rows(shard.file, entries)
    if videos:
        write_shard(features.trash_directory / name, features.spec, videos)


def _write_manifest(features: FeatureSet) -> None:
    names = [shard.file.name for shard in features.shards]
    if names == (read_manifest_shards(features.directory) or []):
        return
    entries = features.entries.values()
    columns = {
        "shard": [entry.shard.name for entry in entries],
        "video": [entry.video.id for entry in entries],
        "uri": [entry.video.uri for entry in entries],
    }
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={MANIFEST_KEY: " ".join(names)}), sink)
    (features.directory / MANIFEST_FILE).write_bytes(sink.getvalue())
