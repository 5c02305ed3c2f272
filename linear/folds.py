"""The one splitter: which rows each fit of a label, rating or score may use."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from footage.catalog.splits import Split

FOLD_COUNT = 5


@dataclass(frozen=True)
class OuterFold:
    """One complete tuning: cross-validation over the `inner` parts, evaluated on the `held_out` parts."""

    inner: tuple[int, ...]
    held_out: tuple[int, ...] = ()

    def list_fits(self) -> dict[frozenset[int], tuple[int, ...]]:
        """Map the parts that each fit excludes to the parts that it predicts."""
        fits: dict[frozenset[int], tuple[int, ...]]
        fits = {frozenset((part, *self.held_out)): (part,) for part in self.inner}
        return fits | ({frozenset(self.held_out): self.held_out} if self.held_out else {})


@dataclass(frozen=True)
class Folds:
    """A partition of the rows, and the outer folds over it. The last outer fold tunes the saved model."""

    parts: np.ndarray  # (n,), from 0
    outer_folds: tuple[OuterFold, ...]

    @classmethod
    def from_split(cls, split: Split, *, nested: bool = False) -> Self:
        """Hold out each fold in turn if `split` is cross-validated or `nested` is set, else the test part."""
        if split.cross_validated or nested:
            has_folds = split.cross_validated or split.is_hashed
            return cls.from_nested(split.fold if has_folds else split.assign_folds(FOLD_COUNT))
        folds = np.zeros(len(split), np.int64)
        folds[~split.test] = split.take(~split.test).assign_folds(FOLD_COUNT)
        return cls.from_test_mask(folds, split.test)

    @classmethod
    def from_test_mask(cls, folds: np.ndarray, test: np.ndarray) -> Self:
        """Return one outer fold that cross-validates over `folds` and holds out the rows in `test`."""
        inner = tuple(np.unique(folds[~test]).tolist())
        test_part = max(inner, default=0) + 1
        return cls(np.where(test, test_part, folds), (OuterFold(inner, (test_part,) if test.any() else ()),))

    @classmethod
    def from_nested(cls, folds: np.ndarray) -> Self:
        """Hold out each of `folds` in turn, with the others as its inner folds; then tune on all of them.

        The outer folds share fits: five folds need 15 in total, where separate inner folds would need 35.
        """
        parts = tuple(np.unique(folds).tolist())
        outer = (OuterFold(tuple(other for other in parts if other != part), (part,)) for part in parts)
        return cls(folds, (*outer, OuterFold(parts)))

    @property
    def train_masks(self) -> list[np.ndarray]:
        """The training rows of each outer fold. The last mask is the saved model's."""
        return [self.get_mask(fold.inner) for fold in self.outer_folds]

    @property
    def evaluated_masks(self) -> list[np.ndarray]:
        """`train_masks` without a final refit on every row."""
        return self.train_masks[:-1] or self.train_masks

    @property
    def held_out_mask(self) -> np.ndarray:
        """The rows that some outer fold holds out."""
        return self.get_mask(tuple(part for fold in self.outer_folds for part in fold.held_out))

    def get_mask(self, parts: tuple[int, ...] | frozenset[int]) -> np.ndarray:
        """Return a mask of the rows in `parts`."""
        return np.isin(self.parts, list(parts))
