"""Training examples, and one worker's shard of them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from semnet.anchor import pool_in_chunks
from semnet.config import Architecture
from semnet.distributed import WorkerGroup
from semnet.segments import sample_segments
from semnet.sequences import Sequences


class Examples(Protocol):
    """Videos and their texts by row index. Only the requested rows need to be in memory."""

    def read_frames(self, rows: np.ndarray) -> Sequences:
        """Return the frame features of `rows`, with values shaped (frames, size)."""

    def read_augmentations(self, rows: np.ndarray) -> Sequences:
        """Return values shaped (frames, augmentations, size): each frame, then its crops and flips."""

    def read_texts(self, rows: np.ndarray) -> Sequences:
        """Return sentence vectors for the `semnet` variant, and `tokenize_texts` rows for the others."""


@dataclass(frozen=True)
class ArrayExamples:
    """In-memory examples, without augmentation.

    Args:
        all_frames: One sequence per video, with values shaped (frames, frame_size).
        all_texts: One sequence per video: sentence vectors for the `semnet` variant, and `tokenize_texts`
            rows for the others. None if there are no texts.
    """

    all_frames: Sequences
    all_texts: Sequences | None = None

    def read_frames(self, rows: np.ndarray) -> Sequences:
        return self.all_frames.take(torch.tensor(rows))

    def read_augmentations(self, rows: np.ndarray) -> Sequences:
        frames = self.read_frames(rows)
        return Sequences(frames.values[:, None], frames.lengths)

    def read_texts(self, rows: np.ndarray) -> Sequences:
        return make_empty_texts(rows) if self.all_texts is None else self.all_texts.take(torch.tensor(rows))


def make_empty_texts(rows: np.ndarray) -> Sequences:
    return Sequences(torch.zeros(0, 0), torch.zeros(len(rows), dtype=torch.int64))


@dataclass(frozen=True)
class Batch:
    rows: np.ndarray  # of the global batch
    segments: Sequences  # of this worker's part of it
    texts: Sequences


class TrainingShard:
    """One worker's training rows.

    The rows are shuffled once into a table with a row for each step. Each worker owns a fixed slice of
    its columns, so it needs only their features, and batches do not depend on the number of workers.
    """

    def __init__(
        self, examples: Examples, rows: np.ndarray, batch_size: int, seed: int, group: WorkerGroup
    ) -> None:
        self.steps_per_epoch, batch_size = compute_batch_shape(len(rows), batch_size)
        if batch_size < group.size:
            raise ValueError(f"A batch of {batch_size} videos cannot be divided among {group.size} workers")
        self._seed, self._group = seed, group
        shuffled = np.random.default_rng(seed).permutation(rows)
        padding = self.steps_per_epoch * batch_size - len(rows)  # an incomplete column repeats its first row
        self._table = np.append(shuffled, shuffled[batch_size - padding : batch_size]).reshape(-1, batch_size)
        self._local_rows = np.unique(self._table[:, group.local_slice])
        self.videos = examples.read_augmentations(self._local_rows)
        self.texts = examples.read_texts(self._local_rows)

    def pool_examples(self) -> tuple[Tensor, Tensor]:
        """Return the pooled vectors of this worker's videos, and those of its texts."""
        frames = Sequences(self.videos.values[:, 0], self.videos.lengths)
        return pool_in_chunks(frames), pool_in_chunks(self.texts)

    def sample_batch(self, step: int, architecture: Architecture) -> Batch:
        """Return the batch of `step`, which counts from the start of training."""
        epoch, epoch_step = divmod(step, self.steps_per_epoch)
        rows = np.random.default_rng([self._seed, 0, epoch]).permuted(self._table, axis=0)[epoch_step]
        uniforms = np.random.default_rng([self._seed, 1, step]).random((len(rows), architecture.max_segments))
        local = self._group.local_slice
        indices: Tensor = torch.from_numpy(np.searchsorted(self._local_rows, rows[local]))
        segments = sample_segments(self.videos, indices, torch.from_numpy(uniforms[local]), architecture)
        return Batch(rows, segments, self.texts.take(indices))


def compute_batch_shape(row_count: int, max_batch_size: int) -> tuple[int, int]:
    """Return (steps per epoch, batch size) for equal batches that cover `row_count` rows."""
    step_count = -(-row_count // max_batch_size)
    return step_count, -(-row_count // step_count)
