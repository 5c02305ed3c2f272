"""The five models as scikit-learn estimators, each running the solver that tuning uses for a whole path.

All center X, divide it by a scalar so that its columns have a mean variance of 1, and standardize y. `alpha`
is therefore independent of the units of both. Predictions are in the units of y.
"""

import warnings
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from linear.design import CenteredFeature, Design
from linear.elastic_net import fit_elastic_net_path
from linear.logistic import DRAWS, draw_row_uniforms, fit_lasso_logistic_path
from linear.path import RegularizationPath
from linear.ridge import MAX_CENTERS, fit_kernel_ridge_path, fit_ridge_path
from linear.svr import fit_svr_path

_FLOATS = [np.float64, np.float32]
_PARAMETER_BOUNDS = {  # type, minimum, maximum, and which bounds are inclusive
    "alpha": (Real, 0, None, "neither"),
    "tol": (Real, 0, None, "neither"),
    "gamma": (Real, 0, None, "neither"),
    "epsilon": (Real, 0, None, "left"),
    "l1_ratio": (Real, 0, 1, "right"),
    "draws": (Integral, 1, None, "left"),
    "max_centres": (Integral, 1, None, "left"),
}


def _validate_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(row_count, 1 if sample_weight is None else sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ValueError(
            f"sample_weight has the shape {weights.shape}; it needs one number for each of {row_count} rows."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return weights


class _Regressor(RegressorMixin, BaseEstimator, ABC):
    alpha: float

    @abstractmethod
    def _solve(self, design: Design, y: np.ndarray, alphas: np.ndarray) -> RegularizationPath: ...

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model and return it. Issues a ConvergenceWarning if the solver does not converge.

        Args:
            X: Features of shape (samples, features), dense or sparse.
            y: Targets of shape (samples,).
            sample_weight: Non-negative weights of shape (samples,), or a scalar. Equal by default.

        Raises:
            ValueError: A parameter is out of range, an input is not finite, or the shapes do not match.
        """
        for name, value in self.get_params().items():
            if name in _PARAMETER_BOUNDS:
                kind, low, high, closed = _PARAMETER_BOUNDS[name]
                check_scalar(value, name, kind, min_val=low, max_val=high, include_boundaries=closed)
        features, scores = validate_data(self, X, y, accept_sparse="csr", dtype=_FLOATS, y_numeric=True)
        weights = _validate_sample_weight(sample_weight, len(scores))
        centered = CenteredFeature.from_matrix(features, weights)
        self._prepare(features, scores)
        path = self._solve(Design(centered.X, weights), scores.astype(np.float64), np.array([self.alpha]))
        self.path_ = path.shift_origin(centered.origin)
        if not path.converged.all():
            message = f"{self!r} did not converge. Raise alpha or tol, or pass X as float64."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _prepare(self, X: np.ndarray, y: np.ndarray) -> None:
        """Inspect `X` and `y` before they are centered."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return predictions (samples,) in the units of y, for `X` of shape (samples, features)."""
        check_is_fitted(self)
        return self.path_.predict(validate_data(self, X, accept_sparse="csr", reset=False))[:, 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _LinearRegressor(_Regressor):
    @property
    def coef_(self) -> np.ndarray:
        """The change in the prediction, or in its log-odds, per unit of each feature: (features,)."""
        return self.path_.coef[:, 0] * (1 if self.path_.logistic else self.path_.spread)

    @property
    def intercept_(self) -> float:
        path = self.path_
        return float(path.intercept[0] if path.logistic else path.offset + path.spread * path.intercept[0])


class ElasticNet(_LinearRegressor):
    """Minimize 1/2 mean (y - x w)^2 + alpha (l1_ratio |w|_1 + (1 - l1_ratio) / 2 |w|^2), with y z-scored.

    Args:
        alpha: The penalty's strength, above 0.
        l1_ratio: The L1 term's fraction of the penalty, in (0, 1].
        tol: The tolerance on the duality gap, as a fraction of the variance of y.
    """

    def __init__(self, alpha: float = 0.05, *, l1_ratio: float = 0.5, tol: float = 1e-4):
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.tol = tol

    def _solve(self, design: Design, y: np.ndarray, alphas: np.ndarray) -> RegularizationPath:
        return fit_elastic_net_path(design, y, alphas, self.l1_ratio, self.tol)


class LassoLogistic(_LinearRegressor):
    """Minimize mean log-loss + alpha |w|_1, on Bernoulli labels sampled from y scaled to [0, 1].

    This is a regressor: the fitted probability is mapped back to the range of y.

    Args:
        alpha: The penalty's strength, above 0.
        draws: The number of labels sampled for each row.
        tol: The tolerance on the change in the log-odds, and on each step's duality gap.
        random_state: The seed for sampling labels.
    """

    def __init__(
        self, alpha: float = 0.005, *, draws: int = DRAWS, tol: float = 1e-4, random_state: int | None = 0
    ):
        self.alpha = alpha
        self.draws = draws
        self.tol = tol
        self.random_state = random_state

    def _prepare(self, X: np.ndarray, y: np.ndarray) -> None:
        self._uniforms = draw_row_uniforms(X, y, check_random_state(self.random_state).randint(2**31))

    def _solve(self, design: Design, y: np.ndarray, alphas: np.ndarray) -> RegularizationPath:
        return fit_lasso_logistic_path(design, y, alphas, self._uniforms, self.draws, self.tol)


class LinearSVR(_LinearRegressor):
    """Minimize mean max(0, |y - x w - b| - epsilon) + alpha / 2 |w|^2, with y z-scored.

    Args:
        alpha: The penalty's strength, above 0. libsvm's C is 1 / (samples * alpha).
        epsilon: The largest error that has no loss, in standard deviations of y.
        tol: The tolerance on the duality gap, in standard deviations of y.
    """

    def __init__(self, alpha: float = 1.0, *, epsilon: float = 0.1, tol: float = 1e-4):
        self.alpha = alpha
        self.epsilon = epsilon
        self.tol = tol

    def _solve(self, design: Design, y: np.ndarray, alphas: np.ndarray) -> RegularizationPath:
        return fit_svr_path(design, y, alphas, self.epsilon, self.tol)


class Ridge(_LinearRegressor):
    """Minimize mean (y - x w)^2 + alpha |w|^2.

    Args:
        alpha: The penalty's strength, above 0.
    """

    def __init__(self, alpha: float = 1.0):
        self.alpha = alpha

    def _solve(self, design: Design, y: np.ndarray, alphas: np.ndarray) -> RegularizationPath:
        return fit_ridge_path(design, y, alphas)


class KernelRidge(_Regressor):
    """Minimize mean (y - f(x))^2 + alpha |f|^2 with the kernel exp(-gamma d^2), with y centered.

    Args:
        alpha: The penalty's strength, above 0.
        gamma: The kernel's coefficient. d^2 is the squared distance divided by its mean over training pairs.
        max_centres: With more rows than this, f is restricted to this many of them (a Nyström map).
    """

    def __init__(self, alpha: float = 0.001, *, gamma: float = 1.0, max_centres: int = MAX_CENTERS):
        self.alpha = alpha
        self.gamma = gamma
        self.max_centres = max_centres

    def _solve(self, design: Design, y: np.ndarray, alphas: np.ndarray) -> RegularizationPath:
        return fit_kernel_ridge_path(design, y, alphas, self.gamma, self.max_centres)
