"""Transform skewed or bounded scores, and detect outliers."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

_MIN_TAIL_RATIO = 2.0  # of the longer tail's distance from the median to the shorter tail's, for skewness
_FENCE = 3.0  # times the range of the central values
_MAX_OUTLIER_FRACTION = 0.05  # more than this are treated as valid data
_MAX_KNOTS = 200
_MIN_SKEW_ROWS = 6


@dataclass(frozen=True)
class ScoreScale:
    """The scale that models are fitted on: the identity or, for skewed scores, their normal ranks."""

    low: float = -np.inf  # of the training scores
    high: float = np.inf
    knots: np.ndarray | None = None  # (2, knots): ascending scores, and their transformed values

    @classmethod
    def fit(cls, scores: np.ndarray, *, ranked: bool | None = None) -> Self:
        low, high = float(scores.min()), float(scores.max())
        if not (is_skewed(scores) if ranked is None else ranked):
            return cls(low, high)
        values, counts = np.unique(scores, return_counts=True)
        quantiles = (counts.cumsum() - counts / 2) / len(scores)
        normal = NormalDist()
        max_z = -normal.inv_cdf(0.5 / len(scores))
        levels = [normal.cdf(z) for z in np.linspace(-max_z, max_z, _MAX_KNOTS)]
        last = len(values) - 1
        indices = np.unique([0, *np.searchsorted(quantiles, levels).clip(max=last), last])
        return cls(low, high, np.array([values[indices], [normal.inv_cdf(q) for q in quantiles[indices]]]))

    def transform(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.knots is None else np.interp(scores, *self.knots)

    def inverse_transform(self, fitted: np.ndarray) -> np.ndarray:
        """Return `fitted` in the score's units, clipped to the training range. NaN is unchanged."""
        if self.knots is None:
            return np.clip(fitted, self.low, self.high)
        return np.interp(fitted, self.knots[1], self.knots[0])


def is_skewed(scores: np.ndarray) -> bool:
    """Compare the tails of `scores` by quantiles, which are robust to a few outliers."""
    if len(scores) < _MIN_SKEW_ROWS:
        return False
    low, median, high = np.quantile(scores, [0.05, 0.5, 0.95], method="nearest")
    shorter, longer = sorted([median - low, high - median])
    return bool(longer > _MIN_TAIL_RATIO * shorter)


def find_outliers(scores: np.ndarray) -> np.ndarray:
    """Return a mask of the `scores` far from all others, such as 81 among fractions; False for NaN.

    Long tails are tested on a log scale, so that a very large view count is not an outlier.
    """
    finite = scores[np.isfinite(scores)]
    distinct = np.unique(finite)
    tail = int(np.ceil(_MAX_OUTLIER_FRACTION * len(distinct)))
    if len(distinct) < 2 * tail + 2:
        return np.zeros(len(scores), bool)
    central = distinct[tail:-tail]
    mask = _is_outside_fence(scores, central[0], central[-1])
    if is_skewed(finite[(finite >= central[0]) & (finite <= central[-1])]) or is_skewed(central):
        # Measured from the short tail's end. Unlike log, asinh is defined at zero and below.
        median = np.median(central)
        start = central[0] if median - central[0] < central[-1] - median else central[-1]
        logs = np.arcsinh((np.append(scores, central[[0, -1]]) - start) / abs(median - start))
        exceeds_unit_range = (scores > 1) & (0 <= central[0] <= central[-1] <= 1)
        mask &= _is_outside_fence(logs[:-2], *logs[-2:]) | exceeds_unit_range
    return mask if mask.sum() <= max(1, _MAX_OUTLIER_FRACTION * len(finite)) else np.zeros(len(scores), bool)


def _is_outside_fence(values: np.ndarray, low: float, high: float) -> np.ndarray:
    fence = _FENCE * (high - low)
    return (values < low - fence) | (values > high + fence)
