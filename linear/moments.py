"""Fit squared-loss models on more rows than fit in memory, from second moments that add up over chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from linear.design import Design
from linear.models import Candidate
from linear.path import CHUNK_ROWS, RegularizationPath, apply_kernel
from linear.ridge import NystromMap, fit_ridge_path
from linear.systems import ShiftedSystems

SQUARED_LOSS_MODELS = ("elastic-net", "ridge", "kernel-ridge")  # the other models need the rows themselves


@dataclass(frozen=True)
class Basis:
    """The features that a model is linear in. Subtracting `origin` keeps float32 sums accurate."""

    origin: np.ndarray
    nystrom: NystromMap | None = None

    @classmethod
    def from_path(cls, path: RegularizationPath, sample: np.ndarray) -> Self:
        """Return the basis of the fitted `path`, centered on the rows of `sample`."""
        centers = path.centres
        nystrom = None if centers is None else NystromMap.from_centers(centers.astype(np.float32), path.gamma)
        return cls((nystrom.transform(sample) if nystrom else sample).mean(axis=0), nystrom)

    def transform(self, X: np.ndarray) -> np.ndarray:
        return (self.nystrom.transform(X) if self.nystrom else X) - self.origin


def compute_moments(basis: Basis, X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum of w z z' over the rows, where z = (basis(x), y, 1) and `Y` is (rows, outputs)."""
    moments = np.zeros((len(basis.origin) + Y.shape[1] + 1,) * 2, np.float32)
    used_rows = np.flatnonzero(weights)
    for start in range(0, len(used_rows), CHUNK_ROWS):
        rows = used_rows[start : start + CHUNK_ROWS]
        z = np.hstack([basis.transform(X[rows]), Y[rows], np.ones((len(rows), 1))], dtype=np.float32)
        z *= np.sqrt(weights[rows, None], dtype=np.float32)
        moments += z.T @ z
    return moments


def fit_from_moments(
    candidate: Candidate, alpha: float, basis: Basis, moments: np.ndarray
) -> RegularizationPath:
    """Fit one output on a few synthetic rows that have the mean and covariance in `moments`."""
    mean = moments[-1, :-1] / moments[-1, -1]
    variances, directions = np.linalg.eigh(moments[:-1, :-1] / moments[-1, -1] - np.outer(mean, mean))
    root = (directions * np.sqrt(variances.clip(0) * len(mean))).T
    rows = np.concatenate([root, -root])
    design = Design(np.ascontiguousarray(rows[:, :-1], np.float32), np.ones(len(rows)))
    y = rows[:, -1] + mean[-1]
    origin = basis.origin + mean[:-1]
    if basis.nystrom is None:
        return candidate.fit_path(design, y, np.array([alpha]), np.random.default_rng(0)).shift_origin(origin)
    path = fit_ridge_path(design, y, np.array([alpha / design.scale**2]))
    return basis.nystrom.to_kernel_path(path.shift_origin(origin))


def fit_kernel_ridge_cv(
    nystrom: NystromMap,
    fold_moments: np.ndarray,
    X: np.ndarray,
    Y: np.ndarray,
    folds: np.ndarray,
    penalties: Sequence[float],
) -> tuple[np.ndarray, np.ndarray]:
    """Fit centered outputs from each fold's moments, with the penalty that validates best on a sample.

    `X`, `Y` and `folds` are the sample. A penalty applies to the summed loss. Returns the kernel
    coefficients (centers, outputs) and the sample's out-of-fold predictions (rows, outputs).
    """
    size = len(nystrom.centers)

    def solve_ridge(penalties: Sequence[float], excluded_fold: int = -1) -> np.ndarray:
        is_included = np.arange(len(fold_moments)) != excluded_fold
        moments = fold_moments.sum(axis=0, where=is_included[:, None, None])
        systems = ShiftedSystems(moments[:size, :size], np.array(penalties))
        return np.hstack(list(map(nystrom.to_kernel_coef, systems.solve_outputs(moments[:size, size:-1]))))

    predictions = np.empty((len(Y), len(penalties), Y.shape[1]), np.float32)
    for fold in np.unique(folds):
        scores = apply_kernel(X[folds == fold], nystrom.centers, nystrom.gamma, solve_ridge(penalties, fold))
        predictions[folds == fold] = scores.reshape(len(scores), len(penalties), -1)
    best = int(np.argmin([np.square(P - Y).sum(dtype=np.float64) for P in predictions.swapaxes(0, 1)]))
    return solve_ridge([penalties[best]]), predictions[:, best]
