"""Intervals, comparisons and the significance test. An error is a true value minus its prediction."""

import numpy as np

COVERAGE = 0.9
_MAX_QUANTILES = 500


def is_significant_improvement(gains: np.ndarray, standard_errors: float = 1) -> bool:
    """Return whether the mean of the per-row `gains` exceeds `standard_errors`, or more for few rows."""
    threshold = standard_errors + 10 / len(gains)
    return bool(gains.mean() > threshold * gains.std(ddof=1) / np.sqrt(len(gains)))


def compute_interval_offsets(errors: np.ndarray) -> tuple[float, float]:
    """Return what to add to a prediction for the ends of its interval. Fewer errors give a wider one."""
    tail = (1 - COVERAGE) / 2
    low, high = np.quantile(errors, [tail, 1 - tail], method="weibull")  # the conformal ranks
    return min(float(low), 0), max(float(high), 0)


def compute_win_probability(margins: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return how often a video predicted `margins` above another scores higher, given independent errors."""
    differences = _compute_differences(errors)
    below = np.searchsorted(differences, margins, "left") + np.searchsorted(differences, margins, "right")
    return np.where(np.isnan(margins), np.nan, below / (2 * len(differences)))


def compute_required_margin(errors: np.ndarray, probability: float) -> float:
    """Return the margin at which `compute_win_probability` reaches `probability`."""
    return float(np.quantile(_compute_differences(errors), probability))


def _compute_differences(errors: np.ndarray) -> np.ndarray:
    count = min(len(errors), _MAX_QUANTILES)
    quantiles = np.quantile(errors, (np.arange(count) + 0.5) / count)
    return np.sort(np.subtract.outer(quantiles, quantiles), axis=None)
