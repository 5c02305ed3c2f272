"""Captions as counts of words and word pairs, without English stop words."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

_analyze_line = CountVectorizer(stop_words="english", ngram_range=(1, 2)).build_analyzer()


def extract_terms(text: str) -> list[str]:
    """Return the terms of `text`. Each line is a caption, and no word pair spans two lines."""
    return [term for line in text.splitlines() for term in _analyze_line(line)]


def collect_terms(texts: Sequence[str]) -> list[str]:
    return sorted({term for text in texts for term in extract_terms(text)})


def count_terms(texts: Sequence[str], terms: Sequence[str]) -> sparse.csr_array:
    """Return the count of each of `terms` in each of `texts`, of shape (texts, terms)."""
    counter = CountVectorizer(analyzer=extract_terms, vocabulary=terms, dtype=np.float32)
    return sparse.csr_array(counter.transform(texts))
