"""Linear support vector regression on z-scored targets:

minimize  mean_i max(0, |y_i - z_i w - b| - epsilon) + alpha / 2 |w|^2
"""

from dataclasses import replace

import numpy as np

from linear.design import Design
from linear.path import RegularizationPath
from linear.systems import make_ridge_solver

TOLERANCE = 1e-3  # on the duality gap, in standard deviations of the target
MAX_STEPS = 2000
_PENALTY = 2.0  # ADMM's rho, for residuals of about unit size
_RELAXATION = 1.7
_CHECK_INTERVAL = 5


def fit_svr_path(
    design: Design, y: np.ndarray, alphas: np.ndarray, epsilon: float, tol: float = TOLERANCE
) -> RegularizationPath:
    """Solve for all `alphas` at once by ADMM, which alternates a ridge fit with clipping its residuals.

    The ridge systems are constant, so one step for the whole path is two matrix products.
    """
    target, mean, deviation = design.standardize_target(y)
    weights = design.weights
    ridge = make_ridge_solver(design, alphas / _PENALTY)

    # Each array below has a row for each alpha.
    residual = np.tile(target, (len(alphas), 1))
    dual = np.zeros_like(residual)
    for step in range(1, MAX_STEPS + 1):
        ridge_target = target - residual + dual / _PENALTY
        coef = ridge.solve(ridge_target)
        intercept = ridge_target @ weights
        error = target - design.multiply(coef) - intercept[:, None]
        relaxed = _RELAXATION * error + (1 - _RELAXATION) * residual + dual / _PENALTY
        dual = np.sign(relaxed) * np.clip(_PENALTY * (np.abs(relaxed) - epsilon), 0, 1)
        residual = relaxed - dual / _PENALTY
        if step % _CHECK_INTERVAL:
            continue
        primal_value = np.maximum(np.abs(error) - epsilon, 0) @ weights + alphas / 2 * (coef**2).sum(axis=1)
        feasible = _make_feasible(dual, weights)
        dual_value = (feasible * target - epsilon * np.abs(feasible)) @ weights
        dual_value -= (design.correlate(feasible) ** 2).sum(axis=1) / (2 * alphas)
        converged = primal_value - dual_value <= tol
        if converged[ridge.solvable].all():
            break
    path = design.make_path(coef, converged, mean, deviation)
    return replace(path, intercept=path.intercept + intercept)


def _make_feasible(dual: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Center each row of `dual`, as the intercept requires, and rescale it to stay within [-1, 1]."""
    mean = (dual @ weights)[:, None]
    return (dual - mean) / (1 + np.abs(mean))
