"""The fitted model of a score: a model for each feature, their ensemble, and its held-out errors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from footage.io.arrays import add_prefix, select_prefix
from linear.ensemble import Ensemble, group_by_availability
from linear.interface import Features, StateDict
from linear.path import RegularizationPath
from linear.scales import ScoreScale
from linear.uncertainty import compute_interval_offsets, compute_win_probability


@dataclass(frozen=True)
class Member:
    """The best model of one feature, fitted on every scored video."""

    feature: str
    settings: str
    terms: tuple[str, ...]  # its vocabulary, for caption words
    mean: float  # of the training scores
    path: RegularizationPath

    def predict_deviations(self, features: Features) -> np.ndarray:
        """Return the predictions minus `mean`; NaN for a row that lacks the feature."""
        matrix = features.read([self.feature], self.terms)[self.feature]
        deviations = self.path.predict(matrix.X)[:, 0] - self.mean if matrix.present.any() else np.nan
        return np.where(matrix.present, deviations, np.nan)


@dataclass(frozen=True)
class ScoreModel:
    """A `linear.interface.Estimator`."""

    name: str
    members: list[Member]
    ensemble: Ensemble
    errors: np.ndarray  # held out: true minus predicted
    scale: ScoreScale = field(default_factory=ScoreScale)  # of `members`, `ensemble` and `errors`

    @property
    def median(self) -> float:
        """The median of the training scores."""
        return float(self.scale.inverse_transform(np.median(self.ensemble.y, keepdims=True))[0])

    @property
    def feature_names(self) -> set[str]:
        return {self.members[index].feature for index in np.flatnonzero(self.ensemble.weights)}

    def predict(self, features: Features) -> dict[str, Any]:
        """A row that lacks a weighted feature gets weights tuned for the others, and NaN if it has none.

        `lacks` names those features, and the interval is `widening` times as wide.
        """
        deviations = np.full((len(self.members), features.row_count), np.nan)
        is_weighted = self.ensemble.weights > 0
        for mask in (is_weighted, ~is_weighted):
            for index in np.flatnonzero(mask):
                deviations[index] = self.members[index].predict_deviations(features)
            if np.isfinite(deviations[is_weighted]).all():
                break
        scores = np.full(features.row_count, np.nan)
        widening = np.ones(features.row_count)
        lacks = np.full(features.row_count, "", object)
        for available, rows in group_by_availability(deviations):
            lacks[rows] = "|".join(self.members[i].feature for i in np.flatnonzero(is_weighted & ~available))
            if available.any():
                ensemble = self.ensemble.retune_weights(available)
                scores[rows] = ensemble.blend(deviations[:, rows])
                widening[rows] = max(ensemble.compute_rmse() / (self.ensemble.compute_rmse() or 1), 1)
        offsets = np.outer([0, *compute_interval_offsets(self.errors)], widening)
        estimate, low, high = self.scale.inverse_transform(scores + offsets)
        return {"estimate": estimate, "low": low, "high": high, "lacks": lacks, "widening": widening}

    def compute_beats_next(self, estimates: np.ndarray, widening: np.ndarray) -> np.ndarray:
        """Return the probability that each row's true score exceeds that of the next row in rank."""
        order = np.argsort(-estimates, kind="stable")  # NaN last
        margins = np.full(len(estimates), np.nan)
        margins[order[:-1]] = -np.diff(self.scale.transform(estimates[order]))
        return compute_win_probability(margins / widening, self.errors)

    def to_state_dict(self) -> StateDict:
        arrays = add_prefix("ensemble", vars(self.ensemble) | {"errors": self.errors})
        arrays |= add_prefix("scale", vars(self.scale))
        for index, member in enumerate(self.members):
            arrays |= add_prefix(f"member-{index}", vars(member.path))
        members = [{key: value for key, value in vars(m).items() if key != "path"} for m in self.members]
        arrays = {name: np.asarray(value) for name, value in arrays.items() if value is not None}
        return {"name": self.name, "members": members}, arrays

    @classmethod
    def from_state_dict(cls, metadata: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        values = {name: array if array.ndim else array.item() for name, array in arrays.items()}
        members = []
        for index, saved in enumerate(metadata["members"]):
            path = RegularizationPath(**select_prefix(f"member-{index}", values))
            members.append(
                Member(saved["feature"], saved["settings"], tuple(saved["terms"]), saved["mean"], path)
            )
        ensemble = select_prefix("ensemble", values)
        errors = ensemble.pop("errors")
        return cls(
            metadata["name"],
            members,
            Ensemble(**ensemble),
            errors,
            ScoreScale(**select_prefix("scale", values)),
        )
