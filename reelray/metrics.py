"""Held-out metrics, with confidence intervals from a bootstrap over groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linear import ranks

type Statistic = Callable[[NDArray[np.intp]], float]  # takes row indices, which may repeat

_MAX_SAMPLED_ROWS = 10**7  # over all draws


@dataclass(frozen=True)
class MetricResult:
    """One metric of one target. An undefined value, such as the correlation of a constant, is None."""

    target: str
    metric: str
    value: float | None
    low: float | None  # 95% interval
    high: float | None
    rows: int
    baseline: float | None = None
    baseline_name: str = ""
    previous: float | None = field(default=None, compare=False)  # of the model that this one replaced
    lead_low: float | None = None  # the 95% interval of value minus baseline, on the same draws
    lead_high: float | None = None

    @property
    def lower_is_better(self) -> bool:
        return self.metric == "MAE" or self.metric.endswith("median rank")


class Baseline(NamedTuple):
    statistic: Statistic
    name: str


def bootstrap_statistics(statistics: Sequence[Statistic], groups: NDArray[Any]) -> NDArray[np.float64]:
    """Return `statistics` on resamples of whole `groups`, of shape (statistics, draws)."""
    _, group_indices = np.unique(groups, return_inverse=True)
    group_count = group_indices.max() + 1
    rng = np.random.default_rng(0)
    values = []
    for _ in range(np.clip(_MAX_SAMPLED_ROWS // len(group_indices), 100, 500)):
        multiplicities = np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)
        rows = np.repeat(np.arange(len(group_indices)), multiplicities[group_indices])
        values.append([statistic(rows) for statistic in statistics])
    return np.transpose(values)


def measure_statistic(
    target: str, metric: str, statistic: Statistic, groups: NDArray[Any], baseline: Baseline | None = None
) -> MetricResult:
    """Evaluate `statistic` on all rows, with intervals for it and for its difference from `baseline`."""
    baseline = baseline or Baseline(lambda rows: np.nan, "")
    all_rows = np.arange(len(groups))
    draws, baseline_draws = bootstrap_statistics([statistic, baseline.statistic], groups)
    lead_low, lead_high = _compute_interval(draws - baseline_draws)
    return MetricResult(
        target,
        metric,
        _to_optional(statistic(all_rows)),
        *_compute_interval(draws),
        len(groups),
        _to_optional(baseline.statistic(all_rows)),
        baseline.name,
        lead_low=lead_low,
        lead_high=lead_high,
    )


def _compute_interval(draws: NDArray[np.float64]) -> tuple[float | None, float | None]:
    if not len(draws := draws[np.isfinite(draws)]):
        return None, None
    return float(np.percentile(draws, 2.5)), float(np.percentile(draws, 97.5))


def _to_optional(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


def compute_spearman(truth: NDArray[Any], predicted: NDArray[Any]) -> float:
    """Return the rank correlation, or NaN if `truth` or `predicted` is constant."""
    return float(ranks.compute_spearman(predicted, truth)) if np.ptp(truth) and np.ptp(predicted) else np.nan
