"""List the media files of a directory tree, without previews, hidden files and deleted files."""

import os
import posixpath
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from footage.catalog.tables import TABLE_SUFFIXES
from footage.errors import InputError, StorageError
from footage.io.media import is_audio, is_media
from footage.io.storage import Location
from footage.speech.sidecars import SUFFIXES as SUBTITLE_SUFFIXES

# NAS devices, operating systems and cameras keep previews and deleted files in these.
_IGNORED_DIRECTORIES = {
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "__macosx"),
    *("$recycle.bin", "recycler", "system volume information", "network trash folder", "thmbnl", "avchdtn"),
}
_MAX_REPORTED_SUFFIXES = 8


@dataclass
class Listing:
    """The files of a directory tree by type. Paths are relative to its root."""

    media: list[str] = field(default_factory=list)
    subtitles: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    skipped_suffixes: Counter[str] = field(default_factory=Counter)
    unreadable: list[str] = field(default_factory=list)  # absolute directory paths

    def format_warnings(self) -> list[str]:
        """Return a message for each unreadable directory, and one for all skipped files."""
        warnings = [
            f"Cannot read the directory {path}, so its files were skipped." for path in self.unreadable
        ]
        if counts := self.skipped_suffixes.most_common(_MAX_REPORTED_SUFFIXES):
            summary = ", ".join(f"{count:,} {suffix}" for suffix, count in counts)
            hint = " Add --speech to search audio files." if any(map(is_audio, self.skipped_suffixes)) else ""
            warnings.append(
                f"Skipped files without a video or image suffix: {summary}. "
                f"To read such a file, list it in a catalog.{hint}"
            )
        return warnings


def list_media(directory: Location, *, include_audio: bool = False) -> Listing:
    """List `directory` recursively, in path order. With `include_audio`, audio files count as media."""
    listing = Listing()
    if directory.is_local:
        paths = _list_local_files(directory.path, listing.unreadable)
    else:
        start = len(directory.path.rstrip("/")) + 1
        keys = (info.path[start:] for info in directory.list_entries(recursive=True) if info.is_file)
        paths = [key for key in keys if not any(map(_is_ignored, key.split("/")))]
    for path in sorted(paths):
        suffix = posixpath.splitext(path)[1].lower()
        if is_media(path) or (include_audio and is_audio(path)):
            listing.media.append(path)
        elif suffix in SUBTITLE_SUFFIXES:
            listing.subtitles.append(path)
        elif suffix in TABLE_SUFFIXES:
            listing.tables.append(path)
        else:
            listing.skipped_suffixes[suffix or "without a suffix"] += 1
    return listing


def normalize_unicode(name: str) -> str:
    """Return `name` in NFC. macOS stores accents decomposed, whereas keyboards type them composed."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def resolve_unicode_paths(locations: Iterable[Location]) -> list[Location]:
    """Replace each path in `locations` with the stored path that differs only in Unicode normalization."""

    @cache
    def list_names(directory: Location) -> dict[str, str]:
        try:
            names = [info.base_name for info in directory.list_entries()]
        except StorageError, InputError:  # reading the video reports the error
            return {}
        return {normalize_unicode(name): name for name in names} | {name: name for name in names}

    def resolve_path(location: Location) -> Location:
        if location.path.isascii() or "/" not in location.path:
            return location
        directory, name = resolve_path(location.parent), location.name
        stored_names = {} if name.isascii() else list_names(directory)
        return directory / stored_names.get(name, stored_names.get(normalize_unicode(name), name))

    return list(map(resolve_path, locations))


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in _IGNORED_DIRECTORIES


def _list_local_files(root: str, unreadable: list[str]) -> list[str]:
    """List each directory under `root` once. Symlinks come last, so that a file keeps its real path."""
    files = []
    visited = set()
    pending = deque([""])
    while pending:
        prefix = pending.popleft()
        real_path = os.path.realpath(os.path.join(root, prefix))
        if real_path in visited or (prefix and Path(root).resolve().is_relative_to(real_path)):
            continue  # a symlink to a visited directory, or to an ancestor of `root`
        visited.add(real_path)
        try:
            entries = [entry for entry in os.scandir(real_path) if not _is_ignored(entry.name)]
        except OSError as error:
            if not prefix:
                raise StorageError(f"Could not list {root}: {error.strerror}.") from error
            unreadable.append(os.path.join(root, prefix))
            continue
        for entry in sorted(entries, key=lambda entry: entry.name):
            if os.path.isdir(entry):
                (pending.append if entry.is_symlink() else pending.appendleft)(f"{prefix}{entry.name}/")
            elif os.path.isfile(entry):
                files.append(prefix + entry.name)
    for name in files:
        if name != name.encode(errors="replace").decode() and (is_media(name) or is_audio(name)):
            escaped = os.fsencode(name).decode(errors="backslashreplace")
            raise InputError(f"The name of {root}/{escaped} is not UTF-8. Rename it.")
    return files
