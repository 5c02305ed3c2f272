"""Match the video names in a table to file paths."""

import posixpath
import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from urllib.parse import unquote

from footage.catalog.directories import normalize_unicode
from footage.errors import InputError
from footage.io.media import is_audio, is_image, is_media

type _GetKeys = Callable[[str], Iterable[str]]

_PUNCTUATION = str.maketrans("", "", string.punctuation + " \u29f8\u29f9")  # yt-dlp's slash substitutes too
_PADDED_NUMBER = re.compile(r"0*(\d+)")
# In these patterns, each group is an alias.
_NAME_ALIASES = re.compile(
    r"(?:.*/)?upload/(?:\d+/)?([0-9a-f]{8}-(.+))"  # a Label Studio upload
    r"|.*/local-files/\?d=(?:.*/)?(.+)"  # Label Studio's local storage
    r"|https?://(?:\w+\.)?youtu(?:\.be/|be\.com/(?:shorts/|watch\?(?:.*&)?v=))([\w-]{11}).*"
    r"|(\d+)\.0"  # an integer id in a float column
)
_DOWNLOAD_ALIASES = re.compile(r"(.*) \[([\w-]{6,})\]|.+-([\w-]{11})")  # yt-dlp, youtube-dl
_CLIP_ALIASES = re.compile(r"(.+)_\d+_\d+")  # ID_START_END, as in Kinetics


def match_names(
    names: Iterable[str],
    paths: Sequence[str],
    describe_row: Callable[[str], str],
    *,
    ignore_directories: bool = False,
    time_ranges: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, str]:
    """Return the path that each name refers to. Names without a match are omitted.

    The rules, in order: the path; the file name or stem; with `ignore_directories`, the stem of both sides;
    an alias. The last two consider only unmatched paths. A video takes precedence over its thumbnail.

    Args:
        describe_row: Returns the table and row of a name, for error messages.
        time_ranges: Each name's "START_END" values, which an ID_START_END file must then match.

    Raises:
        InputError: A name matches several paths, or several names match one path by the last two rules.
    """
    exact_paths = {normalize_unicode(path): path for path in paths} | {path: path for path in paths}
    matches = {name: exact_paths.get(name) or exact_paths.get(normalize_unicode(name), "") for name in names}

    def apply_rule(get_name_keys: _GetKeys, get_path_keys: _GetKeys, *, exclusive: bool) -> None:
        pending_names = [name for name, path in matches.items() if not path]
        if not pending_names:
            return
        matched_paths = set(matches.values()) if exclusive else set()
        index = defaultdict(list)
        for path in paths:
            if path not in matched_paths:
                for key in filter(None, get_path_keys(normalize_unicode(path))):
                    index[key].append(path)
        if not index:
            return
        names_by_path: dict[str, str] = {}
        for name in pending_names:
            candidates = sorted({path for key in get_name_keys(name) for path in index.get(key, ())})
            candidates = [path for path in candidates if not is_image(path)] or candidates
            if len(candidates) > 1:
                raise InputError(
                    f"{describe_row(name)}: {name!r} may mean {candidates[0]} or {candidates[1]}. "
                    "Write the whole path."
                )
            if candidates:
                matches[name] = path = candidates[0]
                if exclusive and (other_name := names_by_path.setdefault(path, name)) != name:
                    raise InputError(
                        f"{describe_row(name)}: {name!r} and {other_name!r} both match {path}. "
                        "Write the whole path of each."
                    )

    def get_name_aliases(name: str) -> Iterable[str]:
        aliases = [name, *_extract_aliases(_NAME_ALIASES, unquote(name))]
        aliases += [f"{name}_{time_range}" for time_range in (time_ranges or {}).get(name, ())]
        return map(_normalize_alias, aliases + [_get_stem(name)] * ignore_directories)

    def get_path_aliases(path: str) -> Iterable[str]:
        stem = _get_stem(path)
        aliases = {*_list_short_forms(path), *_extract_aliases(_DOWNLOAD_ALIASES, stem)}
        if not time_ranges:
            aliases.update(_extract_aliases(_CLIP_ALIASES, stem))
        return map(_normalize_alias, aliases)

    apply_rule(lambda name: [normalize_unicode(name)], _list_short_forms, exclusive=False)
    if ignore_directories:
        apply_rule(_list_stem, _list_stem, exclusive=True)
    apply_rule(get_name_aliases, get_path_aliases, exclusive=True)
    return {name: path for name, path in matches.items() if path}


def find_frame_directories(paths: Sequence[str]) -> set[str]:
    """Return the directories of `paths` that hold only images, and whose path is no video's name or stem."""
    video_paths = [path for path in paths if not is_image(path)]
    directories = {path.rpartition("/")[0] for path in paths if is_image(path)}
    directories -= {path.rpartition("/")[0] for path in video_paths}
    return directories and directories.difference(*map(_list_short_forms, video_paths))


def _strip_suffix(path: str) -> str:
    return path.rpartition(".")[0] if is_media(path) or is_audio(path) else path


def _get_stem(path: str) -> str:
    return _strip_suffix(posixpath.basename(path))


def _list_stem(path: str) -> list[str]:
    return [_get_stem(normalize_unicode(path))]


def _list_short_forms(path: str) -> set[str]:
    base_path = _strip_suffix(path)
    return {path, base_path, path.rpartition("/")[2], base_path.rpartition("/")[2]}


def _extract_aliases(pattern: re.Pattern[str], text: str) -> Iterable[str]:
    return filter(None, match.groups()) if (match := pattern.fullmatch(text)) else ()


def _normalize_alias(alias: str) -> str:
    """Remove zero padding, and the punctuation that tools alter in file names. Numbers stay delimited."""
    return "\0".join(_PADDED_NUMBER.split(unicodedata.normalize("NFKC", alias))).translate(_PUNCTUATION)
