"""`reelray import`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from footage.digest import compute_digest
from footage.encoders.names import derive_set_name
from footage.errors import InputError
from footage.features.imported import FeatureSource, find_feature_sources
from footage.features.mediaeval import LAYOUTS
from footage.features.shards import VideoFeatures, create_shard_prefix
from footage.features.spec import FeatureSpec, get_default_pooling
from footage.features.writing import compact_shards, move_shards, write_shards
from footage.io.storage import Location, PathLike
from footage.progress import log_message
from reelray.api import expose_command
from reelray.results import CommandResult
from reelray.settings.extract import ImportSettings
from reelray.workspace.feature_sets import claim_feature_set, find_feature_set, open_feature_sets
from reelray.workspace.layout import Workspace
from reelray.workspace.opening import lock_workspace


@dataclass(frozen=True, kw_only=True)
class ImportResult(CommandResult):
    videos: dict[str, int]  # the number of imported videos, by feature set

    def render_lines(self) -> Iterator[str]:
        yield from (f"{name}: {count:,} videos imported" for name, count in self.videos.items())


@expose_command
def import_features(
    files: PathLike | Sequence[PathLike], *, workspace: PathLike, settings: ImportSettings
) -> ImportResult:
    """Import features that were computed elsewhere, to tune on or predict from.

    Args:
        files: Parquet or npz files of ids and vectors, one .npy or .npz file per video, MediaEval's feature
            directories, or directories that hold those. A video's array is (width,) or (frames, width).
        workspace: The workspace directory or URI. Videos are added to the feature set of the same name.

    Returns:
        A result whose `videos` is the number of imported videos, by feature set.

    Raises:
        InputError: A file holds no valid features, its width differs from the set's, or the set was
            extracted from videos. That set is left unchanged.
    """
    sources_by_set: dict[str, list[FeatureSource]] = defaultdict(list)
    locations = list(map(Location.from_path, [files] if isinstance(files, str | os.PathLike) else files))
    extension = settings.extension if "extension" in settings.explicit_values else None
    for source in find_feature_sources(locations, settings.name, settings.video, extension):
        sources_by_set[settings.name or derive_set_name(source.name)].append(source)
    source_names = {source.name for source in sources_by_set.get(settings.name or "", ())}
    if sum(name.lower() in LAYOUTS for name in source_names) > 1:
        raise InputError("--name would put several of MediaEval's features in one set. Leave it out.")
    with lock_workspace(workspace) as opened:
        counts = {name: _import_set(opened, name, sources) for name, sources in sources_by_set.items()}
    return ImportResult(videos=counts)


def _import_set(workspace: Workspace, name: str, sources: list[FeatureSource]) -> int:
    """Add `sources` to the set `name`, only once all are read. Return the number of videos."""
    existing = open_feature_sets(workspace).get(name)
    if existing and existing.spec.backbone:
        raise InputError(
            f"The workspace's set {name!r} was extracted from videos. Choose another with --name."
        )
    ids: set[str] = set()
    videos = _read_videos(name, sources, existing.width if existing else 0, ids)
    if (first := next(videos, None)) is None:
        raise InputError(f"{sources[0].location} has no videos. Check that it was downloaded in full.")
    weights = compute_digest("imported", first.vectors.shape[1])
    spec = FeatureSpec(None, weights, pooling=get_default_pooling(None, name))
    prefix = create_shard_prefix(find_feature_set(workspace, name, spec).shards)
    workspace.import_cache.delete()
    try:
        write_shards(workspace.import_cache, prefix, spec, chain([first], videos))
        features = claim_feature_set(workspace, name, spec)
        move_shards(workspace.import_cache, features.directory)
    finally:
        workspace.import_cache.delete()
    compact_shards(features.reopen())
    return len(ids)


def _read_videos(
    name: str, sources: list[FeatureSource], width: int, ids: set[str]
) -> Iterator[VideoFeatures]:
    """Yield the videos of `sources`, and add their ids to `ids`. All must have one `width`; 0 infers it."""
    for source in sources:
        log_message(f"Reading {source.location}")
        for rows in source.read():
            width = width or rows.vectors.shape[1]
            if rows.vectors.shape[1] != width:
                raise InputError(
                    f"{source.location}: {rows.video.id} has {rows.vectors.shape[1]:,} numbers, but others "
                    f"in {name!r} have {width:,}. Give another feature its own --name."
                )
            ids.add(rows.video.id)
            yield rows
