"""Match a catalog's rows to stored features: extracted ones by file, and imported ones by id."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from footage.catalog.sources import Catalog
from footage.errors import StorageError
from footage.extraction.planning import list_stored_videos, match_files
from footage.features.shards import ShardEntry
from footage.features.store import FeatureSet
from footage.io.identity import compare_content
from footage.io.inventory import VideoFile, get_sample_hash, stat_video_files
from footage.progress import log_message
from footage.speech.sidecars import match_sidecars
from footage.speech.sources import SUBTITLES
from reelray.workspace.feature_sets import find_feature_set, open_feature_sets
from reelray.workspace.layout import Workspace
from reelray.workspace.models import CATALOG_FILE, SavedModel


@dataclass(frozen=True)
class MatchedFeatures:
    sets: dict[str, FeatureSet]  # under the catalog's ids, with only its videos
    fingerprints: dict[str, str]  # of the files that have extracted features


def match_features(
    catalog: Catalog, sets: Mapping[str, FeatureSet], *, for_training: bool
) -> MatchedFeatures:
    """Match `catalog` to `sets`. `for_training` also accepts touched files, and a catalog of bare ids."""
    stored = list_stored_videos(sets.values())
    try:
        files = stat_video_files(catalog.ids, catalog.locations) if stored else []
    except StorageError:
        if not for_training:
            raise
        files = [None] * len(catalog)  # training reads no video, so their storage may be unreachable
    videos = _match_by_file(catalog, files, stored) if stored else {}
    if for_training and stored and not videos and not any(files):
        videos = _match_by_id(catalog, stored)
    existing_files = [] if for_training else list(filter(None, files))

    matched = {}
    for set_name, features in sets.items():
        if features.spec.backbone:
            by_path = {entry.video.uri: entry for entry in features.entries.values()}
            candidates = {name: by_path[video.uri] for name, video in videos.items() if video.uri in by_path}
            entries = _drop_outdated_entries(candidates, features, existing_files)
        else:
            entries = {name: features.entries[name] for name in catalog.ids if name in features}
        view = features.with_entries(entries)
        matched[set_name] = view.without_empty_videos() if for_training else view
    return MatchedFeatures(matched, {name: video.fingerprint for name, video in videos.items()})


def _drop_outdated_entries(
    entries: dict[str, ShardEntry], features: FeatureSet, files: list[VideoFile]
) -> dict[str, ShardEntry]:
    """Return the `entries` whose file in `files` has not changed since extraction."""
    if features.spec.backbone == SUBTITLES:
        files = [file for file, _ in match_sidecars(files).videos]
    files_by_id = {file.id: file for file in files}

    def is_current(name: str, stored: VideoFile) -> bool:
        file = files_by_id.get(name)
        return file is None or file.uri != stored.uri or stored.is_unchanged(file)

    return {name: entry for name, entry in entries.items() if is_current(name, entry.video)}


def count_trained_copies(workspace: Workspace, trained: Iterable[str], files: Iterable[VideoFile]) -> int:
    """Return how many of `files` are copies of a video whose fingerprint is in `trained`.

    A file counts if its sampled bytes are those of such a video, unless the other bytes are known to differ.
    """
    stored = defaultdict(list)
    for video in list_stored_videos(open_feature_sets(workspace).values()):
        for key in {video.fingerprint, get_sample_hash(video.fingerprint)}:
            stored[key].append(video)
    originals: dict[str, list[VideoFile]] = defaultdict(list)
    for fingerprint in set(trained):
        videos = stored[fingerprint] or [VideoFile("", fingerprint=fingerprint)]
        originals[get_sample_hash(fingerprint)] += videos

    def is_copy(file: VideoFile) -> bool:
        candidates = originals[get_sample_hash(file.fingerprint)]
        return any(video == file or compare_content(video, file) is not False for video in candidates)

    return sum(map(is_copy, files))


def load_training_features(model: SavedModel) -> dict[str, FeatureSet]:
    """Return the stored features of `model`'s training videos, under its catalog's ids."""
    stored = {name: find_feature_set(model.workspace, name, spec) for name, spec in model.features.items()}
    sets = {name: features.without_empty_videos() for name, features in stored.items()}
    if CATALOG_FILE not in model.checksums:  # in format 1 the ids were the same
        return sets
    videos = model.read_json(CATALOG_FILE)["videos"]
    for name, features in sets.items():
        if features.spec.backbone:
            by_path = {entry.video.uri: entry for entry in features.entries.values()}
            entries = {video: by_path[uri] for video, uri in videos.items() if uri in by_path}
            sets[name] = features.with_entries(entries)
    return sets


def _match_by_file(
    catalog: Catalog, files: Sequence[VideoFile | None], stored: Sequence[VideoFile]
) -> dict[str, VideoFile]:
    """Return each row's video in `stored`, by catalog id. A removed file is matched by its path."""
    by_path = {video.uri: video for video in stored}
    rows = zip(catalog.ids, (location.uri for location in catalog.locations), files, strict=True)
    videos = {name: by_path[uri] for name, uri, file in rows if file is None and uri in by_path}
    existing_files = list(filter(None, files))
    for file, match in zip(existing_files, match_files(existing_files, stored), strict=True):
        if match.stored and not match.is_edited:
            videos[file.id] = match.stored
    return videos


def _match_by_id(catalog: Catalog, stored: Sequence[VideoFile]) -> dict[str, VideoFile]:
    """Match rows to `stored` by unambiguous id, for a catalog of which no path exists or was extracted."""
    catalog_ids = set(catalog.ids)
    other_ids = [video.id for video in stored if video.id not in catalog_ids]
    ambiguous = {name.split("/", depth)[-1] for name in other_ids for depth in range(1, name.count("/") + 1)}
    videos = {video.id: video for video in stored if video.id in catalog_ids and video.id not in ambiguous}
    if videos:
        example = next(iter(videos.values()))
        log_message(
            f"No file of {catalog.name} exists, so they are taken as ids: {example.id} is {example.uri}."
        )
    return videos
