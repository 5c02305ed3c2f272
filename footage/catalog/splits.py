"""Assign rows to folds. A group keeps its previous fold, and a new group gets one from a hash."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from footage.errors import InputError

type Mask = NDArray[np.bool_]
type Keys = NDArray[np.uint64]

MIN_HOLDOUT_ROWS = 1000  # one test part of a smaller catalog gives too wide an interval
UNASSIGNED = -1
_TEST_FOLDS = 5
_VALIDATION_FOLDS = 8
_PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Split:
    """The fold of each row. All rows of a group share a fold."""

    groups: Keys  # a hash for each row
    fold: NDArray[np.int64]  # 0 is the test part; a small catalog holds out each of 0-4 in turn
    validation_fold: NDArray[np.int64]  # 0 is for early stopping, among an outer fold's training rows
    cross_validated: bool

    @classmethod
    def from_groups(
        cls,
        groups: Keys,
        *,
        usable: Mask | None = None,
        fold: NDArray[np.int64] | None = None,
        validation_fold: NDArray[np.int64] | None = None,
    ) -> Split:
        """Balance the folds by their `usable` rows. The fold arguments are previous folds, or UNASSIGNED."""
        usable = np.ones(len(groups), bool) if usable is None else usable
        return cls(
            groups,
            _assign_folds(groups, _TEST_FOLDS, 0, usable, fold),
            _assign_folds(groups, _VALIDATION_FOLDS, 1, usable, validation_fold),
            cross_validated=bool(usable.sum() < MIN_HOLDOUT_ROWS),
        )

    @classmethod
    def from_part_names(cls, groups: Keys, parts: Sequence[str]) -> Split:
        """Build the split of a --split column. If `parts` has no validation rows, some are drawn."""
        names = np.array(parse_part_names(parts))
        test = names == "test"
        validation = names == "validation"
        if not test.any() or not (names == "train").any():
            raise InputError("The --split column needs both train and test rows. Add them, or omit --split.")
        if not validation.any():
            validation[~test] = _assign_folds(groups[~test], _VALIDATION_FOLDS, 1) == 0
        return cls(groups, (~test).astype(np.int64), (~validation).astype(np.int64), cross_validated=False)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def is_hashed(self) -> bool:
        """False for a split from a --split column, which has only the folds 0 and 1."""
        return bool(self.fold.max() > 1)

    @property
    def test(self) -> Mask:
        return self.fold == 0

    @property
    def validation(self) -> Mask:
        return self.validation_fold == 0

    def take(self, rows: NDArray[np.integer] | Mask) -> Split:
        return Split(self.groups[rows], self.fold[rows], self.validation_fold[rows], self.cross_validated)

    def adapt_to_targets(self, labeled_masks: Sequence[Mask]) -> Split:
        """Cross-validate a hashed split if any target has too few rows for one test part."""
        is_small = min(mask.sum() for mask in labeled_masks) < MIN_HOLDOUT_ROWS
        return replace(self, cross_validated=True) if is_small and self.is_hashed else self

    def assign_folds(self, count: int) -> NDArray[np.int64]:
        """Return one of `count` folds for each row, independent of the test part, for model selection."""
        return _assign_folds(self.groups, count, 2)


def hash_group_names(names: Sequence[str]) -> Keys:
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, dtype="<u8").copy()


def parse_part_names(cells: Sequence[str]) -> list[str]:
    """Normalize each of `cells` to train, validation or test. Raises InputError for other values."""
    for cell in dict.fromkeys(cells):
        if cell.casefold() not in _PART_NAMES:
            raise InputError(f"The --split column holds {cell!r}. Use train, validation or test.")
    return [_PART_NAMES[cell.casefold()] for cell in cells]


def _assign_folds(
    groups: Keys, count: int, salt: int, usable: Mask | None = None, previous: NDArray[np.int64] | None = None
) -> NDArray[np.int64]:
    """Assign folds by hash or, if one would be under half the mean size, assign new groups greedily."""
    usable = np.ones(len(groups), bool) if usable is None else usable
    previous = np.full(len(groups), UNASSIGNED) if previous is None else previous
    bits = (groups >> np.uint64(20 * salt)) & np.uint64(2**20 - 1)
    fold = np.where(previous == UNASSIGNED, (bits % np.uint64(count)).astype(np.int64), previous)
    if np.bincount(fold[usable], minlength=count).min() * 2 * count >= usable.sum():
        return fold
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    sizes = np.bincount(group_indices, weights=usable)
    fold_sizes = np.bincount(fold[usable & (previous != UNASSIGNED)], minlength=count).astype(float)
    group_folds = fold[first_rows]
    for group in np.lexsort((bits[first_rows], -sizes)):
        if previous[first_rows[group]] == UNASSIGNED and sizes[group]:
            group_folds[group] = count - 1 - fold_sizes[::-1].argmin()  # the held-out fold 0 is last
            fold_sizes[group_folds[group]] += sizes[group]
    return group_folds[group_indices]
