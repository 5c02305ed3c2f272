"""Normalize text of any script, for counting words and matching phrases."""

import unicodedata

import regex

# Marks that writers may omit: Hebrew, Arabic and Syriac vowel points, the tatweel, and direction controls.
_OPTIONAL_MARKS = regex.compile(
    r"[[\p{Mn}&&[\u0591-\u06ff\u0711-\u074a\u08d3-\u08ff]]\u0640\p{Bidi_Control}\xad]", regex.VERSION1
)
_ACCENTS = regex.compile(r"[\u0300-\u036f\p{Canonical_Combining_Class=Nukta}\p{Variation_Selector}\u200d]")
# Letters with no decomposition, and letters that keyboards substitute for one another.
_EQUIVALENT_LETTERS = str.maketrans(
    dict(zip("łøđðħŧıəŋɓɗƙ", "loddhtienbdk", strict=True))
    | {"æ": "ae", "œ": "oe", "þ": "th", "\u0901": "\u0902"}
    | dict(zip("\u0671\u0649\u06cc\u06a9\u0629", "\u0627\u064a\u064a\u0643\u0647", strict=True))
)
_APOSTROPHES = "'`\u2018\u2019\u02bb\u02bc\u05f3"
_CONNECTORS = regex.compile(f"[{_APOSTROPHES}\u05f4\u05be\u200c\u2010-]")
_NEGATION = regex.compile(rf"(?<=n)[{_APOSTROPHES}](?=t\b)")  # "won" must not match "won't"
# Scripts without spaces, and Hangul, whose particles attach to the noun: each character counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Yi}\p{Line_Break=Complex_Context}"
_WORD = regex.compile(
    rf"[[{_UNSPACED}]&&\w]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.VERSION1
)


def split_words(text: str) -> list[str]:
    """Return the words of `text`, without punctuation."""
    return _WORD.findall(text)


def strip_optional_marks(text: str) -> str:
    """Return `text` in its usual spelling, without vowel points or direction controls."""
    return _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFC", text))


def normalize_phrase(text: str, connector: str = " ") -> str:
    """Return the words of `text` without case, accents or optional marks, each followed by a space.

    `connector` replaces apostrophes and hyphens: " " splits "d'Yvonne" in two, and "" joins "e-mail".
    """
    letters = _ACCENTS.sub("", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text))).casefold()
    letters = unicodedata.normalize("NFC", letters).translate(_EQUIVALENT_LETTERS)
    letters = regex.sub(r"\d", lambda digit: str(unicodedata.digit(digit[0], 0)), letters)
    return "".join(f"{word} " for word in split_words(_CONNECTORS.sub(connector, _NEGATION.sub("", letters))))
