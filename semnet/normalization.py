"""Batch normalization of frame features, with statistics from every worker's frames."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semnet.distributed import SINGLE_WORKER, WorkerGroup
from semnet.sequences import Sequences

_CHUNK_FRAMES = 256  # standardized and cast while they are in the CPU's cache


class FrameNorm(nn.Module):
    """Standardizes frames. The next layer applies `scale` and `shift`, through `apply_convolution`.

    The features are constants, so with the learned part moved into the next layer's weights no gradient
    flows back to the frames: that saves a third of training's computation, and a second all-reduce.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(size))
        self.shift = nn.Parameter(torch.zeros(size))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("batches", torch.zeros(()))

    def forward(
        self, segments: Sequences, group: WorkerGroup = SINGLE_WORKER, *, bfloat16: bool = False
    ) -> Sequences:
        """Standardize `segments`, with the batch's statistics over `group` while training."""
        frames = segments.values
        mean, variance = self.mean, self.variance
        if self.training:
            mean, variance = _compute_statistics(frames.detach(), group)
            # Fixed features do not drift, so the running statistics are a cumulative average.
            self.batches += 1
            self.mean += (mean - self.mean) / self.batches
            self.variance += (variance - self.variance) / self.batches
        if not bfloat16 or frames.is_cuda:
            return Sequences(F.batch_norm(frames, mean, variance), segments.lengths)
        outputs = torch.empty_like(frames, dtype=torch.bfloat16)
        for chunk, output in zip(frames.split(_CHUNK_FRAMES), outputs.split(_CHUNK_FRAMES), strict=True):
            output.copy_(F.batch_norm(chunk, mean, variance))
        return Sequences(outputs, segments.lengths)

    def apply_affine(self, standardized: Tensor) -> Tensor:
        return standardized * self.scale + self.shift

    def apply_convolution(self, layer: Any, standardized: Tensor, mask: Tensor) -> Tensor:
        """Return `layer(apply_affine(standardized) * mask)` for an `nn.Conv1d`, by changing its weights.

        `standardized` is (videos, size, steps), and zero where `mask`, of shape (videos, 1, steps), is.
        """
        scaled = F.conv1d(standardized, layer.weight * self.scale[:, None], layer.bias, padding="same")
        return scaled + F.conv1d(mask, (self.shift @ layer.weight)[:, None], padding="same")


def _compute_statistics(frames: Tensor, group: WorkerGroup) -> tuple[Tensor, Tensor]:
    mean = frames.mean(dim=0)
    chunks = [frames] if frames.is_cuda else frames.split(_CHUNK_FRAMES)
    variance = torch.stack([(chunk - mean).square_().sum(dim=0) for chunk in chunks]).sum(dim=0) / len(frames)
    mean, variance = mean.double(), variance.double()
    sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * len(frames)
    count, total, square_total = group.all_reduce(sums)
    mean = total / count
    return mean.to(frames.dtype), (square_total / count - mean**2).clamp(min=0).to(frames.dtype)
