"""Labels, ratings and scores, and their encoding as the outputs that probes and networks are fitted to."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from footage.errors import InputError
from linear.scales import ScoreScale, is_skewed

CLASS_SEPARATOR = "|"  # between the classes of one video
_BAND_COUNT = 10

type TargetKind = Literal["label", "rating", "score"]


@dataclass(frozen=True)
class TargetColumn:
    """The values to predict. Rows that have none are neither fitted on nor evaluated."""

    name: str
    kind: TargetKind
    values: np.ndarray  # (rows,): a tuple of classes for a label, and otherwise a float or NaN
    weights: np.ndarray | None = None  # (rows,) sample weights of a score

    @classmethod
    def from_labels(cls, name: str, labels: Collection[str | tuple[str, ...]]) -> Self:
        """`labels` has one class, or a tuple of any number of classes, for each row."""
        tuples = ((label,) if isinstance(label, str) else label for label in labels)
        return cls(name, "label", np.fromiter(tuples, object, len(labels)))

    @cached_property
    def sample_weights(self) -> np.ndarray:
        """(rows,), zero where the row has no value."""
        has_value = self.values.astype(bool) if self.kind == "label" else np.isfinite(self.values)
        return np.where(has_value, 1.0 if self.weights is None else self.weights, 0)

    @property
    def labeled_mask(self) -> np.ndarray:
        return self.sample_weights > 0

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows], weights=self.sample_weights[rows])

    def get_classes(self, rows: np.ndarray, rating: RatingEncoding | None) -> list[tuple[str, ...]]:
        return rating.bands.get_classes(self.values[rows]) if rating else self.values[rows].tolist()


@dataclass(frozen=True)
class RatingBands:
    """Ratings as classes from 1 to 10.

    Ratings up to 10 are rounded, as in the paper. Others fall into bands of equal width or, if they are
    skewed, of equal frequency.
    """

    low: float = 0
    step: float | None = None  # of equal-width bands
    edges: Sequence[float] = ()  # of equal-frequency bands: the start of each but the first

    @classmethod
    def fit(cls, ratings: np.ndarray) -> Self:
        low, high = float(ratings.min()), float(ratings.max())
        is_up_to_ten = low >= 0 and 1 < high <= 10
        has_few_values = len(np.unique(ratings)) <= 2 * _BAND_COUNT + 1  # such as stars and half stars
        if is_skewed(ratings) and not (is_up_to_ten and (has_few_values or np.median(ratings) >= 2.5)):
            deciles = np.quantile(ratings, np.arange(1, _BAND_COUNT) / _BAND_COUNT, method="higher")
            return cls(edges=np.unique(np.maximum(deciles, ratings[ratings > low].min())).tolist())
        if is_up_to_ten:
            return cls()
        for maximum in (1, 100):
            if low >= 0 and high <= maximum:
                return cls(0, maximum / _BAND_COUNT)
        return cls(low, (high - low) / _BAND_COUNT or 1)

    @property
    def starts(self) -> np.ndarray:
        """The lower edge of each band but the first."""
        if self.edges:
            return np.array(self.edges)
        steps = np.arange(1, _BAND_COUNT)
        return steps + 0.5 if self.step is None else self.low + (steps - 1e-9) * self.step

    def get_classes(self, ratings: np.ndarray) -> list[tuple[str, ...]]:
        """Return the band of each of the finite `ratings`."""
        return [(str(band),) for band in np.searchsorted(self.starts, ratings, side="right") + 1]


@dataclass(frozen=True)
class RatingEncoding:
    bands: RatingBands
    scale: ScoreScale
    median: float
    mean: float = 0  # on `scale`
    deviation: float = 1

    @classmethod
    def fit(cls, ratings: np.ndarray) -> Self:
        bands = RatingBands.fit(ratings)
        scale = ScoreScale.fit(ratings, ranked=bool(bands.edges))
        scaled = scale.transform(ratings)
        return cls(bands, scale, float(np.median(ratings)), float(scaled.mean()), float(scaled.std() or 1))

    def transform(self, ratings: np.ndarray) -> np.ndarray:
        return (self.scale.transform(ratings) - self.mean) / self.deviation

    def inverse_transform(self, standardized: np.ndarray) -> np.ndarray:
        return self.scale.inverse_transform(self.mean + self.deviation * standardized)


@dataclass(frozen=True)
class Outputs:
    """The expected outputs of a model for each row: classes, or a standardized number."""

    kind: Literal["one class", "several classes", "number"]
    values: Any  # sparse bool (rows, classes), empty where unlabeled; or (rows, 1), NaN where unlabeled

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def to_dense(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        values = self.values[rows]
        return (values if self.kind == "number" else values.toarray()).astype(np.float32)

    def compute_frequencies(self, rows: np.ndarray) -> np.ndarray:
        """Return each class's frequency among the labeled `rows`, smoothed away from 0 and 1."""
        indicators = self.values[rows]
        return (indicators.sum(axis=0) + 0.5) / (np.count_nonzero(indicators.sum(axis=1)) + 1)

    def compute_prior(self, rows: np.ndarray) -> np.ndarray:
        """Return the best constant output for `rows`: zero for a number, and otherwise logits."""
        if self.kind == "number":
            return np.zeros(1)
        frequencies = self.compute_frequencies(rows)
        return np.log(frequencies if self.kind == "one class" else frequencies / (1 - frequencies))

    def compute_rarity(self, rows: np.ndarray) -> np.ndarray:
        """Return, for every row, the sum of its classes' inverse frequencies among `rows`; at least 1."""
        if self.kind == "number":
            return np.ones(len(self.values))
        return np.maximum(self.values @ (1 / self.compute_frequencies(rows)), 1)


@dataclass(frozen=True)
class EncodedTarget:
    """A label or rating, encoded from the training `rows` alone. Other rows have no outputs."""

    name: str
    classes: list[str]
    rating: RatingEncoding | None
    rows: np.ndarray
    outputs: list[Outputs]  # the classes and, for a rating, the number


def encode_target(target: TargetColumn, train_mask: np.ndarray) -> EncodedTarget:
    """Raises InputError if no row of `train_mask` has a value."""
    rows = np.flatnonzero(train_mask & target.labeled_mask)
    if not len(rows):
        raise InputError(f"No video outside the test part has {target.name!r}. Change --split or --group.")
    rating = RatingEncoding.fit(target.values[rows]) if target.kind == "rating" else None
    labels = target.get_classes(rows, rating)
    classes = sort_classes(name for names in labels for name in names)
    indicators = binarize_labels(labels, classes, rows, len(train_mask))
    outputs = [Outputs("several classes" if indicators.nnz > len(rows) else "one class", indicators)]
    if rating:
        outputs.append(
            Outputs("number", np.where(train_mask, rating.transform(target.values), np.nan)[:, None])
        )
    return EncodedTarget(target.name, classes, rating, rows, outputs)


def sort_classes(classes: Iterable[str]) -> list[str]:
    """Return the distinct classes: integers by value, then other names alphabetically."""
    return sorted(set(classes), key=lambda name: (0, len(name), name) if name.isdigit() else (1, 0, name))


def binarize_labels(
    labels: Sequence[Sequence[str]], classes: Sequence[str], rows: np.ndarray, row_count: int
) -> Any:
    """Return a sparse bool matrix (row_count, classes) in which `rows` have `labels`."""
    from scipy import sparse  # applying a model needs no SciPy

    columns = {name: column for column, name in enumerate(classes)}
    cells = np.repeat(rows, list(map(len, labels))), [columns[name] for names in labels for name in names]
    return sparse.csr_array((np.ones(len(cells[0]), bool), cells), shape=(row_count, len(classes)))
