"""Per-epoch losses, and the selection of the best epoch."""

from collections.abc import Sequence
from typing import NamedTuple


class Epoch(NamedTuple):
    training_loss: float | None  # None for epoch 0, which is the model before any step
    validation_loss: float
    eligible: bool  # for selection as the best epoch


def find_best_epoch(history: Sequence[Epoch]) -> int:
    return min((epoch.validation_loss, index) for index, epoch in enumerate(history) if epoch.eligible)[1]


def find_min_loss_epoch(history: Sequence[Epoch]) -> int:
    """Return the index of the lowest validation loss, eligible or not. Early stopping counts from it."""
    return min((epoch.validation_loss, index) for index, epoch in enumerate(history))[1]
