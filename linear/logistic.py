"""Lasso-logistic regression on labels sampled from the scores:

    minimize  mean_i [log(1 + exp(m_i)) - t_i m_i] + alpha |w|_1,   m_i = z_i w + b

A memorability score is the fraction of viewers who recalled a video, so t_i is the fraction of successes
among Bernoulli trials with that probability.
"""

import zlib
from dataclasses import replace

import numpy as np
from scipy.special import bdtr, expit, logit

from linear.design import Design
from linear.elastic_net import TOLERANCE, PenalizedLeastSquares
from linear.matrix import Matrix
from linear.path import RegularizationPath

DRAWS = 32  # labels per video: about the number of viewers of each MediaEval video
MAX_STEPS = 500
_MAX_CURVATURE = 0.25  # of the logistic loss


def draw_labels(probabilities: np.ndarray, uniforms: np.ndarray, draws: int) -> np.ndarray:
    """Return the fraction of successes in `draws` trials, by inverting the binomial CDF at `uniforms`."""
    return np.mean([uniforms > bdtr(count, draws, probabilities) for count in range(draws)], axis=0)


def draw_row_uniforms(X: Matrix, y: np.ndarray, seed: int) -> np.ndarray:
    """Return a uniform variate for each row that depends only on `seed` and that row of `X` and `y`."""
    rows = X if isinstance(X, np.ndarray) else (X[[row]].toarray()[0] for row in range(X.shape[0]))
    keys = (zlib.crc32(np.append(row, score).data) for row, score in zip(rows, y, strict=True))
    return np.array([np.random.default_rng([seed, key]).random() for key in keys])


def fit_lasso_logistic_path(
    design: Design,
    y: np.ndarray,
    alphas: np.ndarray,
    uniforms: np.ndarray,
    draws: int = DRAWS,
    tol: float = TOLERANCE,
) -> RegularizationPath:
    """Fit each of `alphas` to labels drawn from `y` scaled to [0, 1], with one of `uniforms` per row."""
    scores = y[design.rows]
    low, span = float(scores.min()), float(np.ptp(scores))
    labels = np.zeros_like(design.weights)
    labels[design.rows] = draw_labels((scores - low) / (span or 1), uniforms[design.rows], draws)

    coef = np.zeros_like(design.mean)
    intercept = float(logit(np.clip(design.weights @ labels, 1e-6, 1 - 1e-6)))
    solutions = []
    for alpha in alphas:
        coef, intercept, converged = _minimize_loss(design, labels, alpha, coef, intercept, tol)
        solutions.append((coef, intercept, converged))
    coefs, intercepts, converged_mask = map(np.array, zip(*solutions, strict=True))
    path = design.make_path(coefs, converged_mask, low, span)
    return replace(path, intercept=path.intercept + intercepts, logistic=True)


def _minimize_loss(
    design: Design, labels: np.ndarray, alpha: float, coef: np.ndarray, intercept: float, tol: float
) -> tuple[np.ndarray, float, bool]:
    """Minimize by solving the lasso of a quadratic upper bound on the loss at each step.

    Unlike Newton's quadratic, this bound has a constant Gram matrix, which ElasticNet shares. Momentum
    compensates for its short steps where probabilities are near 0 or 1.
    """
    margin = lookahead = design.multiply(coef) + intercept
    momentum_steps = 0
    for _ in range(MAX_STEPS):
        response = lookahead + (labels - expit(lookahead)) / _MAX_CURVATURE
        intercept = float(design.weights @ response)
        lasso = PenalizedLeastSquares(design, response - intercept, tol)
        coef, converged = lasso.solve(alpha / _MAX_CURVATURE, 1.0, start=coef)
        previous = margin
        margin = design.multiply(coef) + intercept
        if design.weights @ (margin - lookahead) ** 2 <= (3 * tol) ** 2:
            return coef, intercept, converged
        overshot = design.weights @ ((lookahead - margin) * (margin - previous)) > 0
        momentum_steps = 0 if overshot else momentum_steps + 1
        lookahead = margin + max(momentum_steps - 1, 0) / (momentum_steps + 2) * (margin - previous)
    return coef, intercept, False
