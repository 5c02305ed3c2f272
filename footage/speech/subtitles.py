"""Read a video's subtitles as passages, from SRT, WebVTT and ASS files and from the video itself."""

import codecs
import html
import re
import warnings
from collections.abc import Callable, Iterator, Sequence

import pysubs2
import webvtt

from footage.errors import VideoError
from footage.io.reader import MediaReader
from footage.io.storage import Location
from footage.speech.cues import Cue, convert_to_passages, get_plain_text
from footage.speech.embedded import read_embedded_tracks
from footage.speech.passages import Passage

_MAX_FILE_BYTES = 2**26
_EMPTY_FILE = re.compile(r"(WEBVTT.*(\n[A-Za-z-]+[:=].*)*(\n\n+(NOTE|STYLE|REGION)\b.*(\n.+)*)*)?")
_TIMING_LINE = re.compile(r"^[\d:.,; ]+-->", re.MULTILINE)
# As tools write them: with a comma or a dot, without hours or without a fraction, and with extra digits.
_TIMESTAMP = re.compile(r"(?=\d+:\d+[:.,]\d)(?:(\d+):)?(\d+:\d+)(?:[.,](\d{1,3})\d*)?")
_TIME_RANGE = re.compile(r"^[\d:., ]+--> *[\d:.,]+", re.MULTILINE)
_INLINE_TIMESTAMP = re.compile(r"<\d+:\d+[\d:.,]*>")
_SPACES_BEFORE_CUE = re.compile(r"\n[ \t]+\n(?=(.+\n)?.*-->)")  # a line of spaces does not end a cue
_BLANK_BEFORE_PAYLOAD = re.compile(r"(-->.*\n)\n(?!NOTE\b|(.*\n)?.*-->)")  # a blank line does
_UNSPOKEN_MARKUP = re.compile(r"<rt\b.*?(?=</r(t|uby)>)|\{\\.*?\}")  # ruby annotations and ASS overrides
_VOICE_TAG = re.compile(r"<v(?:\.[^\s>]*)? ([^>]*)>")


def read_subtitles(
    video: Location,
    subtitle_uris: Sequence[str],
    on_progress: Callable[[], None] = lambda: None,
    on_warning: Callable[[str], None] = lambda message: None,
) -> list[Passage]:
    """Return the passages of each file, then of each embedded track, without duplicates.

    `on_warning` receives a message for each file or track that is partly or wholly unreadable.

    Raises:
        VideoError: If a file is unreadable and there is no passage from any other source.
    """
    tracks, errors = [], []
    for file in map(Location.from_path, subtitle_uris):
        on_progress()
        try:
            cues, invalid_count = _read_file(file)
        except VideoError as error:
            errors.append(f"subtitles: {file.name} {error}")
            continue
        tracks.append(cues)
        if invalid_count > 0:
            on_warning(
                f"subtitles: {file.name} has invalid times in {invalid_count} of its cues. Correct them."
            )
    tracks += read_embedded_tracks(video, on_progress, on_warning)
    passages = {
        (round(passage.start), passage.text): passage._replace(start=max(passage.start, 0))
        for cues in tracks
        for passage in convert_to_passages(cues)
        if passage.end >= 0
    }
    if errors and not passages:
        raise VideoError(" ".join(errors))
    for message in errors:
        on_warning(message)
    return list(passages.values())


def _read_file(file: Location) -> tuple[list[Cue], int]:
    """Return the cues of `file`, and the number of its timing lines that could not be parsed."""
    with MediaReader(file) as reader:
        if reader.size > _MAX_FILE_BYTES:
            raise VideoError(f"is over {_MAX_FILE_BYTES >> 20} MB. Remove it.")
        data = reader.read_at(0, reader.size)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = "\n".join(data.decode("utf-16" if is_utf16 else "utf-8-sig").splitlines()).strip()
        text = _normalize_timestamps(text)
        cues = list(_parse_webvtt(text)) if text.startswith("WEBVTT") else _parse_srt_or_ass(text)
    except UnicodeDecodeError:
        raise VideoError("is not UTF-8. Save it as UTF-8.") from None
    except pysubs2.Pysubs2Error, ValueError, LookupError:
        cues = []
    if not (cues or _EMPTY_FILE.fullmatch(text)):
        raise VideoError("has no valid SRT, WebVTT or ASS cue. Correct or remove it.")
    return cues, len(_TIMING_LINE.findall(text)) - len(cues)


def _normalize_timestamps(text: str) -> str:
    """Rewrite each time range in a form that both parsers accept, and remove the times of single words."""

    def format_timestamp(match: re.Match[str]) -> str:
        return f"{match[1] or 0}:{match[2]}.{match[3] or 0}"

    text = _INLINE_TIMESTAMP.sub("", text)
    return _TIME_RANGE.sub(lambda match: _TIMESTAMP.sub(format_timestamp, match[0]), text)


def _parse_webvtt(text: str) -> Iterator[Cue]:
    """Yield the cues of `text`, after repairing the blank lines that separate them."""
    text = _BLANK_BEFORE_PAYLOAD.sub(r"\1", _SPACES_BEFORE_CUE.sub("\n\n", text))
    for cue in webvtt.from_string(_UNSPOKEN_MARKUP.sub("", text)).captions:
        if len(set(cue.voices)) > 1:  # a `Cue` has one speaker, so the names go into its text
            cue.raw_text = _VOICE_TAG.sub(r" \1: ", cue.raw_text)
        yield Cue(cue.start_in_milliseconds / 1000, cue.end_in_milliseconds / 1000, cue.text, cue.voice or "")


def _parse_srt_or_ass(text: str) -> list[Cue]:
    with warnings.catch_warnings(action="ignore"):  # pysubs2 warns of every time of day in a cue's text
        events = pysubs2.SSAFile.from_string(text)
    return [
        Cue(event.start / 1000, event.end / 1000, html.unescape(get_plain_text(event))) for event in events
    ]
