"""The memory's contents and ages, and the rules that choose where a write goes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from semnet.config import WriteRule

MAX_WRITE_OFFSET = 32  # the paper's random offset r is below this


@dataclass(frozen=True)
class Writes:
    """The writes of one worker at one step."""

    step: int
    rank: int
    slots: np.ndarray  # (writes,), all different
    contexts: np.ndarray  # (writes, size)


@dataclass
class Slots:
    """A slot's age is the number of steps since `written`, so it needs no update at each step."""

    contexts: np.ndarray  # (slots, size)
    written: np.ndarray  # (slots,) the step of each slot's last write

    @classmethod
    def from_contexts(cls, contexts: np.ndarray) -> Self:
        return cls(contexts.copy(), np.arange(-len(contexts), 0))

    def copy(self) -> Self:
        return type(self)(self.contexts.copy(), self.written.copy())

    def apply_writes(self, writes: Writes) -> None:
        """Store `writes`, except over newer ones, so that replicas converge whatever the arrival order."""
        is_newest = self.written[writes.slots] <= writes.step
        self.contexts[writes.slots[is_newest]] = writes.contexts[is_newest]
        self.written[writes.slots[is_newest]] = writes.step

    def choose_slots(
        self, count: int, rule: WriteRule, *, rank: int, workers: int, random: np.random.Generator
    ) -> np.ndarray:
        """Return the indices of up to `count` distinct slots for worker `rank` to write.

        `oldest` is p = argmax(age). `offset` is the paper's p = argmax(age) + r, which makes a race less
        likely. `owned` takes the r-th oldest of the slots that only this worker writes, so there is none.
        """
        slots = np.arange(len(self.written))
        if rule == "owned":
            slots = slots[rank::workers]
        available = slots[np.argsort(self.written[slots], kind="stable")].tolist()  # oldest first
        selected = []
        for _ in range(min(count, len(available))):
            if rule == "offset":
                window = (available[0] + np.arange(MAX_WRITE_OFFSET)) % len(slots)
                candidates = [slot for slot in window.tolist() if slot not in selected]
            else:
                candidates = available[: max(1, MAX_WRITE_OFFSET // workers) if rule == "owned" else 1]
            selected.append(candidates[random.integers(len(candidates))])
            available.remove(selected[-1])
        return np.array(selected, dtype=np.int64)
