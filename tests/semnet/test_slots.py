import numpy as np
import pytest

from semnet.slots import MAX_WRITE_OFFSET, Slots, Writes


def test_the_papers_write_matches_a_literal_age_vector():
    slots, ages = Slots.from_contexts(np.zeros((100, 1))), np.arange(100, 0, -1)
    memory, random, offsets = np.zeros((100, 1)), np.random.default_rng(0), set()
    for step in range(500):
        (selected,) = slots.choose_slots(1, "offset", rank=0, workers=1, random=random)
        slots.apply_writes(Writes(step, 0, np.array([selected]), np.array([[step]])))
        offsets.add((selected - ages.argmax()) % 100)
        memory[selected], ages[selected] = step, 0
        ages += 1
        np.testing.assert_array_equal(step + 1 - slots.written, ages)
    np.testing.assert_array_equal(slots.contexts, memory)
    assert offsets == set(range(MAX_WRITE_OFFSET))


@pytest.mark.parametrize("seed", range(20))
def test_owned_writes_are_distinct_old_and_never_another_workers(seed):
    random = np.random.default_rng(seed)
    size, workers, count = random.integers(1, [300, 40, 9])
    slots = Slots(np.zeros((size, 1)), random.permutation(size))
    for rank in range(workers):
        selected = slots.choose_slots(count, "owned", rank=rank, workers=workers, random=random)
        oldest_first = sorted(range(rank, size, workers), key=slots.written.__getitem__)
        assert len(set(selected)) == len(selected) == min(count, len(oldest_first))
        assert set(selected) <= set(oldest_first[: max(1, MAX_WRITE_OFFSET // workers) + count - 1])


def test_without_an_offset_all_workers_select_the_same_slots():
    slots, random = Slots(np.zeros((4, 1)), np.array([5, 2, 9, 3])), np.random.default_rng(0)
    for rank in (0, 1):
        assert slots.choose_slots(2, "oldest", rank=rank, workers=2, random=random).tolist() == [1, 3]


def test_a_late_older_write_does_not_overwrite_a_newer_one():
    slots = Slots.from_contexts(np.zeros((2, 1)))
    slots.apply_writes(Writes(5, 0, np.array([0]), np.array([[1.0]])))
    slots.apply_writes(Writes(4, 1, np.array([0, 1]), np.array([[2.0], [3.0]])))
    assert (slots.contexts.tolist(), slots.written.tolist()) == ([[1.0], [3.0]], [5, 4])
