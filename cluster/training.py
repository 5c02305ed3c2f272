"""Train Video SemNet on Ray Train: one group of workers completes a list of runs in turn."""

import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import ray.train
import ray.train.torch
import torch
import torch.distributed
from ray.train.backend import Backend
from ray.util.queue import Queue

from cluster import ray_compat
from cluster.capacity import count_dead_nodes
from cluster.memory import SharedMemory, open_shared_memory
from cluster.placement import Placement
from cluster.progress_queue import open_progress_queue
from cluster.runs import TrainingRun
from cluster.session import is_private_ray, override_environment, preserve_signal_handler
from footage.errors import ReelrayError
from footage.io.storage import Location
from semnet.distributed import WorkerGroup
from semnet.history import Epoch

MAX_RESTARTS = 3  # plus one for each node that the cluster loses
_POLL_SECONDS = 0.25  # of Ray Train's controller
_REPORT_SECONDS = 1.0  # a report blocks until the previous one has been polled

type Listener = Callable[[int, list[Epoch]], None]  # receives a run's index and its current history


@dataclass(frozen=True)
class _TrainingJob:
    runs: Sequence[TrainingRun]
    memory: SharedMemory
    progress_queue: Queue
    checkpoint_seconds: float
    stop_file: Location | None


def train_on_ray(
    runs: Sequence[TrainingRun],
    directory: Location,
    placement: Placement,
    *,
    wait_seconds: float | None = None,
    checkpoint_seconds: float = 10,
    listener: Listener = lambda run_index, history: None,
    stop_file: Location | None = None,
) -> None:
    """Train each of `runs` to its result, skipping finished runs and resuming from checkpoints.

    Each attempt waits up to `wait_seconds` for all workers, then uses the scheduled ones. None waits
    indefinitely. Creating `stop_file` stops training at the end of an epoch.
    """
    initial_dead_nodes = count_dead_nodes()
    with open_shared_memory() as memory, open_progress_queue(lambda message: listener(*message)) as queue:
        job = _TrainingJob(runs, memory, queue, checkpoint_seconds, stop_file)
        for failure_count in count(1):
            try:
                if wait_seconds is None:
                    _run_trainer(job, directory, placement, start_retries=-1)
                else:
                    _run_trainer(job, directory, placement.wait_for_workers(wait_seconds), start_retries=0)
                return
            except ray.train.TrainingFailedError as error:
                if failure_count > MAX_RESTARTS + count_dead_nodes() - initial_dead_nodes:
                    cause = str(error).strip().rpartition("\n")[2]
                    raise ReelrayError(
                        f"Training failed {failure_count} times, lastly with: {cause}\n"
                        "Its checkpoints are kept, so the same command resumes. --verbose shows the logs."
                    ) from error


def _run_trainer(job: _TrainingJob, directory: Location, placement: Placement, start_retries: int) -> None:
    backend = "nccl" if placement.use_gpu else "gloo"  # by default, torch picks the machine's accelerator
    private = is_private_ray()
    with tempfile.TemporaryDirectory() as temp_directory:
        # torch's TCP rendezvous listens on every interface, so a private Ray uses a file rendezvous.
        rendezvous = f"file://{temp_directory}/rendezvous" if private else None
        trainer = (ray_compat.create_trainer_class() if private else ray.train.torch.TorchTrainer)(
            partial(_train_on_worker, job, placement.thread_count, backend, rendezvous),
            torch_config=(_NoProcessGroupConfig if private else ray.train.torch.TorchConfig)(backend=backend),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.worker_count,
                use_gpu=placement.use_gpu,
                resources_per_worker=placement.resources,
            ),
            run_config=ray.train.RunConfig(
                name=directory.name,
                storage_path=directory.parent.path,
                storage_filesystem=directory.filesystem,
                failure_config=ray.train.FailureConfig(controller_failure_limit=start_retries),  # type: ignore[call-arg]
            ),
        )
        try:
            with (
                override_environment({"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": str(_POLL_SECONDS)}),
                preserve_signal_handler(signal.SIGINT),
            ):
                trainer.fit()
        except SystemExit as exit_request:
            if exit_request.code:
                raise
            raise KeyboardInterrupt from None  # on Ctrl-C, Ray Train stops its workers and exits 0


def _train_on_worker(job: _TrainingJob, thread_count: int, backend: str, rendezvous: str | None) -> None:
    context = ray.train.get_context()
    group = WorkerGroup(context.get_world_rank(), context.get_world_size())
    if rendezvous:
        torch.distributed.init_process_group(backend, rendezvous, rank=group.rank, world_size=group.size)
    torch.set_num_threads(thread_count)
    device = ray.train.torch.get_device()
    reported_at = -_REPORT_SECONDS
    for run_index, run in enumerate(job.runs):
        if group.broadcast(run.is_finished()):
            continue
        epochs = run.train(
            group=group, link=job.memory, device=device, checkpoint_seconds=job.checkpoint_seconds
        )
        for history in epochs:
            if not group.broadcast(time.monotonic() - reported_at >= _REPORT_SECONDS):
                continue
            ray.train.report({"run": run_index, "epoch": len(history) - 1, **history[-1]._asdict()})
            if group.is_leader:
                job.progress_queue.put((run_index, history))
            reported_at = time.monotonic()
            if job.stop_file and group.broadcast(group.is_leader and job.stop_file.exists()):
                return


class _SharedGpuBackend(Backend):
    share_cuda_visible_devices = True  # as for Ray's own torch backend: NCCL must see its peers' GPUs


class _NoProcessGroupConfig(ray.train.torch.TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpuBackend
