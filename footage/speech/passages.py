"""Join timed fragments of text into passages of about a sentence, the unit that a search matches."""

from collections.abc import Iterable
from typing import NamedTuple

import regex

from footage.speech.text import split_words

SENTENCE_END = regex.compile(r"""\p{Sentence_Terminal}["'\p{Final_Punctuation}\p{Close_Punctuation}\s]*$""")
_MAX_PAUSE_SECONDS = 1.5
_MAX_SECONDS = 15
_MAX_CHARACTER_COUNT = 200
_MIN_WORD_COUNT = 4  # a shorter sentence has too little meaning to embed alone


class Passage(NamedTuple):
    """Text with its time range, in seconds on the video's clock."""

    start: float
    end: float
    text: str


def join_fragments(fragments: Iterable[Passage], *, are_sentences: bool = False) -> list[Passage]:
    """Join `fragments`: words or cues in time order, each with the space that precedes it.

    With `are_sentences`, each fragment counts as a sentence even if it has no final punctuation.
    """
    passages: list[Passage] = []
    for fragment in fragments:
        if passages and _can_extend(passages[-1], fragment, are_sentences):
            start, end, text = passages[-1]
            passages[-1] = Passage(start, max(end, fragment.end), text + fragment.text)
        else:
            passages.append(fragment)
    return [Passage(start, end, " ".join(text.split())) for start, end, text in passages if text.strip()]


def _can_extend(passage: Passage, fragment: Passage, are_sentences: bool) -> bool:
    is_sentence = are_sentences or SENTENCE_END.search(passage.text)
    return not (
        (is_sentence and len(split_words(passage.text)) >= _MIN_WORD_COUNT)
        or len(passage.text) + len(fragment.text) > _MAX_CHARACTER_COUNT
        or fragment.end - passage.start > _MAX_SECONDS
        or fragment.start - passage.end > _MAX_PAUSE_SECONDS
    )
