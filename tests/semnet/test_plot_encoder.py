import numpy as np
import pytest
import torch
from torch.testing import assert_close

from footage.errors import InputError
from semnet.glove import read_glove
from semnet.plot_encoder import PlotEncoder, build_vocabulary, split_words, tokenize_texts


def encode_positions(vectors):
    """Compute the paper's f = sum_j l_j * w_j."""
    length, size = len(vectors), len(vectors[0])
    total = torch.zeros(size).double()
    for j, vector in enumerate(vectors, 1):
        for k in range(1, size + 1):
            total[k - 1] += ((1 - j / length) - (k / size) * (1 - 2 * j / length)) * vector[k - 1]
    return total


def test_two_level_positional_encoding_matches_the_literal_sum():
    plots = [
        [["a", "dog", "bites"], ["man"], ["the", "man", "bites", "a", "dog"]],
        [["dog"]],
        [["a", "zebra"]],
    ]
    vocabulary = ["a", "dog", "bites", "man", "the"]
    encoder = PlotEncoder(len(vocabulary), 6).double()
    vector = dict(zip(vocabulary, encoder.words, strict=True)) | {"zebra": torch.zeros(6)}
    expected = [
        encode_positions([encode_positions([vector[w] for w in sentence]) for sentence in plot])
        for plot in plots
    ]
    texts = [". ".join(" ".join(sentence).capitalize() for sentence in plot) for plot in plots]
    assert_close(encoder(tokenize_texts(texts, vocabulary)), torch.stack(expected))


def test_the_order_of_words_and_of_sentences_both_matter():
    texts = ["dog bites man. cat sleeps", "man bites dog. cat sleeps", "cat sleeps. dog bites man"]
    vocabulary = build_vocabulary(texts)
    assert torch.pdist(PlotEncoder(len(vocabulary), 16)(tokenize_texts(texts, vocabulary))).min() > 1e-3


def test_a_text_with_no_known_word_is_zero():
    encoded = PlotEncoder(1, 4)(tokenize_texts(["???", "dog", "unheard of"], ["dog"]))
    assert encoded.any(dim=1).tolist() == [False, True, False]


def test_words_of_other_scripts():
    assert split_words("Café_déjà-vu, 2 кота 猫が") == ["café", "déjà", "vu", "2", "кота", "猫", "が"]


def test_glove_retains_common_and_required_words(monkeypatch):
    monkeypatch.setattr("semnet.glove.MAX_VOCABULARY_SIZE", 3)
    lines = ["6 2", "the 1 2", ", 0 0", "rare 3 4", "dog house 9 9", "Dog 5 6", "dog 7 8\r\n", ""]
    vocabulary, vectors = read_glove(lines, {"dog", "absent"})
    assert vocabulary == ["the", "dog"]
    np.testing.assert_array_equal(vectors, [[1, 2], [5, 6]])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["dog 1 2", "cat 1"], "Line 2"),
        (["dog"], "Line 1"),
        (["dog nan 1"], "Line 1"),
        (["chien 1 2"], "none of"),
    ],
)
def test_glove_rejects_an_invalid_file(lines, message):
    with pytest.raises(InputError, match=message):
        read_glove(lines, {"dog", "cat"})
