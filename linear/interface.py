"""The interface that every model on pooled features shares: named feature matrices in, columns out."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from footage.io.arrays import add_prefix
from linear.change import ORDER, PACE
from linear.matrix import Matrix

APPEARANCE = "appearance"  # the mean frame, or a trained embedding
NETWORK = "network"  # the outputs of a network that was trained on the targets
# A feature set's name has no space, so these names and `SET order` and `SET pace` are never a set's.
WORDS = "caption words"
SENTENCES = "caption sentences"

type Arrays = Mapping[str, np.ndarray]
type StateDict = tuple[dict[str, Any], dict[str, np.ndarray]]  # JSON metadata, and arrays


@dataclass(frozen=True)
class FeatureMatrix:
    X: Matrix  # (rows, width), zero where not present
    present: np.ndarray  # (rows,) bool
    terms: Sequence[str] = ()  # the term that each column counts, for caption words

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, X=self.X[rows], present=self.present[rows])


@dataclass(frozen=True)
class Features:
    """Named feature matrices with a row for each video. This class holds them in memory."""

    row_count: int
    matrices: Mapping[str, FeatureMatrix] = field(default_factory=dict)

    @staticmethod
    def from_arrays(arrays: Arrays) -> Features:
        """Wrap arrays of shape (rows, width)."""
        return Features(len(next(iter(arrays.values())))).with_arrays(arrays)

    @property
    def names(self) -> list[str]:
        """The features that a model may be fitted on."""
        return list(self.matrices)

    def with_arrays(self, arrays: Arrays) -> Self:
        """Return a copy with `arrays` added, replacing any features of the same names."""
        added = {name: FeatureMatrix(X, np.ones(len(X), bool)) for name, X in arrays.items()}
        return replace(self, matrices={**self.matrices, **added})

    def take(self, rows: np.ndarray) -> Self:
        """Return the features of the row indices `rows`, in a form that can be sent to another process."""
        return replace(
            self, row_count=len(rows), matrices={n: m.take(rows) for n, m in self.matrices.items()}
        )

    def partition(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split the row indices `rows` into chunks that each fit in memory."""
        return [rows]

    def read(self, names: Collection[str], terms: Sequence[str] = ()) -> dict[str, FeatureMatrix]:
        """Return the named matrices. An unknown name is present in no row. `terms` is a vocabulary."""
        absent = FeatureMatrix(np.zeros((self.row_count, 0), np.float32), np.zeros(self.row_count, bool))
        return {name: self.matrices.get(name, absent) for name in names}

    def read_arrays(self, names: Collection[str]) -> dict[str, Any]:
        return {name: matrix.X for name, matrix in self.read(names).items()}

    def get_backbone(self, name: str) -> str:
        """Return the backbone that produced the feature `name`, or `name` if that is not known."""
        return name


class Estimator(Protocol):
    """The fitted model of one target: `linear.heads.Head` or `linear.predictor.ScoreModel`."""

    @property
    def name(self) -> str: ...

    @property
    def feature_names(self) -> set[str]:
        """The features that every prediction reads."""

    def predict(self, features: Features) -> dict[str, Any]:
        """Return columns with a value for each row.

        Classes give `predicted` and `p_CLASS`. Numbers give `estimate`, and `low` and `high` for its 90%
        interval. A rating gives both.
        """

    def to_state_dict(self) -> StateDict: ...


def serialize_estimators(
    estimators: Iterable[Estimator], prefix: str = ""
) -> tuple[list[Any], dict[str, Any]]:
    """Return each estimator's metadata, and all their arrays under the names `PREFIXINDEX.NAME`."""
    states = [estimator.to_state_dict() for estimator in estimators]
    arrays: dict[str, Any] = {}
    for index, (_, estimator_arrays) in enumerate(states):
        arrays |= add_prefix(f"{prefix}{index}", estimator_arrays)
    return [metadata for metadata, _ in states], arrays


def is_temporal(feature_name: str) -> bool:
    return feature_name.partition(" ")[2] in (ORDER, PACE)
