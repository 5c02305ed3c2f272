"""The report's examples of an embedding: training curves, searches and descriptors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cluster.runs import TrainingRun
from footage.catalog.splits import Mask
from reelray.embedding.corpus import Corpus
from semnet.descriptions import describe_descriptors
from semnet.sequences import Sequences
from semnet.space import EmbeddingSpace

_SEARCH_COUNT = 4
_HIT_COUNT = 6
_MAX_DESCRIBED_VIDEOS = 2000
_FRAME_COUNT = 3
_WORD_COUNT = 6


def collect_examples(
    corpus: Corpus, space: EmbeddingSpace, runs: Sequence[TrainingRun], first_train_mask: Mask
) -> dict[str, list[Any]]:
    """Return JSON lists, in which a frame is a pair of a video's id and seconds.

    curves       each run's `semnet.history.Epoch`s
    searches     text, its video, that video's rank, gallery size, frames of the top hits
    descriptors  number, fraction of all weight, frames, words
    """
    result = runs[0].read_result()
    rows = np.flatnonzero(~first_train_mask & corpus.has_text)
    searches = []
    for row in np.random.default_rng(0).permutation(rows)[:_SEARCH_COUNT]:  # at random, so that misses show
        ranked = rows[np.argsort(-result.videos[rows] @ result.texts[row], kind="stable")].tolist()
        top = [corpus.ids[hit] for hit in ranked[:_HIT_COUNT]]
        hits = list(zip(top, corpus.features.read_middle_timestamps(top), strict=True))
        searches.append((corpus.texts[row], corpus.ids[row], ranked.index(row) + 1, len(rows), hits))

    descriptors = []
    if space.network.architecture.has_descriptors:
        rows = np.sort(np.random.default_rng(0).permutation(len(corpus.ids))[:_MAX_DESCRIBED_VIDEOS])
        ids, texts = ([values[row] for row in rows.tolist()] for values in (corpus.ids, corpus.texts))
        frames = corpus.features.read_frames(ids)
        videos = Sequences.from_offsets(frames.vectors, frames.offsets)
        summaries = describe_descriptors(space.network, videos, texts, _FRAME_COUNT, _WORD_COUNT)
        for number, summary in enumerate(summaries, 1):
            top_frames = [(ids[video], float(frames.seconds[frame])) for video, frame in summary.frames]
            descriptors.append((number, summary.weight_fraction, top_frames, summary.words))
    descriptors.sort(key=lambda descriptor: -descriptor[1])
    curves = [run.read_result().history for run in runs]
    return {"curves": curves, "searches": searches, "descriptors": descriptors}
