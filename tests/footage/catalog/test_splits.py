import numpy as np
import pytest

from footage.catalog.splits import Split, hash_group_names
from footage.errors import InputError
from linear.folds import Folds


@pytest.mark.parametrize("seed", range(20))
def test_no_group_spans_folds_and_each_row_is_held_out_once(seed):
    rng = np.random.default_rng(seed)
    keys = [
        f"{seed}-{group}"
        for group in [*range(8), *rng.integers(rng.integers(8, 300), size=rng.integers(500))]
    ]
    split = Split.from_groups(hash_group_names(keys))
    for parts in (split.fold, split.validation, split.assign_folds(5)):
        assert len(set(zip(keys, parts.tolist(), strict=True))) == len(set(keys))
    train_masks = Folds.from_split(split).evaluated_masks
    assert len(train_masks) == 5 and (np.sum(train_masks, axis=0) == 4).all()


def test_adding_rows_preserves_existing_folds():
    keys = hash_group_names([f"video{i}" for i in range(3000)])
    subset, full = Split.from_groups(keys[:400]), Split.from_groups(keys)
    np.testing.assert_array_equal(subset.fold, full.fold[:400])
    np.testing.assert_array_equal(subset.validation, full.validation[:400])
    (train_mask,) = Folds.from_split(full).train_masks
    assert 0.77 < train_mask.mean() < 0.83


def test_part_names_define_the_split():
    split = Split.from_part_names(
        hash_group_names(list("abcdef")), ["Train", "train", "val", "test", "TEST", "train"]
    )
    assert [mask.nonzero()[0].tolist() for mask in (split.test, split.validation)] == [[3, 4], [2]]
    assert len(Folds.from_split(split).train_masks) == 1
    with pytest.raises(InputError, match="'holdout'"):
        Split.from_part_names(hash_group_names(list("ab")), ["train", "holdout"])
