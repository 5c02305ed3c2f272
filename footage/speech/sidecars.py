"""Match subtitle files to videos by their paths. No file is opened."""

import locale
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pyarrow.fs import FileInfo

from footage.digest import compute_digest
from footage.io.inventory import MAX_CONCURRENT_REQUESTS, VideoFile
from footage.io.media import is_image, is_media
from footage.io.storage import Location

SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
_PARSER_VERSION = 2  # increment when the same files give other passages, so that they are read again
_DIRECTORY_NAME = re.compile(r"subs?|subtitles?|captions?|transcripts?|srt|vtt", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_KNOWN_TAGS = {
    *(word for alias in locale.locale_alias for word in re.findall("[a-z]{2,}", alias)),  # en, us, english
    *("auto", "cc", "closed", "default", "forced", "generated", "hans", "hant", "orig", "sdh"),
    *("ara", "chi", "chs", "cht", "deu", "fra", "hin", "hindi", "ita", "jpn", "kor", "por", "rus", "spa"),
}
_MAX_UNKNOWN_TAGS = 2  # after a dot, as in film.director.commentary.srt
_RENDITION_SUFFIX = re.compile(r"(_(gallery|avo|as|gvo))?[ ._-]+\d{3,4}(x\d{3,4}|p)$")  # Zoom's, or _720p


class SidecarMatches(NamedTuple):
    videos: list[tuple[VideoFile, tuple[str, ...]]]  # each video, with the URIs of its subtitle files
    unmatched: list[str]  # paths of the subtitle files that belong to no video


def match_sidecars(videos: Sequence[VideoFile], scanned_uris: Iterable[str] = ()) -> SidecarMatches:
    """Find the subtitle files of `videos`, beside them and in subdirectories such as `Subs`.

    In the result, each video's `modified_ns` is a digest that also changes with its subtitle files and with
    the parser's version. `scanned_uris` are subtitle files seen elsewhere, to report if they are unmatched.
    """
    locations = [Location.from_path(video.uri) for video in videos]
    names_by_directory = defaultdict(set)
    for location in locations:
        names_by_directory[location.parent].add(location.name)
    files_by_video = defaultdict(list)
    unmatched = set(map(Location.from_path, scanned_uris))
    matched: set[Location] = set()
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        for matches in pool.map(_match_directory, names_by_directory, names_by_directory.values()):
            for file, info, owners in matches:
                (matched if owners else unmatched).add(file)
                for owner in owners:
                    files_by_video[owner].append((file.uri, info.size, info.mtime_ns))
    stamped_videos = []
    for video, location in zip(videos, locations, strict=True):
        files = sorted(files_by_video[location])
        stamp = compute_digest(_PARSER_VERSION, video.modified_ns // 10**9, [file[1:] for file in files])
        uris = tuple(uri for uri, *_ in files)
        stamped_videos.append((video._replace(modified_ns=int(stamp, 16) >> 1), uris))
    return SidecarMatches(stamped_videos, sorted(map(str, unmatched - matched)))


def _match_directory(
    directory: Location, requested_names: Collection[str]
) -> list[tuple[Location, FileInfo, list[Location]]]:
    """Return each subtitle file of `directory` with its videos, whether requested or only listed there."""
    listing = [info for info in directory.list_entries() if not info.base_name.startswith(".")]
    subtitles = list(_list_subtitles(directory, listing))
    if not subtitles:
        return []
    video_names = {info.base_name for info in listing if _is_video(info)}
    owners_by_key, titles = defaultdict(list), set()
    for name in video_names.union(requested_names):
        stem = _normalize_name(posixpath.splitext(name)[0])
        title = _RENDITION_SUFFIX.sub("", stem)
        for key in {_normalize_name(name), stem, title}:
            owners_by_key[key].append(directory / name)
        if name in video_names:
            titles.add(title)
    sole_video = owners_by_key[titles.pop()] if len(titles) == 1 else []
    matches = []
    for info in subtitles:
        path = _normalize_name(posixpath.splitext(posixpath.relpath(info.path, directory.path))[0])
        owners = _find_owners(path, owners_by_key, sole_video)
        matches.append((Location(info.path, directory.root), info, owners))
    return matches


def _list_subtitles(directory: Location, listing: list[FileInfo]) -> Iterator[FileInfo]:
    """Yield the subtitle files in `listing`, and in its subtitle directories that contain no video."""
    for info in listing:
        if info.is_file and info.base_name.lower().endswith(SUFFIXES):
            yield info
        elif not info.is_file and _DIRECTORY_NAME.fullmatch(info.base_name):
            nested = (directory / info.base_name).list_entries(recursive=True)
            files = [file for file in nested if file.is_file and not file.base_name.startswith(".")]
            if not any(map(_is_video, files)):
                yield from _list_subtitles(directory, files)


def _find_owners(
    path: str, owners_by_key: Mapping[str, list[Location]], sole_video: list[Location]
) -> list[Location]:
    """Match `path`, which is relative and has no suffix, by directory, by file name, or by its tags."""
    *directory_names, stem = path.split("/")
    for name in directory_names[1:]:  # Subs/episode/2_English.srt
        if name in owners_by_key:
            return owners_by_key[name]
    for end in reversed([*(match.start() for match in re.finditer(r"[\W_]", stem)), len(stem)]):
        unknown_count = sum(not _is_tag(word) for word in _WORD.findall(stem, end))
        if stem[:end] in owners_by_key and unknown_count <= _MAX_UNKNOWN_TAGS * stem.startswith(".", end):
            return owners_by_key[stem[:end]]
    words = _WORD.findall("/".join([*directory_names, re.sub(r"^\d+_", "", stem)]))  # Subs/2_English.srt
    return sole_video if all(map(_is_tag, words)) else []


def _is_tag(word: str) -> bool:
    return word in _KNOWN_TAGS or bool(_DIRECTORY_NAME.fullmatch(word))


def _is_video(info: FileInfo) -> bool:
    return info.is_file and is_media(info.base_name) and not is_image(info.base_name)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
