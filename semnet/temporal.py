"""Temporal convolutions of several widths, H' = pool(relu(W * H + b))."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semnet.config import Architecture
from semnet.normalization import FrameNorm
from semnet.sequences import Sequences


class TemporalStack(nn.ModuleList):
    """`architecture.layers` temporal layers, each followed by dropout."""

    def __init__(self, input_size: int, architecture: Architecture) -> None:
        size, widths, unpooled_steps = architecture.size, architecture.widths, architecture.unpooled_steps
        input_sizes = (size if depth else input_size for depth in range(architecture.layers))
        super().__init__(TemporalLayer(channels, size, widths, unpooled_steps) for channels in input_sizes)
        self.dropout_rate = architecture.dropout

    def forward(
        self, steps: Sequences, norm: FrameNorm | None = None, *, bfloat16: bool = False
    ) -> Sequences:
        """Apply the layers to `steps`. The first also applies the scale and shift of `norm`."""
        for depth, layer in enumerate(self):
            steps = layer(steps, None if depth else norm, bfloat16=bfloat16)
            steps = Sequences(F.dropout(steps.values, self.dropout_rate, self.training), steps.lengths)
        return steps


class TemporalLayer(nn.Module):
    """`size` filters, divided equally among `widths`, then a max-pool that halves the length of each video
    that has more than `unpooled_steps`."""

    def __init__(self, input_size: int, size: int, widths: tuple[int, ...], unpooled_steps: int = 1) -> None:
        super().__init__()
        self.widths, self.unpooled_steps = widths, unpooled_steps
        filter_count = size // len(widths)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(input_size, filter_count, width, padding="same", device="meta") for width in widths
        )
        self.register_state_dict_post_hook(_join_kernels)
        self.register_load_state_dict_pre_hook(_split_kernels)
        taps = [
            torch.randn(width * filter_count, input_size) / (width * input_size) ** 0.5 for width in widths
        ]
        self.load_state_dict({"weight": torch.cat(taps), "bias": torch.zeros(size)}, assign=True)

    def forward(
        self, steps: Sequences, norm: FrameNorm | None = None, *, bfloat16: bool = False
    ) -> Sequences:
        inputs = steps.to_padded().mT.contiguous()  # (videos, input_size, steps)
        mask = (torch.arange(inputs.shape[2]) < steps.lengths[:, None, None]).to(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=bfloat16):
            sums = [
                norm.apply_convolution(layer, inputs, mask) if norm else layer(inputs)
                for layer in self.convolutions
            ]
        # Activations are at least zero, so zero padding never changes a maximum.
        activations = F.relu(torch.cat(sums, dim=1)) * mask
        return self._pool_steps(activations.float() if bfloat16 else activations, steps.lengths)

    def _pool_steps(self, activations: Tensor, lengths: Tensor) -> Sequences:
        is_short = lengths <= self.unpooled_steps
        if is_short.all():
            return Sequences.from_padded(activations.mT, lengths)
        pooled = F.max_pool1d(activations, 2, ceil_mode=True)
        lengths = torch.where(is_short, lengths, (lengths + 1) // 2)
        if is_short.any():
            max_length = int(lengths.max())
            pooled = F.pad(pooled, (0, max_length - pooled.shape[2]))
            short_mask = is_short[:, None, None].to(pooled.device)
            pooled = torch.where(short_mask, activations[..., :max_length], pooled)
        return Sequences.from_padded(pooled.mT, lengths)


def _join_kernels(layer: TemporalLayer, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    """Convert `state` to the stored format: one `weight` with rows by (width, tap, filter), one `bias`."""
    names = [f"{prefix}convolutions.{index}" for index in range(len(layer.widths))]
    kernels = (state.pop(f"{name}.weight").permute(2, 0, 1).flatten(0, 1) for name in names)
    state[f"{prefix}weight"] = torch.cat(list(kernels))
    state[f"{prefix}bias"] = torch.cat([state.pop(f"{name}.bias") for name in names])


def _split_kernels(layer: TemporalLayer, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    biases = state.pop(f"{prefix}bias").chunk(len(layer.widths))
    kernels = state.pop(f"{prefix}weight").unflatten(0, (sum(layer.widths), -1)).split(layer.widths)
    for index, (kernel, bias) in enumerate(zip(kernels, biases, strict=True)):
        name = f"{prefix}convolutions.{index}"
        state[f"{name}.weight"] = kernel.permute(1, 2, 0).clone(memory_format=torch.contiguous_format)
        state[f"{name}.bias"] = bias.clone()
