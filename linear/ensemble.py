"""A weighted mean of members' predictions, rescaled to the score's units."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from linear.weights import WEIGHT_RANGES, normalize_deviations, search_range, select_weights

_MIN_SLOPE = 0.01  # in standard deviations of y; preserves the members' ranking when there is no signal
_MAX_RETUNING_ROWS = 5000


@dataclass(frozen=True)
class Ensemble:
    """Member weights, and the predictions they were tuned on, for retuning when a member is missing."""

    deviations: np.ndarray  # (members, n), out of fold; NaN where a row lacks that member's input
    y: np.ndarray  # (n,)
    weights: np.ndarray  # (members,), summing to 1

    def retune_weights(self, available: np.ndarray) -> Self:
        """Return the ensemble with weights tuned for only the members in the mask `available`."""
        if not self.weights[~available].any():
            return self
        rows = np.flatnonzero(np.isfinite(self.deviations[available]).any(axis=0))
        rows = rows[:: 1 + len(rows) // _MAX_RETUNING_ROWS]
        weights = np.zeros_like(self.weights)
        if len(rows):
            deviations, y = self.deviations[available][:, rows], self.y[rows]
            ranges = [search_range(deviations, y, weight_range) for weight_range in WEIGHT_RANGES]
            weights[available] = select_weights(ranges, len(y))
        return replace(self, weights=weights)

    def predict(self, deviations: np.ndarray) -> np.ndarray:
        """Return scores from `deviations` (members, rows); NaN for a row where every member is NaN."""
        scores = np.full(deviations.shape[1], np.nan)
        for available, rows in group_by_availability(deviations):
            if available.any():
                scores[rows] = self.retune_weights(available).blend(deviations[:, rows])
        return scores

    def blend(self, deviations: np.ndarray) -> np.ndarray:
        """Combine `deviations` without retuning. The slope is the out-of-fold least-squares one."""
        scaled, norms = normalize_deviations(self.deviations)
        mean = self.weights @ scaled
        slope = np.mean((mean - mean.mean()) * self.y) / (mean.var() or 1)
        slope = max(slope, _MIN_SLOPE * self.y.std())
        scores = self.y.mean() + slope * (self.weights / norms @ np.nan_to_num(deviations) - mean.mean())
        return scores.clip(self.y.min(), self.y.max())

    def compute_rmse(self) -> float:
        """Return the out-of-fold root mean squared error."""
        return float(np.sqrt(np.mean((self.blend(self.deviations) - self.y) ** 2)))


def group_by_availability(deviations: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return a (member mask, row mask) pair for each distinct pattern of finite `deviations`."""
    patterns, pattern_indices = np.unique(np.isfinite(deviations.T), axis=0, return_inverse=True)
    return [(pattern, pattern_indices == index) for index, pattern in enumerate(patterns)]
