"""Summarize each learned descriptor by its most associated frames and words."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from semnet.embedder import Embedder
from semnet.plot_encoder import build_vocabulary, split_words
from semnet.sequences import Sequences


class Description(NamedTuple):
    weight_fraction: float  # of a video's descriptor weight, averaged over videos
    frames: list[tuple[int, int]]  # (video index, index among all frames) of its highest weights
    words: list[str]  # whose presence in a video's text correlates most with its weight


def describe_descriptors(
    model: Embedder, videos: Sequences, texts: Sequence[str], frame_count: int, word_count: int
) -> list[Description]:
    """Return a `Description` of each descriptor, with up to `frame_count` frames from distinct `videos`."""
    chunks = [encoding.weights for encoding in model.encode_videos(videos) if encoding.weights]
    weights = Sequences(torch.cat([c.values for c in chunks]), torch.cat([c.lengths for c in chunks]))
    peaks, steps = weights.to_padded().max(dim=1)  # (videos, descriptors)
    # A pooled step covers several frames, and is represented by the middle one.
    frames = videos.starts[:, None] + ((steps + 0.5) * (videos.lengths / weights.lengths)[:, None]).long()
    top_videos = peaks.topk(min(frame_count, len(videos)), dim=0).indices.T.tolist()
    usage = weights.compute_means()
    return [
        Description(float(usage[:, k].mean()), [(v, int(frames[v, k])) for v in top_videos[k]], top_words)
        for k, top_words in enumerate(_find_correlated_words(usage.float(), texts, word_count))
    ]


def _find_correlated_words(usage: Tensor, texts: Sequence[str], word_count: int) -> list[list[str]]:
    vocabulary = build_vocabulary(texts)
    columns = {word: column for column, word in enumerate(vocabulary)}
    presence = torch.zeros(len(texts), len(vocabulary))
    for row, text in enumerate(texts):
        presence[row, [columns[word] for word in split_words(text) if word in columns]] = 1
    text_counts = presence.sum(dim=0)
    # Adding 3 to each count shrinks the correlation of a word that occurs once.
    deviations = ((text_counts + 3) * (1 - text_counts / (len(texts) + 1))).sqrt()
    scores = (usage - usage.mean(dim=0)).T @ presence / deviations
    scores[:, text_counts == len(texts)] = 0
    top_scores = zip(*scores.topk(min(word_count, len(vocabulary))), strict=True)
    return [[vocabulary[i] for i in indices[values > 0].tolist()] for values, indices in top_scores]
