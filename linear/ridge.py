"""Ridge regression, plain or with a radial basis kernel:

minimize  1/2 mean_i (y_i - f(z_i))^2 + alpha / 2 |f|^2
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from linear.design import CenteredFeature, Design
from linear.matrix import Matrix, to_dense
from linear.path import RegularizationPath, compute_rbf_kernel
from linear.systems import ShiftedSystems, make_ridge_solver

MAX_CENTERS = 2048
_JITTER = 1e-4  # keeps the centers' kernel positive definite in float32, even with duplicates


def fit_ridge_path(design: Design, y: np.ndarray, alphas: np.ndarray) -> RegularizationPath:
    target, mean, deviation = design.standardize_target(y)
    systems = make_ridge_solver(design, alphas)
    return design.make_path(systems.solve(target), systems.solvable, mean, deviation)


def fit_kernel_ridge_path(
    design: Design, y: np.ndarray, alphas: np.ndarray, gamma: float, max_centers: int = MAX_CENTERS
) -> RegularizationPath:
    """Fit `alphas` with the kernel exp(-gamma d^2), where d^2 averages 1 over pairs of training rows.

    With more than `max_centers` rows, use a Nyström map on that many of them.
    """
    if len(design.rows) > max_centers:
        return _fit_nystrom_path(design, y, alphas, NystromMap.from_design(design, gamma, max_centers))
    gamma = _scale_gamma(design, gamma)
    target, mean, deviation = design.standardize_target(y)
    centers = to_dense(design.X[design.rows])
    roots = np.sqrt(design.weights[design.rows])
    kernel = compute_rbf_kernel(centers, centers, gamma) * roots * roots[:, None]
    systems = ShiftedSystems(kernel, alphas)
    coef = (roots * systems.solve(roots * target[design.rows])).T
    intercept = np.zeros_like(coef[0])
    return RegularizationPath(
        coef, intercept, systems.solvable, mean, deviation, centres=centers, gamma=gamma
    )


@dataclass(frozen=True)
class NystromMap:
    """Features whose dot products approximate the kernel, so that ridge on them is kernel ridge."""

    centers: np.ndarray  # (centers, p)
    gamma: float
    root: np.ndarray  # the lower Cholesky factor of the centers' kernel

    @classmethod
    def from_centers(cls, centers: np.ndarray, gamma: float) -> Self:
        kernel = compute_rbf_kernel(centers, centers, gamma)
        kernel[np.diag_indices(len(centers))] += _JITTER
        return cls(centers, gamma, linalg.cholesky(kernel, lower=True, check_finite=False))

    @classmethod
    def from_design(cls, design: Design, gamma: float, count: int = MAX_CENTERS) -> Self:
        rows = np.sort(np.random.default_rng(0).choice(design.rows, count, replace=False))
        return cls.from_centers(to_dense(design.X[rows]), _scale_gamma(design, gamma))

    def transform(self, X: Matrix) -> np.ndarray:
        """Return the features of `X`, of shape (rows, centers)."""
        kernel = compute_rbf_kernel(X, self.centers, self.gamma).T
        return linalg.solve_triangular(self.root, kernel, lower=True, overwrite_b=True, check_finite=False).T

    def to_kernel_coef(self, coef: np.ndarray) -> np.ndarray:
        """Convert `coef` on `transform(X)` to coefficients on the kernel with each center."""
        return linalg.solve_triangular(self.root.T, coef)

    def to_kernel_path(self, path: RegularizationPath) -> RegularizationPath:
        """Convert a path that was fitted on `transform(X)` to one that takes X."""
        coef = self.to_kernel_coef(path.coef).astype(self.centers.dtype)
        return replace(path, coef=coef, centres=self.centers, gamma=self.gamma)


def compute_cv_errors(kernel: np.ndarray, Y: np.ndarray, folds: np.ndarray, penalty: float) -> np.ndarray:
    """Return each row's cross-validated squared error of exact kernel ridge, from one matrix inverse."""
    inverse = linalg.inv(kernel + penalty * np.eye(len(kernel), dtype=kernel.dtype), check_finite=False)
    coef = inverse @ Y
    errors = np.empty(len(Y))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        errors[rows] = np.square(np.linalg.solve(inverse[np.ix_(rows, rows)], coef[rows])).sum(axis=1)
    return errors


def _fit_nystrom_path(
    design: Design, y: np.ndarray, alphas: np.ndarray, nystrom: NystromMap
) -> RegularizationPath:
    weights = design.weights[design.rows]
    mapped = CenteredFeature.from_matrix(nystrom.transform(design.X[design.rows]), weights, in_place=True)
    mapped_design = Design(mapped.X, weights)
    path = fit_ridge_path(mapped_design, y[design.rows], alphas / mapped_design.scale**2)
    return nystrom.to_kernel_path(path.shift_origin(mapped.origin))


def _scale_gamma(design: Design, gamma: float) -> float:
    return gamma / (2 * design.X.shape[1] * design.scale**2)
