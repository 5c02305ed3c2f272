"""The paper's plot encoder: positional encoding of words into sentences, and of sentences into a plot."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from footage.encoders.text import split_sentences
from semnet.sequences import Sequences

MAX_VOCABULARY_SIZE = 20_000

# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def build_vocabulary(texts: Iterable[str]) -> list[str]:
    """Return up to `MAX_VOCABULARY_SIZE` words, by descending document frequency in `texts`."""
    counts = Counter(word for text in texts for word in dict.fromkeys(split_words(text)))
    return [word for word, _ in counts.most_common(MAX_VOCABULARY_SIZE)]


def tokenize_texts(texts: Iterable[str], vocabulary: Sequence[str]) -> Sequences:
    """Return a row for each word of `texts` that is in `vocabulary`.

    A row is (word index, word position, sentence length, sentence position, sentence count); positions >= 1.
    """
    word_indices = {word: index for index, word in enumerate(vocabulary)}
    tokens, lengths = [], []
    for text in texts:
        plot = list(filter(None, map(split_words, split_sentences(text))))
        text_tokens = [
            (word_indices[word], j, len(sentence), i, len(plot))
            for i, sentence in enumerate(plot, 1)
            for j, word in enumerate(sentence, 1)
            if word in word_indices
        ]
        tokens += text_tokens
        lengths.append(len(text_tokens))
    return Sequences(torch.tensor(tokens, dtype=torch.int32).view(-1, 5), torch.tensor(lengths).long())


class PlotEncoder(nn.Module):
    """f = sum_j l_j * w_j, with l_jk = (1 - j/L) - (k/d)(1 - 2j/L), applied at both levels.

    With `word_size`, the caller supplies frozen word vectors of that size, and f is projected to `size`.
    """

    def __init__(self, vocabulary_size: int, size: int, word_size: int | None = None) -> None:
        super().__init__()
        vectors = torch.randn(vocabulary_size, word_size or size) * 0.02
        self.words = nn.Parameter(vectors, requires_grad=word_size is None)
        self.project = nn.Linear(word_size, size) if word_size else nn.Identity()

    def forward(self, tokens: Sequences) -> Tensor:
        word_indices, j, sentence_length, i, plot_length = tokens.values.long().unbind(1)
        word, sentence = j.to(self.words.dtype) / sentence_length, i.to(self.words.dtype) / plot_length
        # Each level is linear in k/d, so their product is a quadratic whose coefficients weight the words.
        a, b, c, d = 1 - word, 2 * word - 1, 1 - sentence, 2 * sentence - 1
        size = self.words.shape[1]
        k = torch.arange(1, size + 1).to(self.words) / size
        unique_indices, inverse = word_indices.unique(return_inverse=True)
        vectors, starts = F.embedding(unique_indices, self.words), tokens.starts.to(word_indices.device)
        terms = [
            F.embedding_bag(inverse, vectors, starts, mode="sum", per_sample_weights=coefficient) * k**power
            for power, coefficient in enumerate([a * c, a * d + b * c, b * d])
        ]
        return self.project(terms[0] + terms[1] + terms[2])
