"""The best model for each feature, selected in each outer fold from its inner folds alone."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from linear.ensemble import Ensemble
from linear.folds import Folds
from linear.names import ModelName

if TYPE_CHECKING:  # the solvers load SciPy, which scoring a saved model does not need
    from linear.models import Candidate
    from linear.validation import Validation


@dataclass(frozen=True)
class Selection:
    grid: Mapping[Candidate, list[Candidate]]  # each candidate, and the extensions to try if it wins
    validations: Mapping[Candidate, Validation]  # a candidate whose trial failed has none

    def list_extensions(self, fold: int) -> list[Candidate]:
        """Return the candidates beyond the grid that the winners of outer fold `fold` lead to."""
        return [c for winner in self._select_per_feature(self.grid, fold) for c in self.grid[winner]]

    def list_all_extensions(self) -> list[Candidate]:
        fold_count = max((len(validation.best) for validation in self.validations.values()), default=0)
        return list(dict.fromkeys(c for fold in range(fold_count) for c in self.list_extensions(fold)))

    def select_winners(self, fold: int = -1) -> list[Candidate]:
        """Return the best candidate for each feature, in the grid's order."""
        return self._select_per_feature([*self.grid, *self.list_extensions(fold)], fold)

    def select_best(self, feature: str, model: ModelName, fold: int = -1) -> Candidate:
        """Return the best candidate among those for `feature` and `model`."""
        matches = (c for c in (*self.grid, *self.list_extensions(fold)) if c.model == model)
        return self._select_per_feature((c for c in matches if c.feature == feature), fold)[0]

    def get_deviations(self, fold: int = -1) -> np.ndarray:
        """Return the winners' out-of-fold predictions, of shape (features, n)."""
        return np.array([self.validations[winner].deviations[fold] for winner in self.select_winners(fold)])

    def _select_per_feature(self, candidates: Iterable[Candidate], fold: int) -> list[Candidate]:
        scores = {c: self.validations[c].get_score(fold) for c in candidates if c in self.validations}
        features = dict.fromkeys(candidate.feature for candidate in scores)
        return [max((c for c in scores if c.feature == name), key=scores.__getitem__) for name in features]


@dataclass(frozen=True)
class TunedScore:
    """One score's selected models and ensemble in each outer fold."""

    name: str
    y: np.ndarray  # (n,)
    labeled_mask: np.ndarray  # (n,)
    folds: Folds
    selection: Selection
    ensembles: list[Ensemble]

    def collect_held_out(self, predict: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return each row's value from `predict(index)` of the outer fold that held it out, or NaN."""
        values = np.full(len(self.y), np.nan)
        for index, fold in enumerate(self.folds.outer_folds):
            if (mask := self.folds.get_mask(fold.held_out) & self.labeled_mask).any():
                values[mask] = predict(index)[mask]
        return values

    def predict_held_out(self) -> np.ndarray:
        """Return the ensembles' held-out predictions."""
        return self.collect_held_out(lambda i: self.ensembles[i].predict(self.selection.get_deviations(i)))
