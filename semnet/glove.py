"""Pretrained word vectors, from a text file in GloVe's format."""

from collections.abc import Collection, Iterable

import numpy as np

from footage.errors import InputError
from semnet.plot_encoder import MAX_VOCABULARY_SIZE, split_words


def read_glove(lines: Iterable[str], required_words: Collection[str]) -> tuple[list[str], np.ndarray]:
    """Return the vocabulary and vectors of the `required_words` in `lines`, and of the first, common words.

    The common words let a query use words that no training text contains.
    """
    vectors: dict[str, np.ndarray] = {}
    size = 0
    for line_number, line in enumerate(lines, 1):
        word, _, rest = line.strip().partition(" ")
        if not word or (line_number == 1 and word.isdigit() and rest.isdigit()):  # word2vec's count and size
            continue
        size = size or len(rest.split())
        word = word.lower()
        is_common = line_number <= MAX_VOCABULARY_SIZE and split_words(word) == [word]
        if word in vectors or not (word in required_words or is_common):
            continue
        fields = rest.split()
        if len(fields) > size:  # a phrase, such as "at name@domain.com" in the largest GloVe file
            continue
        try:
            vectors[word] = np.asarray_chkfinite(fields, dtype=np.float32).reshape(max(size, 1))
        except ValueError:
            raise InputError(
                f"Line {line_number} of the word vectors is not a word followed by {size or 'some'} numbers. "
                "Give --word-vectors an unzipped GloVe text file, such as glove.6B.300d.txt."
            ) from None
    if not any(word in required_words for word in vectors):
        raise InputError(
            "The word vectors hold none of the words in the texts. Give --word-vectors a file for the "
            "texts' language, or leave it out to learn the vectors."
        )
    return list(vectors), np.stack(list(vectors.values()))
