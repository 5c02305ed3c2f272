"""The memory that Video SemNet's workers share, held by one Ray actor."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray

from cluster.progress_queue import get_driver_actor_options
from semnet.slots import Slots, Writes


class StaleGenerationError(RuntimeError):
    """The memory was rolled back or lost after this worker obtained its generation."""


@dataclass
class _Step:
    writes: list[Writes] = field(default_factory=list)
    done: asyncio.Event = field(default_factory=asyncio.Event)


class MemoryActor:
    """Applies a step's writes once all workers have sent theirs, and returns them to every worker."""

    def __init__(self) -> None:
        self._generation: int | None = None
        self._steps: defaultdict[int, _Step] = defaultdict(_Step)

    async def reset_slots(self, slots: Slots, worker_count: int) -> int:
        # Random, since a counter would reset when the actor restarts, and accept stale writes.
        self._generation = secrets.randbits(63)
        self._slots, self._worker_count = slots.copy(), worker_count
        while self._steps:
            self._steps.popitem()[1].done.set()
        return self._generation

    async def write_step(self, generation: int, writes: Writes) -> list[Writes]:
        self._check_generation(generation)
        step = self._steps[writes.step]
        step.writes.append(writes)
        if len(step.writes) == self._worker_count:
            step.writes.sort(key=lambda worker_writes: worker_writes.rank)
            for worker_writes in step.writes:
                self._slots.apply_writes(worker_writes)
            self._steps.pop(writes.step).done.set()
        await step.done.wait()
        self._check_generation(generation)
        return step.writes

    async def copy_slots(self, generation: int) -> Slots:
        self._check_generation(generation)
        return self._slots.copy()

    def _check_generation(self, generation: int) -> None:
        if generation != self._generation:
            raise StaleGenerationError("the shared memory was reset, so training resumes from its checkpoint")


@dataclass(frozen=True)
class SharedMemory:
    """A picklable `semnet.replica.MemoryLink` to the actor."""

    actor: Any

    def reset_memory(self, slots: Slots, workers: int) -> int:
        # Only this call is retried after the actor restarts, since it carries the memory's contents.
        return ray.get(self.actor.reset_slots.options(max_task_retries=-1).remote(slots, workers))

    def send_writes(self, generation: int, writes: Writes) -> Callable[[], list[Writes]]:
        return partial(ray.get, self.actor.write_step.remote(generation, writes))

    def get_snapshot(self, generation: int) -> Slots:
        return ray.get(self.actor.copy_slots.remote(generation)).copy()  # Ray's arrays are read-only


@contextmanager
def open_shared_memory() -> Iterator[SharedMemory]:
    actor: Any = ray.remote(**get_driver_actor_options())(MemoryActor).remote()
    try:
        yield SharedMemory(actor)
    finally:
        ray.kill(actor)
