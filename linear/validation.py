"""Cross-validate one candidate's regularization path, and select alpha in each outer fold."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from linear.folds import OuterFold
from linear.models import Candidate
from linear.problem import Problem
from linear.ranks import compute_spearman

MAX_EXTENSIONS = 2
_ALPHAS_PER_EXTENSION = 2
_TIE_TOLERANCE = 1e-4  # the grid is extended only if an end's Spearman exceeds the others by this much


@dataclass(frozen=True)
class Validation:
    alphas: np.ndarray  # (alphas,), descending
    spearman: np.ndarray  # (outer folds, alphas), out of fold; NaN where it was not evaluated
    converged: np.ndarray  # (alphas,), in every fit
    best: np.ndarray  # (outer folds,), an index into `alphas`
    on_edge: np.ndarray  # (outer folds,): the best alpha is at an end even after the extensions
    deviations: np.ndarray  # (outer folds, n) at the best alpha, inner and held-out rows; NaN if no input

    def get_score(self, fold: int = -1) -> float:
        return float(self.spearman[fold, self.best[fold]])

    def get_alpha(self, fold: int = -1) -> float:
        return float(self.alphas[self.best[fold]])


def cross_validate(problem: Problem, candidate: Candidate, alphas: np.ndarray | None = None) -> Validation:
    """Validate exactly `alphas` or, by default, a grid that is extended while its best alpha is at an end."""
    folds = problem.folds
    usable = problem.weights > 0
    extensions = MAX_EXTENSIONS if alphas is None else 0
    if alphas is None:
        alphas = candidate.make_alphas(int(usable.sum()), problem.feature.X.shape[1])
    problem, candidate, factor = problem.share_nystrom_map(candidate)
    unconverged: set[float] = set()

    @cache  # outer folds share fits
    def predict_excluded(excluded_parts: frozenset[int], strengths: tuple[float, ...]) -> np.ndarray:
        fit = problem.fit(candidate, factor * np.array(strengths), excluded_parts)
        unconverged.update(np.compress(~fit.path.converged, strengths))
        rows = folds.get_mask(excluded_parts) & usable
        deviations = np.full((len(strengths), len(rows)), np.nan, np.float32)
        deviations[:, rows] = fit.predict_deviations(problem.feature.X[np.flatnonzero(rows)])
        return deviations

    def evaluate_alphas(fold: OuterFold, strengths: np.ndarray) -> dict[float, tuple[float, np.ndarray]]:
        deviations = np.full((len(strengths), len(usable)), np.nan, np.float32)
        for excluded_parts, parts in fold.list_fits().items():
            mask = folds.get_mask(parts)
            deviations[:, mask] = predict_excluded(excluded_parts, tuple(strengths))[:, mask]
        inner = folds.get_mask(fold.inner) & usable
        scores = compute_spearman(deviations[:, inner], problem.y[inner])
        return dict(zip(strengths, zip(scores, deviations, strict=True), strict=True))

    # Each outer fold extends its own grid, since another's inner folds include its held-out rows.
    curves, best_alphas, predictions = [], [], []
    for fold in folds.outer_folds:
        results = evaluate_alphas(fold, alphas)
        for _ in range(extensions):
            if len(new_alphas := _extend_alphas({alpha: score for alpha, (score, _) in results.items()})):
                results |= evaluate_alphas(fold, new_alphas)
        curves.append({alpha: score for alpha, (score, _) in results.items()})
        best_alphas.append(max(results, key=lambda alpha: (curves[-1][alpha], alpha)))
        predictions.append(results[best_alphas[-1]][1])

    all_alphas = sorted(set().union(*curves), reverse=True)
    return Validation(
        alphas=np.array(all_alphas),
        spearman=np.array([[curve.get(alpha, np.nan) for alpha in all_alphas] for curve in curves]),
        converged=np.array([alpha not in unconverged for alpha in all_alphas]),
        best=np.array([all_alphas.index(alpha) for alpha in best_alphas]),
        on_edge=np.array([len(_extend_alphas(curve)) > 0 for curve in curves]),
        deviations=np.array(predictions),
    )


def _extend_alphas(curve: dict[float, float]) -> np.ndarray:
    """Return descending alphas beyond the end of `curve` that scores best; empty if neither end does."""
    alphas = sorted(curve)
    for edge, factors in [
        (alphas[0], 2.0 ** -np.arange(1, _ALPHAS_PER_EXTENSION + 1)),
        (alphas[-1], 2.0 ** np.arange(_ALPHAS_PER_EXTENSION, 0, -1)),
    ]:
        if all(curve[edge] > curve[alpha] + _TIE_TOLERANCE for alpha in alphas if alpha != edge):
            return edge * factors
    return np.array([])
