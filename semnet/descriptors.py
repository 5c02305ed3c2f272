"""The semantic descriptor learner: r_t = softmax(W_D [h_t; r_(t-1)]) and s_t = D^T r_t (equation 2)."""

import torch
from torch import Tensor, nn

from semnet.sequences import Sequences

# The initial recurrent weight of a descriptor on itself, so that s_T depends on the start of the video.
_PERSISTENCE = 3.0


class DescriptorLearner(nn.Module):
    def __init__(self, size: int, count: int) -> None:
        super().__init__()
        self.descriptors = nn.Parameter(torch.randn(count, size))  # D
        input_weight = torch.randn(count, size) * 2 / size**0.5
        self.weight = nn.Parameter(torch.cat([input_weight, _PERSISTENCE * torch.eye(count)], dim=1))  # W_D

    def forward(self, steps: Sequences) -> tuple[Tensor, Sequences]:
        """Return each video's final summary s_T, shaped (videos, size), and its weights r_t at every step."""
        count, size = self.descriptors.shape
        input_weight, recurrent_weight = self.weight.split([size, count], dim=1)
        input_logits = Sequences(steps.values @ input_weight.T, steps.lengths).to_padded()
        weights = [input_logits.new_zeros(len(steps), count)]
        for step in input_logits.unbind(1):
            weights.append(torch.addmm(step, weights[-1], recurrent_weight.T).softmax(1))
        history = Sequences.from_padded(torch.stack(weights[1:], dim=1), steps.lengths)
        return history.values[history.starts + history.lengths - 1] @ self.descriptors, history
