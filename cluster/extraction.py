"""Ray Data distributes units of videos to a pool of actors, each of which writes its own shards."""

import math
import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import ray.data
from ray.util.queue import Queue

from cluster.capacity import NodeGroup, get_capacity, select_worker_device
from cluster.progress_queue import open_progress_queue
from cluster.ray_compat import count_attempts
from footage.errors import InputError, ReelrayError
from footage.extraction.resources import WorkerResources
from footage.extraction.tasks import Update, VideoTask, WorkerConfig, partition_tasks
from footage.extraction.worker import Worker
from footage.periodic import run_periodically

_WORKER_BYTES = 1.25 * 2**30
_MAX_ATTEMPTS = 10  # per unit, if its actor dies. Ray Data itself retries without limit.
_UPDATE_SECONDS = 0.5


@dataclass(frozen=True)
class ActorPool:
    actor_count: int
    cpus: float  # per actor
    gpus: float


def choose_pool(nodes: Sequence[NodeGroup], device: str, workers: int | None) -> ActorPool:
    """Size the pool: one actor per GPU, or a fraction of a GPU if `workers` is larger; else one per CPU.

    A GPU actor reserves a proportional number of its node's cores, and runs a decoder on each.
    """
    if device == "cuda":
        gpu_nodes = [group for group in nodes if group.gpus >= 1]
        gpus = sum(group.count * int(group.gpus) for group in gpu_nodes)
        actors_per_gpu = math.ceil((workers or gpus) / gpus)
        cpus = min(group.cpus / group.gpus for group in gpu_nodes) / actors_per_gpu
        gpu_fraction = _floor_fraction(1 / actors_per_gpu)
        return ActorPool(workers or gpus, int(cpus) or _floor_fraction(cpus), gpu_fraction)
    total_cpus = sum(group.count * int(group.cpus) for group in nodes)
    if (workers or 1) > total_cpus:
        raise InputError(
            f"The cluster can reach {total_cpus} CPUs, too few for {workers or 1} workers. Ask for fewer."
        )
    if device == "mps":  # Ray does not schedule the MPS device
        return ActorPool(workers or 1, total_cpus // (workers or 1), gpus=0)
    node_limits = [int(min(group.cpus, group.memory / _WORKER_BYTES or group.cpus)) for group in nodes]
    max_actors = sum(group.count * limit for group, limit in zip(nodes, node_limits, strict=True))
    return ActorPool(workers or max(max_actors, 1), cpus=1, gpus=0)


def _floor_fraction(fraction: float) -> float:
    return math.floor(fraction * 1000) / 1000  # Ray rounds up, and then the last actor would not fit


class ExtractionActor:
    """Runs units of videos. Units and results are pickled, since Ray Data does not need their fields."""

    def __init__(self, config: WorkerConfig, progress_queue: Queue) -> None:
        self._config = config
        self._progress_queue = progress_queue
        self._resources: WorkerResources | None = None
        self._worker: Worker | None = None

    def create_resources(self) -> WorkerResources:
        return WorkerResources(self._config)

    def __call__(self, batch: pa.Table) -> pa.Table:
        """Run one unit. Ray Data returns results only at its end, so updates also go through the queue."""
        (row,) = batch.to_pylist()
        updates: list[Update] = []
        sent_count = 0

        def send_new_updates() -> None:
            nonlocal sent_count
            if new_updates := updates[sent_count:]:
                sent_count += len(new_updates)
                self._progress_queue.put(new_updates)

        try:
            with count_attempts(row["id"]) as attempt, run_periodically(send_new_updates, _UPDATE_SECONDS):
                if attempt > _MAX_ATTEMPTS:
                    raise ReelrayError(
                        f"A worker died {_MAX_ATTEMPTS} times on one batch, perhaps for lack of memory. "
                        "Finished work is kept: run again with fewer --workers."
                    )
                self._resources = self._resources or self.create_resources()
                self._worker = self._worker or Worker(self._config, self._resources)
                for update in self._worker.run_unit(pickle.loads(row["unit"])):
                    updates.append(update)
        except ReelrayError as error:  # the driver raises it without Ray's wrapper
            if self._resources:
                self._resources.close()
            self._worker = None
            return pa.table({"result": [pickle.dumps((updates, error))]})
        return pa.table({"result": [pickle.dumps((updates, None))]})


def extract_on_ray(
    config: WorkerConfig,
    tasks: Sequence[VideoTask],
    listener: Callable[[list[Update]], None],
    *,
    workers: int | None,
    max_workers: int | None,
) -> None:
    """Run `tasks` on an actor pool. `listener` receives every update at least once, from two threads."""
    nodes = get_capacity()
    device = select_worker_device(config.device, nodes)
    pool = choose_pool(nodes, device, workers)
    actor_count = min(pool.actor_count, max_workers or pool.actor_count)
    is_cpu = device == "cpu"
    config = replace(config, device=device, decoder_count=1 if is_cpu else max(int(pool.cpus), 2))
    units = partition_tasks(tasks, actor_count, speed=1 if is_cpu else 4 * math.ceil(pool.cpus))
    actor_count = min(actor_count, len(units))

    items = [{"id": uuid.uuid4().hex, "unit": pickle.dumps(unit)} for unit in units]
    dataset = ray.data.from_items(items, override_num_blocks=len(items))
    dataset.context.enable_progress_bars = False
    dataset.context.execution_no_progress_timeout_s = -1  # workers have their own timeouts
    # Without a limit, Ray Data requests more nodes whenever its actors are busy.
    limits = ray.data.ExecutionResources.for_limits(cpu=actor_count * pool.cpus, gpu=actor_count * pool.gpus)
    dataset.context.execution_options.resource_limits = limits
    with open_progress_queue(listener) as progress_queue:
        results = dataset.map_batches(
            ExtractionActor,
            fn_constructor_args=[config, progress_queue],
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=actor_count, max_size=actor_count),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            for updates, error in map(pickle.loads, batch["result"]):
                listener(updates)
                if error:
                    raise error
