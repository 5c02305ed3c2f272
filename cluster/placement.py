"""The number of training workers and the resources of each."""

import math
import time
from dataclasses import dataclass, replace
from typing import Self

import ray
from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cluster.capacity import NODE_TIMEOUT_SECONDS, get_capacity, select_worker_device
from cluster.session import is_private_ray
from footage.encoders.devices import require_cuda
from footage.errors import InputError, ReelrayError
from footage.progress import log_message

ROWS_PER_GPU = 25_000  # the model is small: with fewer rows, exchanging gradients costs more than it saves
_CPU_WORKERS = 2
_GPU_WORKERS = 8
_MAX_CONCURRENT_RUNS = 8  # each keeps four processes on the driver's node
_MAX_THREADS = 8  # the model is too small to use more
_LOG_INTERVAL_SECONDS = 15


@dataclass(frozen=True)
class Placement:
    worker_count: int
    cpus: float = 1  # per worker
    use_gpu: bool = False  # one per worker

    @classmethod
    def plan_run(cls, workers: int | None, device: str, *, row_count: int, max_workers: int) -> Self:
        """Plan `workers` workers: by default one GPU per `ROWS_PER_GPU` rows, up to 8, or 2 CPU workers."""
        nodes = get_capacity()
        cpus = sum(group.count * group.cpus for group in nodes)
        gpus = int(sum(group.count * group.gpus for group in nodes))
        use_gpu = select_worker_device(device, nodes) == "cuda"
        default = min(math.ceil(row_count / ROWS_PER_GPU), gpus, _GPU_WORKERS) if use_gpu else _CPU_WORKERS
        count = min(workers or default, max_workers)
        if use_gpu and gpus < count:
            raise InputError(
                f"Training needs a GPU for each of {count} workers, and Ray has {gpus}. "
                "Lower --workers, or use --device cpu."
            )
        if not cpus:
            raise InputError("The cluster has no CPUs and cannot add any. Give it a worker node.")
        # Fractions let workers share a core. They are powers of two, so that they sum to whole cores.
        for worker_cpus in (*range(_MAX_THREADS, 0, -1), 0.5, 0.25, 0.125):
            limits = [min(group.cpus // worker_cpus, group.gpus if use_gpu else count) for group in nodes]
            if math.sumprod([group.count for group in nodes], limits) >= count:
                return cls(count, worker_cpus, use_gpu)
        raise InputError(f"{count} workers are too many for Ray's {cpus:g} CPUs. Lower --workers.")

    @classmethod
    def plan_concurrent_runs(
        cls, run_count: int, workers: int, device: str, *, max_workers: int | None
    ) -> Self:
        """Plan as many of `run_count` runs as fit together, with `workers` each and `max_workers` in all."""
        nodes = get_capacity()
        use_gpu = select_worker_device(device, nodes) == "cuda"
        limit = int(sum(group.count * (group.gpus if use_gpu else group.cpus) for group in nodes))
        max_runs = min(limit, max_workers or limit) // workers
        total = workers * max(1, min(run_count, _MAX_CONCURRENT_RUNS, max_runs))
        return cls.plan_run(total, device, row_count=0, max_workers=total)

    @property
    def thread_count(self) -> int:
        return max(1, int(self.cpus))

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": 1} if self.use_gpu else {"CPU": self.cpus}

    def wait_for_workers(self, wait_seconds: float) -> Self:
        """Request every worker. After `wait_seconds`, return a placement of only the scheduled workers."""
        groups = [placement_group([self.resources]) for _ in range(self.worker_count)]
        try:
            ready = self._wait_for_groups(groups, wait_seconds)
            if self.use_gpu and not is_private_ray():
                _check_gpus(ready)
        finally:
            for group in groups:
                remove_placement_group(group)
        if len(ready) < self.worker_count:
            log_message(f"Starting with the {len(ready)} of {len(groups)} workers that have a node.")
        return replace(self, worker_count=len(ready))

    def _wait_for_groups(self, groups: list[PlacementGroup], wait_seconds: float) -> list[PlacementGroup]:
        requirement = f"{self.cpus:g} CPUs and a GPU" if self.use_gpu else f"{self.cpus:g} CPUs"
        start_time = logged_at = time.monotonic()
        while True:
            ready = [group for group in groups if placement_group_table(group)["state"] == "CREATED"]
            elapsed = time.monotonic() - start_time
            if len(ready) == len(groups) or (ready and elapsed >= wait_seconds):
                return ready
            if elapsed >= max(wait_seconds, NODE_TIMEOUT_SECONDS):
                raise ReelrayError(
                    f"No node with {requirement} free has come in {elapsed / 60:.0f} minutes. "
                    "`ray status` shows why. Finished work is kept: run the same command when there is one."
                )
            if time.monotonic() - logged_at >= _LOG_INTERVAL_SECONDS:
                logged_at = time.monotonic()
                log_message(
                    f"Waiting for training workers with {requirement} each: {len(ready)} of {len(groups)} "
                    f"have a node. After {wait_seconds:g} s, training starts with those that have."
                )
            time.sleep(min(0.02 + elapsed / 20, 1))


def _check_gpus(groups: list[PlacementGroup]) -> None:
    """Raise InputError if torch cannot use a GPU of `groups`. NCCL would fail without a cause."""
    probe = ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(_get_gpu_error)
    strategies = map(PlacementGroupSchedulingStrategy, groups)
    for error in ray.get([probe.options(scheduling_strategy=strategy).remote() for strategy in strategies]):
        if error:
            raise InputError(error)


def _get_gpu_error() -> str | None:
    try:
        require_cuda()
    except InputError as error:
        return str(error)
    return None
