"""ElasticNet's objective by accelerated proximal gradient, for a sparse design with many active terms.

After centering, each coordinate step reads every row, whereas a gradient step reads only nonzero entries.
"""

import numpy as np

from linear.design import Design

MAX_STEPS = 5000
_CHECK_INTERVAL = 10


def run_proximal_descent(
    design: Design, target: np.ndarray, l1: float, l2: float, start: np.ndarray, tol: float
) -> tuple[np.ndarray, bool]:
    """Return the coefficients, and whether the duality gap fell to `tol` times the variance of `target`."""
    magnitudes = abs(design.X)
    # An upper bound for each coordinate, by Gershgorin's theorem.
    curvature = (design.weights * magnitudes.sum(axis=1)) @ magnitudes / design.scale**2 + l2 + 1e-12
    coef = lookahead = start
    momentum_steps = 0
    max_gap = tol * design.weights @ target**2
    for step in range(MAX_STEPS):
        if step % _CHECK_INTERVAL == 0 and _compute_duality_gap(design, target, l1, l2, coef) <= max_gap:
            return coef, True
        descent = design.correlate(target - design.multiply(lookahead)) - l2 * lookahead
        updated = lookahead + descent / curvature
        previous = coef
        coef = np.sign(updated) * np.maximum(np.abs(updated) - l1 / curvature, 0)
        overshot = (curvature * (lookahead - coef)) @ (coef - previous) > 0
        momentum_steps = 0 if overshot else momentum_steps + 1
        lookahead = coef + momentum_steps / (momentum_steps + 3) * (coef - previous)
    return coef, False


def _compute_duality_gap(design: Design, target: np.ndarray, l1: float, l2: float, coef: np.ndarray) -> float:
    """Treat the ridge term as extra rows of a lasso, and the rescaled residual as its dual point."""
    residual = target - design.multiply(coef)
    scale = l1 / max(np.abs(design.correlate(residual) - l2 * coef).max(), l1)
    squares = design.weights @ residual**2 + l2 * coef @ coef
    explained = design.weights @ (residual * target)
    return (1 + scale**2) / 2 * squares + l1 * np.abs(coef).sum() - scale * explained
