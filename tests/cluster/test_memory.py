from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import Queue

import numpy as np
import pytest
import ray

from cluster.memory import StaleGenerationError, open_shared_memory
from cluster.session import open_ray_session
from semnet.distributed import WorkerGroup
from semnet.replica import LAG_STEPS, Replica
from semnet.slots import Slots, Writes


@pytest.fixture(scope="module")
def memory():
    with open_ray_session(), open_shared_memory() as link:
        yield link


@dataclass(frozen=True)
class ThreadGroup(WorkerGroup):
    """A group of threads in this process."""

    queue: Queue = None

    def broadcast(self, value):
        for _ in range(self.size if self.is_leader else 0):
            self.queue.put(value)
        return self.queue.get()


def write_concurrently(memory, rule, workers=4, steps=20):
    """Write contexts of [step, rank]. Return each worker's slots after every step and at the end."""
    queue = Queue()

    def run_worker(rank):
        replica = Replica(
            Slots.from_contexts(np.full((256, 2), -1)), rule, ThreadGroup(rank, workers, queue), memory
        )
        snapshots, random = [], np.random.default_rng(rank)
        for step in range(steps):
            replica.write_contexts(step, np.array([[step, rank]] * 2), random)
            snapshots.append(replica.slots.contexts.tolist())
        replica.synchronize_slots()
        return [*snapshots, replica.slots.contexts.tolist()]

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(run_worker, range(workers)))


@pytest.mark.parametrize(
    ("rule", "min_count", "max_count"), [("owned", 160, 160), ("offset", 20, 159), ("oldest", 40, 40)]
)
def test_only_the_default_rule_loses_none_of_160_writes(memory, rule, min_count, max_count):
    finals = [snapshots[-1] for snapshots in write_concurrently(memory, rule)]
    assert all(final == finals[0] for final in finals)
    assert min_count <= sum(step >= 0 for step, _ in finals[0]) <= max_count


def test_replica_lags_by_exactly_lag_steps(memory):
    for step, slots in enumerate(write_concurrently(memory, "owned")[0][:-1]):
        assert [step, 0] in slots
        assert max(written_step for written_step, rank in slots if rank != 0) == step - LAG_STEPS


def test_write_is_asynchronous_and_rejected_after_rollback(memory):
    slots, writes = Slots.from_contexts(np.zeros((4, 1))), Writes(0, 0, np.array([1]), np.ones((1, 1)))
    old_generation = memory.reset_memory(slots, 2)
    pending = memory.send_writes(old_generation, writes)
    new_generation = memory.reset_memory(slots, 1)
    for get_result in (pending, memory.send_writes(old_generation, writes)):
        with pytest.raises(StaleGenerationError):
            get_result()
    assert not memory.get_snapshot(new_generation).contexts.any()
    assert ray.available_resources()["CPU"] == ray.cluster_resources()["CPU"]
