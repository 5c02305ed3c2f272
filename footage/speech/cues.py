"""Convert the cues of one subtitle track to passages, so that each spoken line is indexed once."""

from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import NamedTuple

import regex
from pysubs2 import SSAEvent

from footage.speech.passages import SENTENCE_END, Passage, join_fragments

_MAX_GAP_SECONDS = 0.1  # between cues that are displayed without interruption
_FULL_STOP = regex.compile(r"(?V1)(?<!\.)[\p{Sentence_Terminal}--[!?\uff01\uff1f\u061f]](?![.\d])")
_MIN_FULL_STOPS_PER_CUE = 0.1  # with fewer, the track does not mark its sentences
_TOKEN = regex.compile(r"\d+|\p{L}+")


class Cue(NamedTuple):
    """Lines of plain text that are displayed from `start` to `end`, in seconds."""

    start: float
    end: float
    text: str
    speaker: str = ""


def get_plain_text(event: SSAEvent) -> str:
    """Return the text of an ASS `event` without its markup; empty for a comment or a drawing."""
    return event.plaintext if event.is_text else ""


def convert_to_passages(cues: Iterable[Cue]) -> list[Passage]:
    """Return the passages of one track; none for telemetry. Each turn starts with its speaker's name."""
    track = sorted((cue for cue in cues if cue.text.strip()), key=lambda cue: cue.start)
    if _is_telemetry(track):
        return []
    track = _remove_repeated_lines(track)
    # Automatic captions have no full stops, nor do Chinese, Japanese and Thai subtitles by convention.
    full_stop_count = sum(bool(_FULL_STOP.search(cue.text)) for cue in track)
    are_sentences = full_stop_count < _MIN_FULL_STOPS_PER_CUE * len(track)
    passages = []
    for speaker, turn in groupby(track, key=lambda cue: cue.speaker):
        fragments = (Passage(cue.start, cue.end, f" {cue.text}") for cue in turn)
        first, *remaining = join_fragments(fragments, are_sentences=are_sentences)
        passages += [first._replace(text=f"{speaker}: {first.text}") if speaker else first, *remaining]
    return passages


def _is_telemetry(track: list[Cue]) -> bool:
    """Return whether `track` repeats one template and varies its numbers, as drones and dashcams do."""

    def repeats_template(previous: Cue, cue: Cue) -> bool:
        tokens = _TOKEN.findall(cue.text)
        new_words = set(filter(str.isalpha, tokens)).difference(_TOKEN.findall(previous.text))
        number_count = sum(map(str.isdecimal, tokens))
        return number_count >= 3 and len(new_words) <= len(tokens) / 5 and not SENTENCE_END.search(cue.text)

    return sum(repeats_template(*pair) for pair in pairwise(track)) > 0.8 * max(len(track) - 1, 0)


def _remove_repeated_lines(track: list[Cue]) -> list[Cue]:
    """Drop the lines that roll-up captions repeat, and merge those that live captions extend."""
    unique_cues: list[Cue] = []
    previous_lines: list[str] = []
    for cue in track:
        lines = [" ".join(line.split()) for line in cue.text.splitlines() if line.strip()]
        count = _count_repeated_lines(previous_lines, lines)
        extension = lines[count - 1].removeprefix(previous_lines[-1]) if count else ""
        if count and (extension or count == len(lines)):
            last = unique_cues[-1]
            if cue.start - last.end > _MAX_GAP_SECONDS or cue.speaker != last.speaker:
                count -= 1  # the line is spoken again
            else:
                unique_cues[-1] = last._replace(end=max(last.end, cue.end), text=last.text + extension)
        if lines[count:]:
            unique_cues.append(cue._replace(text=" ".join(lines[count:])))
        previous_lines = lines
    return unique_cues


def _count_repeated_lines(previous_lines: list[str], lines: list[str]) -> int:
    """Return the length of the longest suffix of `previous_lines` that is a prefix of `lines`."""
    counts = range(min(len(previous_lines), len(lines)), 0, -1)
    return next((n for n in counts if "\n".join(lines).startswith("\n".join(previous_lines[-n:]))), 0)
