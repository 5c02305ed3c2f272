"""The fitted model of a label or a rating. `linear.probes` fits it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from footage.io.arrays import add_prefix, select_prefix
from linear.interface import APPEARANCE, NETWORK, Arrays, Features, StateDict
from linear.path import apply_kernel
from linear.scales import ScoreScale
from linear.targets import CLASS_SEPARATOR, RatingBands, RatingEncoding


@dataclass(frozen=True)
class Probe:
    """scores = exp(-|(x - centre) / scale - landmarks|^2) @ weights + bias + network_gain * network outputs

    x concatenates the features named in `views`. The field names are keys of the saved model.
    """

    centre: np.ndarray  # (width,)
    scale: np.ndarray  # (width,)
    landmarks: np.ndarray  # (landmarks, width)
    weights: np.ndarray  # (landmarks, outputs)
    bias: np.ndarray  # (outputs,)
    thresholds: np.ndarray | None = None  # (outputs,) on the probabilities, if the target is multilabel
    views: tuple[str, ...] = (APPEARANCE,)
    network_start: int = 0  # the first of the network's output columns that belongs to this probe
    network_gain: float = 0
    network_share: float = 0  # the network's fraction of the blend

    def standardize(self, arrays: Arrays) -> np.ndarray:
        return (np.hstack([arrays[name] for name in self.views]) - self.centre) / self.scale

    def decision_function(self, arrays: Arrays) -> np.ndarray:
        """Return (rows, outputs): the standardized number, or each class's logit."""
        landmarks = self.landmarks.astype(np.float64)  # so that no score depends on the other rows
        scores = apply_kernel(self.standardize(arrays), landmarks, 1, self.weights)
        if self.network_gain:
            scores += self.network_gain * arrays[NETWORK][:, self.network_start :][:, : len(self.bias)]
        return scores + self.bias

    def to_state_dict(self) -> StateDict:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {name: value for name, value in vars(self).items() if name not in arrays}, arrays


@dataclass(frozen=True)
class Head:
    """A `linear.interface.Estimator`: a classifier and, for a rating, a regressor."""

    name: str
    classes: list[str]
    classifier: Probe
    rating: RatingEncoding | None = None
    regressor: Probe | None = None
    interval_offsets: tuple[float, float] | None = None  # of the 90% interval, in standardized units

    @property
    def probes(self) -> list[Probe]:
        return list(filter(None, (self.classifier, self.regressor)))

    @property
    def feature_names(self) -> set[str]:
        names = {name for probe in self.probes for name in probe.views}
        return names | {NETWORK} if any(probe.network_gain for probe in self.probes) else names

    def predict(self, features: Features) -> dict[str, Any]:
        """`predicted` is the likeliest class, followed by any other that reaches its threshold."""
        arrays = features.read_arrays(self.feature_names)
        thresholds = self.classifier.thresholds
        logits = self.classifier.decision_function(arrays)
        probabilities = np.exp(compute_log_probabilities(logits, multilabel=thresholds is not None))
        classes = np.array(self.classes, object)
        predicted = classes[probabilities.argmax(axis=1)].tolist()
        if thresholds is not None:
            for index, row in enumerate(probabilities):
                order = np.argsort(-row, kind="stable")
                others = order[1:][(row >= thresholds)[order[1:]]]
                predicted[index] = CLASS_SEPARATOR.join([predicted[index], *classes[others]])
        columns: dict[str, Any] = {"predicted": predicted}
        columns |= zip((f"p_{name}" for name in classes), probabilities.astype(np.float32).T, strict=True)
        if self.rating and self.regressor:
            scores = self.regressor.decision_function(arrays) + np.array([0, *(self.interval_offsets or ())])
            columns |= zip(("estimate", "low", "high"), self.rating.inverse_transform(scores).T, strict=False)
        return columns

    def to_state_dict(self) -> StateDict:
        classifier, arrays = self.classifier.to_state_dict()
        metadata = {"name": self.name, "classes": self.classes, "classifier": classifier}
        arrays = add_prefix("classifier", arrays)
        if (rating := self.rating) and self.regressor:
            regressor, regressor_arrays = self.regressor.to_state_dict()
            metadata["rating"] = {
                "scale": vars(rating.bands),
                "spread": [rating.scale.low, rating.median, rating.scale.high],
                "standard": [rating.mean, rating.deviation],
                "regressor": regressor,
                "errors": self.interval_offsets,
            }
            arrays |= add_prefix("regressor", regressor_arrays)
            if rating.scale.knots is not None:
                arrays["knots"] = rating.scale.knots
        return metadata, arrays

    @classmethod
    def from_state_dict(cls, metadata: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        classifier = Probe(**metadata.get("classifier", {}), **select_prefix("classifier", arrays))
        if not (saved := metadata.get("rating")):
            return cls(metadata["name"], metadata["classes"], classifier)
        low, median, high = saved["spread"]
        scale = ScoreScale(low, high, arrays.get("knots"))
        rating = RatingEncoding(RatingBands(**saved["scale"]), scale, median, *saved.get("standard", ()))
        regressor = Probe(**saved.get("regressor", {}), **select_prefix("regressor", arrays))
        return cls(metadata["name"], metadata["classes"], classifier, rating, regressor, saved.get("errors"))


def compute_log_probabilities(logits: np.ndarray, *, multilabel: bool) -> np.ndarray:
    """Apply a log-sigmoid to each class if `multilabel`, and otherwise a log-softmax over axis 1."""
    return -np.logaddexp(0, -logits) if multilabel else logits - np.logaddexp.reduce(logits, 1, keepdims=True)
