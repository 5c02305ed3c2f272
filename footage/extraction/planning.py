"""Match files to stored videos by path and content. An id is only a name, and never decides a match."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import chain, count

from footage.features.store import FeatureSet
from footage.io.identity import add_fingerprint, compare_content, get_file_name, is_missing
from footage.io.inventory import MAX_CONCURRENT_REQUESTS, VideoFile, get_sample_hash
from footage.io.storage import Location
from footage.speech.sources import SUBTITLES


@dataclass(frozen=True)
class FileMatch:
    """The stored video that one file matches, if any."""

    stored: VideoFile | None = None
    is_edited: bool = False  # `stored` has the same path, but is not known to have the same content
    is_renamed: bool = False  # `stored` has the same content, at a path that no longer exists
    fingerprint: str = ""  # of the file, if it was read


@dataclass(frozen=True)
class LibraryUpdate:
    """The changes to a workspace's video records when some files are extracted."""

    videos: list[VideoFile]  # the files, each under the id that it is stored with
    moved: dict[str, VideoFile]  # by previous id: same content, but a new path or modification time
    new_uris: dict[str, str]  # old URI -> new URI
    outdated: set[str]  # ids whose file content has changed


def list_stored_videos(sets: Iterable[FeatureSet]) -> list[VideoFile]:
    """Return the videos of the frame sets, and the audio-only files that only a speech set has."""
    # Imported entries have no file, and those of subtitles have a digest in place of a modification time.
    extracted = [features for features in sets if features.spec.backbone not in (None, SUBTITLES)]
    extracted.sort(key=lambda features: features.spec.is_visual)
    return list({name: e.video for features in extracted for name, e in features.entries.items()}.values())


def match_files(files: Sequence[VideoFile], stored: Sequence[VideoFile]) -> list[FileMatch]:
    """Match each of `files` to a video in `stored`, first by path.

    A file at a new path matches a video with provably equal content and the same file name or a missing path.
    """
    by_path = {video.uri: video for video in reversed(stored)}
    listed = {file.uri for file in files}
    unlisted = defaultdict(list)
    for video in stored:
        if video.uri not in listed:
            unlisted[video.size, get_sample_hash(video.fingerprint)].append(video)
    sizes = {size for size, _ in unlisted}
    is_gone = cache(is_missing)

    def is_ambiguous(file: VideoFile) -> bool:
        video = by_path.get(file.uri)
        return video.size == file.size and not video.is_unchanged(file) if video else file.size in sizes

    def match_content(file: VideoFile) -> FileMatch:
        file = add_fingerprint(file)
        if existing := by_path.get(file.uri):
            is_edited = not compare_content(existing, file)
            return FileMatch(existing, is_edited, fingerprint=file.fingerprint)
        name = get_file_name(file)
        candidates = unlisted.get((file.size, get_sample_hash(file.fingerprint)), [])
        for video in sorted(candidates, key=lambda v: (get_file_name(v) != name, v.id != file.id)):
            if (get_file_name(video) == name or is_gone(video)) and compare_content(video, file):
                is_renamed = video.id != file.id and is_gone(video)
                return FileMatch(video, is_renamed=is_renamed, fingerprint=file.fingerprint)
        return FileMatch()

    ambiguous = list(filter(is_ambiguous, files))
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        by_content = dict(zip(ambiguous, pool.map(match_content, ambiguous), strict=True))
    matches = []
    for file in files:
        existing = by_path.get(file.uri)
        is_resized = bool(existing and existing.size != file.size)
        matches.append(by_content.get(file) or FileMatch(existing, is_edited=is_resized))
    return matches


def plan_library_update(
    files: Sequence[VideoFile], stored: Sequence[VideoFile], retained_ids: Collection[str]
) -> LibraryUpdate:
    """Assign ids to `files`. The ids in `retained_ids` stay taken even if no file matches them."""
    by_path: dict[str, FileMatch] = {}
    matched_ids: set[str] = set()
    for file, match in zip(files, match_files(files, stored), strict=True):
        is_second_copy = match.stored is not None and match.stored.id in matched_ids
        by_path.setdefault(file.uri, FileMatch() if is_second_copy else match)
        if match.stored:
            matched_ids.add(match.stored.id)

    taken_ids = set(retained_ids) | matched_ids
    reserved_ids = {file.id for file in files}
    videos: dict[str, VideoFile] = {}
    moved = {}
    new_uris = {}
    for file in files:
        if file.uri in videos:
            continue
        match = by_path[file.uri]
        previous = None if match.is_renamed else match.stored
        name = previous.id if previous else _choose_unique_id(file, taken_ids, reserved_ids)
        taken_ids.add(name)
        videos[file.uri] = file if name == file.id else file._replace(id=name)
        if match.stored and not match.is_edited and not match.stored.is_unchanged(file):
            has_content_hash = match.fingerprint != get_sample_hash(match.fingerprint)
            fingerprint = match.fingerprint if has_content_hash else match.stored.fingerprint
            moved[match.stored.id] = videos[file.uri]._replace(fingerprint=fingerprint)
            if match.stored.uri != file.uri:
                new_uris[match.stored.uri] = file.uri

    edited = {match.stored.id for match in by_path.values() if match.stored and match.is_edited}
    for video in stored:  # format 1 could hold one file under two ids
        if video.uri in videos and videos[video.uri].id != video.id:
            moved[video.id] = video._replace(id=videos[video.uri].id)
    return LibraryUpdate([videos[file.uri] for file in files], moved, new_uris, edited)


def _choose_unique_id(file: VideoFile, taken: Collection[str], reserved: Collection[str]) -> str:
    """Return `file.id` or, if it is in `taken`, the shortest longer suffix of its path that is unused."""
    if file.id not in taken:
        return file.id
    path = str(Location.from_path(file.uri))
    parts = path.split("/")
    suffixes = ("/".join(parts[-depth:]) for depth in range(file.id.count("/") + 2, len(parts) + 1))
    numbered = (f"{path} ({number})" for number in count(2))
    return next(name for name in chain(suffixes, numbered) if name not in taken and name not in reserved)
