"""The memory module's read side. `semnet.slots` decides where writes go."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MemoryRead(NamedTuple):
    vector: Tensor  # v, the last read: (videos, size)
    context: Tensor  # C after the last read, which training writes back: (videos, size)
    slots: Tensor  # j of each read: (videos, reads)


class Memory(nn.Module):
    """A controller that reads one slot at a time, starting from C = 0.

        theta(i) = W_h tanh(W_s s + W_c C + W_m M(i))
        v = M(argmax softmax(theta))
        C = tanh(W_c C + W_v v + W_s s)

    Slots hold contexts, and M = W_gamma C is applied on reading, where a gradient can reach it.
    Reading never changes the memory.
    """

    contexts: Tensor

    def __init__(self, size: int, slot_count: int, read_count: int, attention_size: int) -> None:
        super().__init__()
        self.read_count = read_count
        self.register_buffer("contexts", torch.randn(slot_count, size).tanh())
        # W_gamma has a small initial gain, because an untrained read head only adds noise to the summary.
        self.project = _build_linear(size, size, gain=0.2)
        # Large gains keep the tanh nonlinear. In its linear range, every video selects the same slot.
        self.attend_summary = _build_linear(size, attention_size, gain=4)
        self.attend_context = _build_linear(size, attention_size, gain=2)
        self.attend_slot = _build_linear(size, attention_size, gain=10)
        self.score = _build_linear(attention_size, 1)  # W_h
        self.update_context = _build_linear(size, size, gain=0.5)
        self.update_read = _build_linear(size, size, gain=0.5)
        self.update_summary = _build_linear(size, size, gain=2)

    def forward(self, summary: Tensor) -> MemoryRead:
        memory = self.project(self.contexts)
        keys, query = self.attend_slot(memory), self.attend_summary(summary)
        summary_input = self.update_summary(summary)
        context, slot_indices = torch.zeros_like(summary), []
        for _ in range(self.read_count):
            theta = self.score(((query + self.attend_context(context))[:, None] + keys).tanh_())[:, :, 0]
            slot_indices.append(theta.argmax(1))
            vector = F.embedding(slot_indices[-1], memory)
            if self.training:  # straight through: adds zero, but carries a soft read's gradient to the head
                head = theta.softmax(1)
                vector = vector + (head - head.detach()) @ memory.detach()
            context = torch.tanh(self.update_context(context) + self.update_read(vector) + summary_input)
        return MemoryRead(vector, context, torch.stack(slot_indices, dim=1))


def _build_linear(input_size: int, output_size: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(input_size, output_size, bias=False)
    nn.init.normal_(layer.weight, std=gain / input_size**0.5)
    return layer
