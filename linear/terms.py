"""The effect of each caption term on a score."""

import numpy as np

from linear.design import Design
from linear.models import Candidate
from linear.problem import Problem, select_frequent_terms

SPLIT_COUNT = 100
_SAMPLED_FRACTION = 0.8  # of the groups, in each split


def compute_term_weights(
    problem: Problem, candidate: Candidate, alpha: float, groups: np.ndarray
) -> np.ndarray:
    """Return each term's weight in the score's units, averaged over fits on random subsets of `groups`.

    A single sparse model selects arbitrarily among correlated terms, whereas the mean does not. A term
    outside a subset's vocabulary has weight 0 in that fit.
    """
    rng = np.random.default_rng(problem.seed)
    usable = problem.weights > 0
    unique_groups = np.unique(groups[usable])
    sample_size = int(np.ceil(_SAMPLED_FRACTION * len(unique_groups)))
    counts = problem.feature.X
    total = np.zeros(counts.shape[1])
    for _ in range(SPLIT_COUNT):
        mask = usable & np.isin(groups, rng.permutation(unique_groups)[:sample_size])
        columns = select_frequent_terms(counts, mask, candidate.vocabulary_size)
        design = Design(counts[:, columns], problem.weights * mask)
        path = candidate.fit_path(design, problem.y, np.array([alpha]), rng)
        total[columns] += path.spread * path.coef[:, 0]
    return total / SPLIT_COUNT
