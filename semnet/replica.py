"""A worker's copy of the shared memory, with asynchronous writes and bounded staleness."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

import numpy as np

from semnet.config import WriteRule
from semnet.distributed import WorkerGroup
from semnet.slots import Slots, Writes

LAG_STEPS = 1  # a replica lacks the other workers' writes of at most this many steps

PendingWrites = Callable[[], list[Writes]]  # waits for every worker's writes of one step, in rank order


class MemoryLink(Protocol):
    """A client of the memory that all workers share."""

    def reset_memory(self, slots: Slots, workers: int) -> int:
        """Replace the shared memory and return its generation. Writes to earlier generations are rejected."""

    def send_writes(self, generation: int, writes: Writes) -> PendingWrites:
        """Submit `writes` without blocking."""

    def get_snapshot(self, generation: int) -> Slots: ...


class Replica:
    """Applies local writes immediately and remote ones after exactly `LAG_STEPS`, so runs are deterministic.

    A single worker may have no `link`. Its replica is then the only copy.
    """

    def __init__(self, slots: Slots, rule: WriteRule, group: WorkerGroup, link: MemoryLink | None) -> None:
        if link is None and group.size > 1:
            raise ValueError(f"{group.size} workers need a link to the memory that they share")
        self.slots, self._rule, self._group, self._link = slots, rule, group, link
        generation = link.reset_memory(slots, group.size) if link and group.is_leader else 0
        self._generation = group.broadcast(generation)
        self._pending: deque[PendingWrites] = deque()

    def write_contexts(self, step: int, contexts: np.ndarray, random: np.random.Generator) -> None:
        rank, workers = self._group.rank, self._group.size
        slots = self.slots.choose_slots(len(contexts), self._rule, rank=rank, workers=workers, random=random)
        writes = Writes(step, rank, slots, contexts[: len(slots)])
        self.slots.apply_writes(writes)
        if self._link:
            self._pending.append(self._link.send_writes(self._generation, writes))
            self._receive_writes(max_pending=LAG_STEPS)

    def synchronize_slots(self) -> None:
        """Wait for all workers' writes, then copy the shared memory. All call this at the same step."""
        if self._link:
            self._receive_writes(max_pending=0)
            self.slots = self._link.get_snapshot(self._generation)

    def _receive_writes(self, max_pending: int) -> None:
        while len(self._pending) > max_pending:
            for writes in self._pending.popleft()():
                self.slots.apply_writes(writes)
