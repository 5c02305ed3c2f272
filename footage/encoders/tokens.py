"""Clean and tokenize text as in the model's training. The cleaning modes have open_clip's names."""

import html
import string
from collections.abc import Callable
from typing import Any

_NO_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation, "") | {"_": " "})

CLEANINGS: dict[str, Callable[[str], str]] = {
    "whitespace": lambda text: text,
    "lower": str.lower,
    "canonicalize": lambda text: text.translate(_NO_PUNCTUATION).lower(),
}


def tokenize_texts(tokenizer: Any, cleaning: str, texts: list[str]) -> list[list[int]]:
    """Return the token ids of `texts`. With no `cleaning`, `tokenizer` is open_clip's, which cleans too."""
    if not cleaning:
        return tokenizer(texts).tolist()
    cleaned = [" ".join(CLEANINGS[cleaning](_unescape_text(text)).split()) for text in texts]
    return [tokenizer.encode(text).ids for text in cleaned]


def _unescape_text(text: str) -> str:
    if text.isascii() and text.isprintable() and "&" not in text:
        return text
    import ftfy

    return html.unescape(html.unescape(ftfy.fix_text(text)))
