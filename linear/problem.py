"""The problem of predicting one score from one feature."""

from dataclasses import dataclass, replace

import numpy as np

from linear.design import CenteredFeature, Design
from linear.folds import Folds
from linear.matrix import Matrix
from linear.models import Candidate
from linear.path import RegularizationPath
from linear.ridge import MAX_CENTERS, NystromMap


@dataclass(frozen=True)
class FittedCandidate:
    path: RegularizationPath
    columns: np.ndarray | None  # the vocabulary, for a bag of words
    mean: float  # of the training scores

    def predict_deviations(self, X: Matrix) -> np.ndarray:
        """Return the predictions for `X` minus `mean`, of shape (alphas, rows).

        A fold's mean is anticorrelated with its held-out scores, so it would bias a metric pooled over folds.
        """
        return self.path.predict(X if self.columns is None else X[:, self.columns]).T - self.mean


@dataclass(frozen=True)
class Problem:
    feature: CenteredFeature
    y: np.ndarray  # (n,)
    weights: np.ndarray  # (n,), 0 where a row lacks the score or the feature
    folds: Folds
    seed: int = 0

    def fit(
        self, candidate: Candidate, alphas: np.ndarray, excluded_parts: frozenset[int] = frozenset()
    ) -> FittedCandidate:
        """Fit `alphas`. No row of `excluded_parts` affects the vocabulary, centering, scale or labels."""
        weights = self.weights * ~self.folds.get_mask(excluded_parts)
        X = self.feature.X
        columns = None
        if candidate.vocabulary_size:
            columns = select_frequent_terms(X, weights > 0, candidate.vocabulary_size)
            X = X[:, columns]
        moments = [moment for part, moment in enumerate(self.feature.moments) if part not in excluded_parts]
        design = Design(X, weights, moments)
        rng = np.random.default_rng([self.seed, len(excluded_parts), *sorted(excluded_parts)])
        path = candidate.fit_path(design, self.y, alphas, rng)
        return FittedCandidate(path, columns, design.standardize_target(self.y)[1])

    def share_nystrom_map(self, candidate: Candidate) -> tuple[Problem, Candidate, float]:
        """Return a faster, equivalent problem and candidate, and the factor to multiply alphas by.

        A Nyström map reads no score, so inner folds can share one. It is built without the held-out rows.
        """
        weights = self.weights * ~self.folds.held_out_mask  # all zero in nested cross-validation
        if candidate.model != "kernel-ridge" or np.count_nonzero(weights) <= MAX_CENTERS:
            return self, candidate, 1
        nystrom = NystromMap.from_design(Design(self.feature.X, weights), candidate.shape)
        mapped = CenteredFeature.from_matrix(nystrom.transform(self.feature.X), weights, in_place=True)
        problem = replace(self, feature=mapped.with_moments(self.weights, self.folds.parts))
        return problem, replace(candidate, model="ridge"), Design(mapped.X, weights).scale ** -2


def select_frequent_terms(counts: Matrix, row_mask: np.ndarray, size: int) -> np.ndarray:
    """Return the sorted column indices of the `size` most frequent terms in the rows of `row_mask`."""
    totals = row_mask.astype(counts.dtype) @ counts
    size = max(min(int(np.count_nonzero(totals)), size), 1)
    return np.sort(np.argsort(-totals, kind="stable")[:size])
