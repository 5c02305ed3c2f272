"""A solver's result: one fitted predictor for each regularization strength alpha."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from linear.matrix import Matrix, to_dense

CHUNK_ROWS = 4096


def compute_rbf_kernel(X: Matrix, centers: np.ndarray, gamma: float) -> np.ndarray:
    """Return exp(-gamma |x - c|^2) for each row x of `X` and c of `centers`: (rows, centers)."""
    origin = centers.mean(axis=0)
    centers = centers - origin
    norms = np.einsum("ij,ij->i", centers, centers)
    kernel = np.empty((X.shape[0], len(centers)), centers.dtype)
    for start in range(0, X.shape[0], CHUNK_ROWS):
        rows = to_dense(X[start : start + CHUNK_ROWS]) - origin
        distances = np.einsum("ij,ij->i", rows, rows)[:, None] + norms - 2 * (rows @ centers.T)
        np.exp(-gamma * distances, out=kernel[start : start + CHUNK_ROWS])
    return kernel


def apply_kernel(X: Matrix, centers: np.ndarray, gamma: float, coef: np.ndarray) -> np.ndarray:
    """Return `compute_rbf_kernel(X, centers, gamma) @ coef`, with one chunk of the kernel in memory."""
    starts = range(0, X.shape[0] or 1, CHUNK_ROWS)
    return np.concatenate([compute_rbf_kernel(X[i : i + CHUNK_ROWS], centers, gamma) @ coef for i in starts])


@dataclass(frozen=True)
class RegularizationPath:
    """score = offset + spread * link(basis(x) @ coef + intercept), with a column for each alpha.

    The basis is x, or its RBF kernel with `centres`. The link is the identity or the logistic function. The
    field names are keys of the saved model.
    """

    coef: np.ndarray  # (p or centers, alphas)
    intercept: np.ndarray  # (alphas,)
    converged: np.ndarray  # (alphas,)
    offset: float
    spread: float
    logistic: bool = False
    centres: np.ndarray | None = None  # (centers, p)
    gamma: float = 0.0

    def predict(self, X: Matrix) -> np.ndarray:
        """Return predictions (rows, alphas) in the score's units."""
        centers = self.centres
        products = X @ self.coef if centers is None else apply_kernel(X, centers, self.gamma, self.coef)
        margin = (products + self.intercept).astype(np.float64)
        return self.offset + self.spread * ((1 + np.tanh(margin / 2)) / 2 if self.logistic else margin)

    def shift_origin(self, origin: np.ndarray) -> Self:
        """Convert this path, fitted on x - `origin`, to one that predicts from x."""
        if self.centres is not None:
            return replace(self, centres=self.centres + origin)
        coef = self.coef.astype(np.float64)
        return replace(self, coef=coef, intercept=self.intercept - origin @ coef)
