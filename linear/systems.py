"""Linear systems that differ only in the constant added to their diagonal."""

from functools import partial

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from linear.design import Design

_MAX_DIRECT_UNKNOWNS = 1500  # for a sparse design; the cost is cubic
_TOLERANCE = 1e-4  # of conjugate gradients, relative to the right-hand side


def make_ridge_solver(design: Design, alphas: np.ndarray) -> CholeskySolver | ConjugateGradientSolver:
    """Return a solver of (Z' diag(weights) Z + alpha I) w = Z' diag(weights) y for each of `alphas`."""
    if isinstance(design.X, np.ndarray) or min(len(design.rows), design.X.shape[1]) <= _MAX_DIRECT_UNKNOWNS:
        return CholeskySolver(design, alphas)
    return ConjugateGradientSolver(design, alphas)


class ShiftedSystems:
    """(matrix + alpha I) x = b for each alpha, factorized once."""

    def __init__(self, matrix: np.ndarray, alphas: np.ndarray):
        factorize = linalg.get_lapack_funcs("potrf", [matrix])
        self._substitute = linalg.get_blas_funcs("trsv", [matrix])
        self._factors = []
        for alpha in alphas:
            shifted = matrix.copy()
            shifted[np.diag_indices(len(matrix))] += alpha
            factor, status = factorize(shifted.T, lower=True, clean=False, overwrite_a=True)
            self._factors.append(None if status else factor)
        self.solvable = np.array([factor is not None for factor in self._factors])  # rounding can prevent it

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """Return a solution row for each alpha, zero if unsolvable. `rhs` is (size,) or (alphas, size)."""
        rows = np.broadcast_to(rhs, (len(self._factors), rhs.shape[-1]))
        solutions = np.zeros(rows.shape, rhs.dtype)
        for solution, factor, row in zip(solutions, self._factors, rows, strict=True):
            if factor is not None:
                intermediate = self._substitute(factor, row, lower=1)
                solution[:] = self._substitute(factor, intermediate, lower=1, trans=1)
        return solutions

    def solve_outputs(self, rhs: np.ndarray) -> list[np.ndarray]:
        """Return the solution for `rhs` (size, outputs) at each alpha; zero if it is unsolvable."""
        solve = partial(linalg.cho_solve, b=rhs, check_finite=False)
        return [np.zeros_like(rhs) if factor is None else solve((factor, True)) for factor in self._factors]


class CholeskySolver:
    """Solves the primal or the dual system, whichever is smaller."""

    def __init__(self, design: Design, alphas: np.ndarray):
        self._design = design
        self._rows = design.compute_weighted_rows() if len(design.rows) < design.X.shape[1] else None
        matrix = design.gram if self._rows is None else self._rows @ self._rows.T
        self._systems = ShiftedSystems(matrix, alphas)
        self.solvable = self._systems.solvable

    def solve(self, target: np.ndarray) -> np.ndarray:
        """Return coefficients (alphas, p) for `target` of shape (n,) or (alphas, n)."""
        design = self._design
        if self._rows is None:
            return self._systems.solve(design.correlate(target))
        return self._systems.solve((np.sqrt(design.weights) * target)[..., design.rows]) @ self._rows


class ConjugateGradientSolver:
    """Solves for all alphas at once, reading only the nonzero entries of a sparse design."""

    def __init__(self, design: Design, alphas: np.ndarray):
        self._design = design
        self._alphas = alphas[:, None].astype(design.X.dtype)
        variances = (design.weights @ (design.X * design.X) - design.mean**2).clip(0) / design.scale**2
        self._diagonal = (variances + self._alphas).ravel()
        self._coef = np.zeros_like(self._diagonal)  # the warm start
        self.solvable = np.ones(len(alphas), bool)

    def solve(self, target: np.ndarray) -> np.ndarray:
        design = self._design
        shape = len(self._alphas), design.X.shape[1]

        def multiply(flat: np.ndarray) -> np.ndarray:
            coef = flat.reshape(shape)
            return (design.correlate(design.multiply(coef)) + self._alphas * coef).ravel()

        operator = partial(LinearOperator, (self._coef.size,) * 2, dtype=self._coef.dtype)
        rhs = np.broadcast_to(design.correlate(target), shape).ravel()
        jacobi = operator(lambda flat: flat / self._diagonal)
        self._coef, status = cg(operator(multiply), rhs, self._coef, rtol=_TOLERANCE, maxiter=2000, M=jacobi)
        self.solvable[:] = not status
        return self._coef.reshape(shape)
