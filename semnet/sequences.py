"""Sequences of unequal length, such as each video's frames or each plot's sentences."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Sequences:
    """Sequences concatenated along the first axis of `values`, with no padding."""

    values: Tensor  # (sum of lengths, ...)
    lengths: Tensor  # (sequences,) int64, on the CPU so that shapes are known without waiting for a GPU

    @classmethod
    def from_arrays(cls, arrays: Iterable[Any]) -> Self:
        """Make one sequence from each of `arrays`, whose shapes may differ only along the first axis."""
        tensors = [torch.as_tensor(array) for array in arrays]
        return cls(torch.cat(tensors), torch.tensor([len(tensor) for tensor in tensors]))

    @classmethod
    def from_offsets(cls, values: np.ndarray, offsets: np.ndarray) -> Self:
        """Make sequence i from `values[offsets[i]:offsets[i + 1]]`, without copying."""
        return cls(torch.from_numpy(values), torch.from_numpy(np.diff(offsets)))

    @classmethod
    def from_padded(cls, padded: Tensor, lengths: Tensor) -> Self:
        """Make sequence i from `padded[i, :lengths[i]]`."""
        if (lengths == padded.shape[1]).all():
            return cls(padded.flatten(0, 1), lengths)
        return cls(padded[torch.arange(padded.shape[1]) < lengths[:, None]], lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    def to_padded(self) -> Tensor:
        """Return a zero-padded tensor shaped (sequences, maximum length, ...)."""
        mask = torch.arange(int(self.lengths.max())) < self.lengths[:, None]
        shape = (*mask.shape, *self.values.shape[1:])
        if mask.all():
            return self.values.reshape(shape)
        return self.values.new_zeros(shape).index_put_((mask,), self.values)

    def compute_means(self) -> Tensor:
        return torch.segment_reduce(self.values, "mean", lengths=self.lengths.to(self.values.device))

    def take(self, rows: Tensor) -> Self:
        """Return the sequences whose indices are in `rows`, in that order."""
        lengths = self.lengths[rows]
        indices, steps = enumerate_steps(lengths)
        return type(self)(self.values[self.starts[rows][indices] + steps], lengths)

    def iter_chunks(self, step_count: int) -> Iterator[Self]:
        """Yield consecutive groups of whole sequences, with about `step_count` steps in each group."""
        if not len(self):
            return
        _, counts = (self.starts // step_count).unique_consecutive(return_counts=True)
        start = 0
        for lengths in self.lengths.split(counts.tolist()):
            yield type(self)(self.values[start : (start := start + int(lengths.sum()))], lengths)

    def to(self, reference: Tensor) -> Self:
        """Move `values` to the device of `reference` and, if they are floats, cast them to its dtype."""
        dtype = reference.dtype if self.values.is_floating_point() else None
        return type(self)(self.values.to(reference.device, dtype), self.lengths)


def enumerate_steps(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sequence index and the position of every step, for sequences of `lengths`."""
    indices = torch.repeat_interleave(lengths)
    return indices, torch.arange(len(indices)) - (lengths.cumsum(0) - lengths)[indices]
