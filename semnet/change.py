"""The input layer for labels and ratings, which encodes how each frame differs from the rest of its video."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semnet.sequences import Sequences

LAGS = (-64, -16, -8, -4, -2, -1, 1, 2, 4, 8, 16, 64)  # in steps; clamped to the video
_MIN_DISTANCE = 0.01  # in standardized units: the noise floor of a distance
# The model quickly memorizes a few hundred videos from their features, so those inputs have a low gain.
_DIFFERENCE_GAIN = 0.03
_APPEARANCE_GAIN = 0.01
FEATURE_DROPOUT = 0.7


class ChangeLayer(nn.Module):
    """step_t = W_d log |x_t - x_(t + lag)| + W_c (x_t - mean) + W_m mean

    The distances do not depend on a video's appearance, so they generalize to new videos.
    """

    def __init__(self, frame_size: int, size: int) -> None:
        super().__init__()
        self.from_distances = nn.Linear(len(LAGS), size)
        self.from_difference = nn.Linear(frame_size, size, bias=False)
        self.from_appearance = nn.Linear(frame_size, size, bias=False)

    def forward(self, frames: Sequences, means: Tensor) -> Sequences:
        video_indices = torch.repeat_interleave(frames.lengths)
        differences = frames.values - means[video_indices]
        distances = compute_lagged_distances(Sequences(differences, frames.lengths))
        # Dividing by the square root of the magnitude stops a scene cut from dominating slow motion.
        differences = (
            differences / (differences.square().mean(dim=1, keepdim=True) + _MIN_DISTANCE**2) ** 0.25
        )
        steps = self.from_distances((distances + _MIN_DISTANCE).log() + 1)
        steps = steps + self.from_difference(self._apply_dropout(differences)) * _DIFFERENCE_GAIN
        steps = steps + self.from_appearance(self._apply_dropout(means))[video_indices] * _APPEARANCE_GAIN
        return Sequences(steps, frames.lengths)

    def _apply_dropout(self, features: Tensor) -> Tensor:
        return F.dropout(features, FEATURE_DROPOUT, self.training)


def compute_lagged_distances(frames: Sequences) -> Tensor:
    """Return each frame's root mean square difference from the frame at each lag, shaped (frames, lags).

    A lag that points outside the video from its first or last frame uses that frame's only neighbor.
    """
    padded = frames.to_padded()
    steps = torch.arange(padded.shape[1])[None, :, None]
    last = (frames.lengths - 1)[:, None, None]
    lags = torch.tensor(LAGS)
    lagged = (steps + lags).clamp(min=0).minimum(last)
    lagged = torch.where(lagged == steps, (steps - lags.sign()).clamp(min=0).minimum(last), lagged)
    distances = torch.cdist(padded, padded).gather(2, lagged.to(padded.device)) / padded.shape[2] ** 0.5
    return Sequences.from_padded(distances, frames.lengths).values
