"""Grid search for the weights of a weighted mean, in steps of 0.05, by Spearman.

The grid is partitioned by the best member's weight, so that the ranges can be searched in parallel.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, permutations
from math import comb

import numpy as np

from linear.ranks import compute_spearman
from linear.uncertainty import is_significant_improvement

MAX_MEMBERS = 6
STEPS = 20
WEIGHT_RANGES = (range(4), range(4, 8), range(8, 12), range(12, STEPS + 1))  # the best member's steps
PENALTY_ROWS = 20  # the strength of the ridge penalty on the weights, in equivalent rows
_MAX_GRID_POINTS = 2000  # a larger grid is searched coarsely, then finely around its best point
_BATCH_VALUES = 2**21
_STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class ScoredWeights:
    """The distinct grid points that were evaluated."""

    weights: np.ndarray  # (points, members)
    spearman: np.ndarray  # (points,)


def normalize_deviations(deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `deviations` (members, n) with unit RMS and NaN replaced by 0, and each member's RMS."""
    filled = np.nan_to_num(deviations).astype(np.float64)
    norms = np.sqrt((filled**2).sum(axis=1) / np.isfinite(deviations).sum(axis=1).clip(1))
    norms = np.where(norms > 0, norms, np.inf)  # an all-zero member contributes nothing
    return filled / norms[:, None], norms


def select_members(deviations: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the indices of up to `MAX_MEMBERS` members that correlate positively with `y`, best first."""
    correlations = compute_spearman(normalize_deviations(deviations)[0], y)
    return np.argsort(-correlations, kind="stable")[: np.clip((correlations > 0).sum(), 1, MAX_MEMBERS)]


def search_range(deviations: np.ndarray, y: np.ndarray, weight_range: range) -> ScoredWeights:
    """Evaluate the points in `weight_range` on the out-of-fold `deviations` (members, n)."""
    scaled, _ = normalize_deviations(deviations)
    members = select_members(deviations, y)
    scores: dict[tuple[int, ...], float] = {}

    def evaluate_points(points: Iterable[tuple[int, ...]]) -> bool:
        new_points = [p for p in points if p[0] in weight_range and min(p) >= 0 and p not in scores]
        batch_size = max(_BATCH_VALUES // len(y), 1)
        for start in range(0, len(new_points), batch_size):
            chunk = new_points[start : start + batch_size]
            scores.update(zip(chunk, compute_spearman(np.array(chunk) @ scaled[members], y), strict=True))
        return bool(new_points)

    has_new_points = evaluate_points(_make_coarse_grid(len(members)))
    while has_new_points:
        has_new_points = evaluate_points(_list_neighbors(max(scores, key=scores.__getitem__)))
    weights = np.zeros((len(scores), len(deviations)))
    weights[:, members] = np.reshape(list(scores), (-1, len(members))) / STEPS
    return ScoredWeights(weights, np.array(list(scores.values())))


def select_weights(ranges: Iterable[ScoredWeights], row_count: int) -> np.ndarray:
    """Return the best point in `ranges`. Uneven weights overfit at a small `row_count`, so are penalized."""
    points = [point for scored in ranges for point in zip(scored.spearman, scored.weights, strict=True)]
    unexplained = 1 - max(score for score, _ in points) ** 2
    penalty = PENALTY_ROWS * unexplained / row_count
    return max(points, key=lambda point: point[0] - penalty * point[1] @ point[1])[1]


def _make_coarse_grid(count: int) -> Iterable[tuple[int, ...]]:
    stride = next(s for s in (1, 2, 4) if comb(STEPS // s + count - 1, count - 1) <= _MAX_GRID_POINTS)
    slot_count = STEPS // stride + count - 1
    for bars in combinations(range(slot_count), count - 1):  # stars and bars
        yield tuple(stride * (b - a - 1) for a, b in zip((-1, *bars), (*bars, slot_count), strict=True))


def _list_neighbors(point: tuple[int, ...]) -> Iterable[tuple[int, ...]]:
    """Yield `point` with one step moved between each ordered pair of members."""
    for source, target in permutations(range(len(point)), 2):
        yield tuple(steps - (i == source) + (i == target) for i, steps in enumerate(point))


def has_significant_partial_correlation(member: np.ndarray, others: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the predictions `member` (n,) correlate with `y`, given `others` (members, n).

    `member` was chosen as the best of a grid, so the threshold is higher than a single test's.
    """
    covariates = np.column_stack([np.ones(len(y)), *np.nan_to_num(others)])
    pair = np.column_stack([np.nan_to_num(member), y])
    residuals = pair - covariates @ np.linalg.lstsq(covariates, pair)[0]
    return is_significant_improvement(residuals.prod(axis=1), _STANDARD_ERRORS)
