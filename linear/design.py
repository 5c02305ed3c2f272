"""The design matrix that every solver reads: weighted, centered and scaled."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse

from linear.matrix import Matrix, to_dense
from linear.path import RegularizationPath

_MAX_GRAM_COLUMNS = 8192  # 268 MB in float32
_CHUNK_ROWS = 8192


def is_gram_cheaper(X: Matrix, row_count: int) -> bool:
    """Return whether the (p, p) Gram matrix is cheaper to multiply by than `row_count` rows of `X`."""
    return isinstance(X, np.ndarray) and X.shape[1] <= min(3 * row_count, _MAX_GRAM_COLUMNS)


def compute_second_moment(X: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return the sum of w x x' over the rows of `X`, of shape (p, p)."""
    total = np.zeros((X.shape[1], X.shape[1]), X.dtype)
    rows = np.flatnonzero(weights)
    for start in range(0, len(rows), _CHUNK_ROWS):
        chunk = rows[start : start + _CHUNK_ROWS]
        weighted = X[chunk] * np.sqrt(weights[chunk, None]).astype(X.dtype)
        total += to_dense(weighted.T @ weighted)
    return total


class Design:
    """Z = (X - mean) / scale, where the scalar `scale` gives the columns a mean variance of 1.

    Z is never formed, so X may be sparse or in shared memory. Rows of weight 0 are ignored, which excludes a
    fold without a copy. A dense X must be roughly centered (see `CenteredFeature`), or float32 sums cancel.
    """

    def __init__(self, X: Matrix, weights: np.ndarray, moments: Collection[np.ndarray] = ()):
        """`moments`, if given, must sum to `compute_second_moment(X, weights)`."""
        self.X = X  # (n, p)
        self._transposed = X.T  # a sparse matrix takes longer to transpose than to multiply by
        self.rows = np.flatnonzero(weights)
        self._total_weight = float(weights.sum())
        self._moments = moments
        self.weights = (weights / self._total_weight).astype(X.dtype)  # (n,), sums to 1
        self.mean = self.weights @ X  # (p,)
        self._last_root: tuple[bytes, np.ndarray, np.ndarray] | None = None
        self.prefers_gram = is_gram_cheaper(X, len(self.rows))

    @cached_property
    def scale(self) -> float:
        if self._moments:
            square = sum(np.trace(moment) for moment in self._moments) / self._total_weight
        elif isinstance(self.X, np.ndarray):
            square = self.weights @ np.einsum("ij,ij->i", self.X, self.X)
        else:
            square = (self.weights @ self.X.power(2)).sum()
        variance = float(square - self.mean @ self.mean)
        return (variance / self.X.shape[1]) ** 0.5 if variance > 1e-6 * square else 1.0

    @cached_property
    def gram(self) -> np.ndarray:
        """Z' diag(weights) Z: (p, p)."""
        gram = np.outer(self.mean, -self._total_weight * self.mean)
        for moment in self._moments or [compute_second_moment(self.X, self.weights * self._total_weight)]:
            gram += moment
        gram /= self._total_weight * self.scale**2
        return gram

    def compute_gram_block(self, columns: np.ndarray) -> np.ndarray:
        """Return the submatrix of `gram` for the indices `columns`."""
        if self.prefers_gram:
            return self.gram[columns].take(columns, axis=1)
        mean = self.mean[columns]
        moment = compute_second_moment(self.X[:, columns], self.weights)
        return (moment - np.outer(mean, mean)) / self.scale**2

    def factorize_gram_block(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return R (rank, columns) with R'R the Gram block, and the column indices where R is triangular."""
        if self._last_root is None or self._last_root[0] != columns.tobytes():
            gram = self.compute_gram_block(columns)
            factor, pivots, rank, _ = linalg.get_lapack_funcs("pstrf", [gram])(gram.T)  # pivoted Cholesky
            root = np.triu(factor[:rank])[:, np.argsort(pivots)]
            self._last_root = columns.tobytes(), root, pivots[:rank] - 1
        return self._last_root[1:]

    def multiply(self, coef: np.ndarray) -> np.ndarray:
        """Return Z coef for all n rows. `coef` is (p,) or (k, p)."""
        return ((self.X @ coef.T).T - (coef @ self.mean)[..., None]) / self.scale

    def correlate(self, target: np.ndarray) -> np.ndarray:
        """Return Z' diag(weights) target. `target` is (n,) or (k, n)."""
        weighted = self.weights * target
        uncentered = (self._transposed @ weighted.T).T
        return (uncentered - self.mean * weighted.sum(axis=-1, keepdims=True)) / self.scale

    def compute_weighted_rows(self, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return diag(sqrt(weights)) Z for the training rows and `columns`, as a dense array."""
        centered = to_dense(self.X[:, columns][self.rows]) - self.mean[columns]
        centered *= np.sqrt(self.weights[self.rows, None]) / self.scale
        return centered

    def standardize_target(self, y: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Return the z-scores of `y`, its mean and its standard deviation."""
        weights = self.weights[self.rows].astype(np.float64)
        mean = np.average(y[self.rows], weights=weights)
        deviation = np.sqrt(np.average((y[self.rows] - mean) ** 2, weights=weights))
        scores = np.zeros_like(self.weights)
        if np.ptp(y[self.rows]) > 0:
            scores[self.rows] = (y[self.rows] - mean) / deviation
        return scores, float(mean), float(deviation)

    def make_path(
        self, coef: np.ndarray, converged: np.ndarray, offset: float, spread: float
    ) -> RegularizationPath:
        """Convert `coef` (alphas, p) on Z to a path that predicts from X."""
        coef = coef.T / self.scale
        return RegularizationPath(coef, -self.mean @ coef, converged, offset, spread)


@dataclass(frozen=True)
class CenteredFeature:
    """A feature matrix, centered once. `moments[k]` is the second moment of part k.

    Any fold's Gram matrix is a sum of these, so all folds of all trials cost one pass over the rows. Adding
    the included parts, unlike subtracting the excluded ones, is accurate in float32.
    """

    X: Matrix  # (n, p), minus `origin`
    origin: np.ndarray  # (p,)
    moments: tuple[np.ndarray, ...] = ()

    @classmethod
    def from_matrix(cls, X: Matrix, weights: np.ndarray, *, in_place: bool = False) -> Self:
        if not isinstance(X, np.ndarray):
            return cls(sparse.csr_array(X), np.zeros(X.shape[1], X.dtype))
        origin = (weights / weights.sum()).astype(X.dtype) @ X
        return cls(np.subtract(X, origin, out=X if in_place else None), origin)

    def with_moments(self, weights: np.ndarray, parts: np.ndarray) -> Self:
        if not is_gram_cheaper(self.X, int(np.count_nonzero(weights)) // 2):
            return self
        moments = (compute_second_moment(self.X, weights * (parts == k)) for k in range(parts.max() + 1))
        return type(self)(self.X, self.origin, tuple(moments))
