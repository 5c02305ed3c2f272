"""ElasticNet on z-scored targets:

minimize  1/2 mean_i (y_i - z_i w)^2 + alpha (l1_ratio |w|_1 + (1 - l1_ratio) / 2 |w|^2)
"""

import warnings

import numpy as np
from scipy import linalg

from linear.design import Design
from linear.path import RegularizationPath
from linear.proximal import run_proximal_descent

TOLERANCE = 1e-3  # on the duality gap, as a fraction of the target's variance, and on the last step
MAX_SWEEPS = 2000
_MIN_WORKING_SET_SIZE = 64
_MAX_SPARSE_COLUMNS = 500  # of a sparse design, for coordinate descent


def fit_elastic_net_path(
    design: Design, y: np.ndarray, alphas: np.ndarray, l1_ratio: float, tol: float = TOLERANCE
) -> RegularizationPath:
    """Fit each of `alphas`, warm-started from the previous one, so they should be in descending order."""
    target, mean, deviation = design.standardize_target(y)
    problem = PenalizedLeastSquares(design, target, tol)
    coef = np.zeros_like(design.mean)
    coefs, converged = [], []
    for alpha in alphas:
        coef, is_converged = problem.solve(alpha, l1_ratio, start=coef)
        coefs.append(coef)
        converged.append(is_converged)
    return design.make_path(np.array(coefs), np.array(converged), mean, deviation)


class PenalizedLeastSquares:
    """The objective above for one centered target, solved on a working set of columns.

    Coordinate descent reads only the columns that are nonzero or near the threshold. They are compressed to a
    square matrix, so the cost depends mainly on the size of the support.
    """

    def __init__(self, design: Design, target: np.ndarray, tol: float):
        self._design = design
        self._target = target
        self._tol = tol
        self._correlations = design.correlate(target)

    def solve(self, alpha: float, l1_ratio: float, start: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the coefficients, warm-started from `start`, and whether they converged."""
        coef = start.copy()
        threshold = alpha * l1_ratio
        working_mask = coef != 0
        converged = None
        while True:
            gradient = np.where(working_mask, 0, np.abs(self._correlations - self._multiply_gram(coef)))
            if converged is not None and gradient.max() <= threshold * (1 + self._tol):
                return coef, converged
            candidates = np.flatnonzero(gradient > 0.8 * threshold)
            max_added = max(_MIN_WORKING_SET_SIZE, 2 * np.count_nonzero(working_mask))
            working_mask[candidates[np.argsort(-gradient[candidates], kind="stable")[:max_added]]] = True
            if not working_mask.any():
                return coef, True
            columns = np.flatnonzero(working_mask)
            if len(columns) > _MAX_SPARSE_COLUMNS and not isinstance(self._design.X, np.ndarray):
                l1, l2 = float(threshold), float(alpha - threshold)
                return run_proximal_descent(self._design, self._target, l1, l2, coef, self._tol)
            coef[columns], converged = self._run_coordinate_descent(columns, coef[columns], alpha, l1_ratio)

    def _multiply_gram(self, coef: np.ndarray) -> np.ndarray:
        design = self._design
        return design.gram @ coef if design.prefers_gram else design.correlate(design.multiply(coef))

    def _run_coordinate_descent(
        self, columns: np.ndarray, start: np.ndarray, alpha: float, l1_ratio: float
    ) -> tuple[np.ndarray, bool]:
        from sklearn import exceptions, linear_model  # slow to import, and other solvers do not need it

        X, y = self._compress_problem(columns)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", exceptions.ConvergenceWarning)  # returned as a flag instead
            _, coefs, _, sweeps = linear_model.enet_path(
                X,
                y,
                l1_ratio=l1_ratio,
                alphas=[alpha / len(y)],  # enet_path divides by the row count; this loss is already a mean
                precompute=False,
                copy_X=False,
                coef_init=start,
                return_n_iter=True,
                selection="random",  # far fewer sweeps than "cyclic" when columns are correlated
                random_state=0,
                tol=self._tol,
                max_iter=MAX_SWEEPS,
            )
        return coefs[:, 0], sweeps[0] < MAX_SWEEPS

    def _compress_problem(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return X and y with the same squared error on `columns`, in as few rows as possible."""
        design = self._design
        y = (np.sqrt(design.weights) * self._target)[design.rows]
        if len(columns) >= len(y):
            return np.asfortranarray(design.compute_weighted_rows(columns)), y
        # With R'R the Gram matrix and R't the correlations, |y - Zw|^2 = |t - Rw|^2 + |y|^2 - |t|^2.
        root, independent = design.factorize_gram_block(columns)
        X = np.zeros((len(root) + 1, len(columns)), root.dtype, order="F")
        X[:-1] = root
        t = linalg.solve_triangular(root[:, independent], self._correlations[columns][independent], trans="T")
        return X, np.append(t, np.sqrt(max(y @ y - t @ t, 0))).astype(X.dtype)
