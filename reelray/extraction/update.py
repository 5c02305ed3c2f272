"""Update feature sets for a catalog: `plan_extraction` only reads, and `apply_extraction` writes."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import NamedTuple

from footage.catalog.directories import normalize_unicode
from footage.catalog.sources import Catalog
from footage.digest import compute_digest
from footage.errors import InputError, ReelrayError, StorageError
from footage.extraction.planning import LibraryUpdate, list_stored_videos, plan_library_update
from footage.extraction.tasks import Destination, VideoTask, WorkerConfig, estimate_cost
from footage.features.shards import create_shard_prefix
from footage.features.store import FeatureSet
from footage.features.writing import compact_shards
from footage.io.inventory import VideoFile, stat_video_files
from footage.io.media import is_audio, is_image, is_media
from footage.io.storage import Location
from footage.speech.sidecars import match_sidecars
from footage.speech.sources import SPEECH, SUBTITLES, TranscriptSource
from footage.video.messages import InfrastructureFailure, VideoFailure
from footage.video.sampling import Sampling
from reelray.extraction.executor import run_tasks
from reelray.extraction.requests import RequestedSet
from reelray.settings.extract import DecodeSettings
from reelray.workspace.failures import (
    NO_VIDEO_TRACK,
    FailureRecord,
    exclude_audio_files,
    read_failures,
    write_failure_csv,
)

_DECODER_VERSION = 4  # raise this when files that failed before may now be read
# Prefixes of causes that leave a video's other passes usable, least severe first.
_PARTIAL_FAILURES = (NO_VIDEO_TRACK, SUBTITLES, SPEECH)


@dataclass(frozen=True)
class ExtractionPaths:
    failure_log: Location
    failure_csv: Location | None
    checkpoint_directory: Location
    precision_directory: Location | None = None


class DecodePass(NamedTuple):
    """One decode of a video."""

    video: VideoFile
    set_indices: tuple[int, ...]  # indices into the requested sets
    subtitle_files: tuple[str, ...] = ()
    is_probe: bool = False  # only checks for subtitles, in a video that is not known to have any


@dataclass(frozen=True)
class ExtractionPlan:
    requested: Sequence[RequestedSet]
    paths: ExtractionPaths
    settings: DecodeSettings
    stored_ids: dict[str, str]  # catalog id -> the id that its features are stored under
    library: LibraryUpdate
    passes: list[DecodePass]
    failures: dict[str, FailureRecord]  # unresolved, from this source or an earlier one
    pruned: set[str]
    unmatched_subtitles: list[str] = field(default_factory=list)  # paths of files that belong to no video

    def digest_attempt(self, video: VideoFile) -> str:
        """Return a digest of `video`, the settings and the decoder. A failure is retried when it changes."""
        keys = [s.spec.key for s in self.requested]
        versions = _DECODER_VERSION, version("av"), version("pillow")
        return compute_digest(video, keys, self.settings.timeout, *versions)

    def get_causes(self, failures: Mapping[str, FailureRecord]) -> dict[str, str]:
        """Return the cause of each of `failures` that is in the catalog, by catalog id."""
        ids = sorted(self.stored_ids.items())
        return {name: failures[stored].cause for name, stored in ids if stored in failures}


def plan_extraction(
    catalog: Catalog,
    requested: Sequence[RequestedSet],
    sets: Sequence[FeatureSet],
    others: Sequence[FeatureSet],
    paths: ExtractionPaths,
    settings: DecodeSettings,
    *,
    prune: bool = False,
) -> ExtractionPlan:
    """Plan to complete `sets`, the current state of `requested`. `others` only follow edits and renames."""
    stats = stat_video_files(catalog.ids, catalog.locations)
    files = list(filter(None, stats))
    stored = list_stored_videos([*others, *sets])
    by_path = {video.uri: video.id for video in stored}
    rows = zip(catalog.ids, catalog.locations, stats, strict=True)
    missing = {name: location.uri for name, location, file in rows if not file}
    stored_ids = {name: by_path.get(uri, name) for name, uri in missing.items()}
    retained = list_stored_videos(others) if prune else stored
    library = plan_library_update(files, stored, {video.id for video in retained} | set(stored_ids.values()))
    stored_ids |= {file.id: video.id for file, video in zip(files, library.videos, strict=True)}

    listed_uris = {video.uri for video in library.videos} | set(missing.values())
    failures = read_failures(paths.failure_log)
    # A file that was missing from an earlier source is no longer reported.
    failures = {name: f for name, f in failures.items() if not f.cause.startswith("missing")}
    pruned: set[str] = set()
    if prune:
        unlisted = [v for v in stored if v.uri not in listed_uris and v.id not in library.moved]
        _check_prune(catalog, {name: uri for name, uri in missing.items() if uri not in by_path}, unlisted)
        pruned = {v.id for v in list_stored_videos(sets) if v.uri not in listed_uris} - library.moved.keys()
        failures = {name: failures[name] for name in stored_ids.values() if name in failures}
    for name, uri in missing.items():
        failures[stored_ids[name]] = FailureRecord(catalog.get_missing_cause(name, uri), "")
    plan = ExtractionPlan(requested, paths, settings, stored_ids, library, [], failures, pruned)

    by_sampling: dict[Sampling, list[int]] = defaultdict(list)
    for i, request in enumerate(requested):
        if request.spec.is_visual:
            by_sampling[request.spec.sampling].append(i)
    visual_indices = [i for indices in by_sampling.values() for i in indices]
    existing = [_list_videos_after_update(features, library) for features in sets]
    for video in dict.fromkeys(library.videos):
        failure = failures.pop(video.id, None)
        failure = None if settings.retry_failed else failure
        pending = {i for i in visual_indices if _needs_extraction(existing[i], video)}
        is_final = failure and failure.attempt_digest == plan.digest_attempt(video)
        if failure and is_final and (pending or failure.cause.startswith(SPEECH)):
            failures[video.id] = failure
        if pending and (video.id not in failures or failures[video.id].cause.startswith(SPEECH)):
            passes = (tuple(i for i in indices if i in pending) for indices in by_sampling.values())
            plan.passes.extend(DecodePass(video, destinations) for destinations in passes if destinations)

    unique_videos = dict.fromkeys(library.videos)
    videos = [video for video in unique_videos if _may_have_transcript(Location.from_path(video.uri))]
    for i, request in enumerate(requested):
        if isinstance(request.backbone, TranscriptSource):
            if request.backbone.speech_model:
                candidates = [DecodePass(video, (i,)) for video in videos]
            else:
                sidecars = match_sidecars(videos, catalog.subtitle_files)
                plan.unmatched_subtitles.extend(sidecars.unmatched)
                with_subtitles = sets[i].without_empty_videos()
                candidates = [
                    DecodePass(video, (i,), uris, is_probe=not (uris or video.id in with_subtitles))
                    for video, uris in sidecars.videos
                ]
            tolerated = NO_VIDEO_TRACK if request.backbone.speech_model else _PARTIAL_FAILURES
            failed = {name for name, failure in failures.items() if not failure.cause.startswith(tolerated)}
            candidates = [p for p in candidates if p.video.id not in failed]
            plan.passes.extend(p for p in candidates if _needs_extraction(existing[i], p.video))
    return plan


def _check_prune(catalog: Catalog, unresolved: Mapping[str, str], unlisted: Sequence[VideoFile]) -> None:
    """Raise InputError if `catalog` may mean to list videos that pruning would delete.

    `unresolved` maps ids to URIs that neither exist nor were extracted. `unlisted` are the stored videos that
    no row resolves to.
    """
    if catalog.unreadable_directories:
        raise InputError(
            f"--prune would drop the videos in {catalog.unreadable_directories[0]}, which cannot be read. "
            "Make it readable first."
        )

    def get_stem(path: str) -> str:
        return posixpath.splitext(normalize_unicode(Location.from_path(path).name))[0].casefold()

    stems = {get_stem(video.uri) for video in unlisted} if unresolved else set()
    is_all_broken = len(unresolved) == len(catalog)
    if broken := [uri for uri in unresolved.values() if is_all_broken or get_stem(uri) in stems]:
        raise InputError(
            f"--prune is refused: {len(broken):,} paths in {catalog.name} do not exist, such as {broken[0]}, "
            "so it would delete the features of videos that they may refer to. Correct the paths, or give "
            "their directory with --videos."
        )


def _needs_extraction(existing: Mapping[str, VideoFile], video: VideoFile) -> bool:
    return video.id not in existing or not existing[video.id].is_unchanged(video)


def _may_have_transcript(video: Location) -> bool:
    name = video.name
    return not is_image(name) and (is_media(name) or is_audio(name) or not video.is_directory())


def apply_extraction(
    plan: ExtractionPlan, sets: Sequence[FeatureSet], others: Sequence[FeatureSet] = ()
) -> tuple[list[FeatureSet], dict[str, FailureRecord]]:
    """Run `plan`. Return the updated `sets` and all unresolved failures."""
    library = plan.library
    for features in others:
        compact_shards(features, drop=_get_outdated_ids(features, library), moved=library.moved)
    sets = [
        compact_shards(s, drop=_get_outdated_ids(s, library) | plan.pruned, moved=library.moved) for s in sets
    ]
    failures = dict(plan.failures)
    infra_failures: list[InfrastructureFailure] = []

    def save_failures() -> None:
        plan.paths.failure_log.write_json(failures)
        if plan.paths.failure_csv:
            write_failure_csv(exclude_audio_files(failures, sets), plan.paths.failure_csv)

    def record_problem(video: VideoFile, problem: VideoFailure | InfrastructureFailure) -> None:
        previous = failures.get(video.id)
        if isinstance(problem, InfrastructureFailure):
            infra_failures.append(problem)
        elif previous is None or _get_severity(problem.cause) > _get_severity(previous.cause):
            # Subtitles are cheap to retry.
            is_final = problem.is_permanent and not problem.cause.startswith(SUBTITLES)
            failures[video.id] = FailureRecord(problem.cause, plan.digest_attempt(video) if is_final else "")

    try:
        if plan.passes:
            destinations = [
                Destination(s.directory, s.spec, request.backbone, create_shard_prefix(s.shards))
                for s, request in zip(sets, plan.requested, strict=True)
            ]
            tasks = []
            for index, (video, indices, subtitle_uris, _) in enumerate(plan.passes):
                cost = estimate_cost(video, [destinations[i] for i in indices])
                tasks.append(VideoTask(index, video, indices, cost, subtitle_uris))
            paths, settings = plan.paths, plan.settings
            config = WorkerConfig(
                destinations,
                paths.checkpoint_directory,
                settings.timeout,
                settings.device,
                precision_directory=paths.precision_directory,
            )
            run_tasks(config, tasks, settings, on_failure=record_problem, save_checkpoint=save_failures)
            sets = [_drop_outdated_rows(s.reopen(), i, plan.passes, failures) for i, s in enumerate(sets)]
    finally:
        save_failures()
    if infra_failures:
        error_type = StorageError if infra_failures[0].is_transient else ReelrayError
        count, cause = len(infra_failures), infra_failures[0].cause
        raise error_type(f"{count:,} videos are still to do. {cause} Then run the same command again.")
    absent = {video.id for video, indices, *_ in plan.passes for i in indices if video.id not in sets[i]}
    if lost := absent - failures.keys():
        raise ReelrayError(f"The features of {min(lost)} were not stored. Run the same command again.")
    plan.paths.checkpoint_directory.delete()
    return list(sets), failures


def _get_severity(cause: str) -> int:
    """Rank `cause`, since a video keeps only its most severe failure."""
    matches = (index for index, prefix in enumerate(_PARTIAL_FAILURES) if cause.startswith(prefix))
    return next(matches, len(_PARTIAL_FAILURES))


def _get_outdated_ids(features: FeatureSet, library: LibraryUpdate) -> set[str]:
    """Return the ids to drop from `features`. A moved video may have different subtitle files."""
    is_subtitles = features.spec.backbone == SUBTITLES
    return library.outdated | library.moved.keys() if is_subtitles else library.outdated


def _list_videos_after_update(features: FeatureSet, library: LibraryUpdate) -> dict[str, VideoFile]:
    """Return the videos of `features` by id, after the edits and renames in `library`."""
    outdated = _get_outdated_ids(features, library)
    videos = (library.moved.get(k, e.video) for k, e in features.entries.items() if k not in outdated)
    return {video.id: video for video in videos}


def _drop_outdated_rows(
    features: FeatureSet, set_index: int, passes: Sequence[DecodePass], failures: Mapping[str, FailureRecord]
) -> FeatureSet:
    """Drop the earlier rows of videos that have changed and now fail."""
    videos = (p.video for p in passes if set_index in p.set_indices)
    failed = (video for video in videos if video.id in failures and video.id in features)
    changed = {video.id for video in failed if not features.entries[video.id].video.is_unchanged(video)}
    return compact_shards(features, drop=changed)
