"""The candidate models for a score, and their hyperparameter grids."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from linear.design import Design
from linear.elastic_net import fit_elastic_net_path
from linear.logistic import fit_lasso_logistic_path
from linear.names import ModelName
from linear.path import RegularizationPath
from linear.ridge import fit_kernel_ridge_path, fit_ridge_path
from linear.svr import fit_svr_path

L1_RATIOS = (0.1, 0.5, 1.0)
GAMMAS = (0.5, 1.0, 2.0)
EPSILON = 0.1
VOCABULARY_SIZES = (250, 1000, 4000)
_ALPHA_FACTORS = 2.0 ** np.arange(3, -4, -1)  # multiples of the default alpha


@dataclass(frozen=True)
class Candidate:
    """A feature, a model and all of its hyperparameters except alpha."""

    feature: str
    model: ModelName
    shape: float = 0.0  # ElasticNet's l1_ratio, the SVR's epsilon or the kernel's gamma
    vocabulary_size: int = 0  # 0 unless the feature is a bag of words

    @property
    def settings(self) -> str:
        name = {"elastic-net": "l1_ratio", "svr": "epsilon", "kernel-ridge": "gamma"}.get(self.model)
        values = [(name, self.shape), ("terms" if self.vocabulary_size else None, self.vocabulary_size)]
        return " ".join(f"{name}={value:g}" for name, value in values if name)

    def __str__(self) -> str:
        return f"{self.feature} {self.model} {self.settings}".rstrip()

    def make_alphas(self, row_count: int, width: int) -> np.ndarray:
        """Return seven descending alphas that suit a noisy score with `row_count` rows of `width` columns."""
        width = min(width, self.vocabulary_size or width)
        match self.model:
            case "elastic-net":
                return _ALPHA_FACTORS * 1.3 / np.sqrt(row_count) / self.shape**0.7
            case "lasso-logistic":
                return _ALPHA_FACTORS * 0.25 / np.sqrt(row_count)
            case "svr" | "ridge":
                return _ALPHA_FACTORS * 3 * width / row_count
            case "kernel-ridge":
                return _ALPHA_FACTORS * 0.7 / row_count

    def fit_path(
        self, design: Design, y: np.ndarray, alphas: np.ndarray, rng: np.random.Generator
    ) -> RegularizationPath:
        match self.model:
            case "elastic-net":
                return fit_elastic_net_path(design, y, alphas, self.shape)
            case "lasso-logistic":
                return fit_lasso_logistic_path(design, y, alphas, rng.random(len(y)))
            case "svr":
                return fit_svr_path(design, y, alphas, self.shape)
            case "ridge":
                return fit_ridge_path(design, y, alphas)
            case "kernel-ridge":
                return fit_kernel_ridge_path(design, y, alphas, self.shape)

    def extend_grid(self, term_count: int) -> list[Self]:
        """Return the next candidates beyond the grid, if this one has an extreme gamma or vocabulary size."""
        gammas = {GAMMAS[0]: GAMMAS[0] / 4, GAMMAS[-1]: GAMMAS[-1] * 2}
        sizes = {VOCABULARY_SIZES[0]: VOCABULARY_SIZES[0] // 4}
        if term_count > VOCABULARY_SIZES[-1]:
            sizes[VOCABULARY_SIZES[-1]] = VOCABULARY_SIZES[-1] * 2
        if self.model == "kernel-ridge" and self.shape in gammas:
            return [replace(self, shape=gammas[self.shape])]
        if self.vocabulary_size in sizes and term_count > sizes[VOCABULARY_SIZES[0]]:
            return [replace(self, vocabulary_size=sizes[self.vocabulary_size])]
        return []


def list_candidates(feature: str, models: tuple[ModelName, ...], term_count: int = 0) -> list[Candidate]:
    """Return the grid for `feature`. `term_count` is its number of distinct terms, or 0 if it is dense."""
    shapes: dict[ModelName, tuple[float, ...]] = {"elastic-net": L1_RATIOS, "svr": (EPSILON,)}
    shapes["kernel-ridge"] = () if term_count else GAMMAS  # word counts are nearly equidistant
    sizes = VOCABULARY_SIZES[: np.searchsorted(VOCABULARY_SIZES, term_count) + 1] if term_count else (0,)
    return [
        Candidate(feature, model, shape, size)
        for model in models
        for shape in shapes.get(model, (0.0,))
        for size in sizes
    ]
