"""Run extraction tasks, in this process or on Ray, and report their progress."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from cluster.session import is_on_cluster, open_ray_session
from footage.encoders.devices import count_usable_cores, select_local_device
from footage.extraction.resources import acquire_resources, is_caching_resources
from footage.extraction.tasks import Update, VideoTask, WorkerConfig, WorkUnit, select_networks, sort_by_cost
from footage.extraction.worker import Worker
from footage.io.inventory import VideoFile
from footage.io.storage import Location
from footage.progress import log_message, show_progress
from footage.video.messages import Failure
from reelray.settings.extract import DecodeSettings

MIN_RAY_COST = 4000  # in frames through one network; below it, starting Ray takes longer than it saves
_CHECKPOINT_SECONDS = 5
_MAX_PROBED_VIDEOS = 20
_MAX_CPU_DECODERS = 8

type UpdateHandler = Callable[[Iterable[Update]], None]


def should_use_ray(settings: DecodeSettings, *, is_large: bool) -> bool:
    """Return whether to extract on Ray. A server never does, even as a replica on a cluster."""
    return not is_caching_resources() and (is_large or settings.has_explicit_workers or is_on_cluster())


def run_tasks(
    config: WorkerConfig,
    tasks: Sequence[VideoTask],
    settings: DecodeSettings,
    *,
    on_failure: Callable[[VideoFile, Failure], None],
    save_checkpoint: Callable[[], None],
) -> None:
    """Run `tasks`. Each failure calls `on_failure` and, at most once every few seconds, `save_checkpoint`."""
    remaining_passes = Counter(task.video.id for task in tasks)
    seen_keys: set[int | str] = set()  # Ray may deliver an update twice
    lock = threading.Lock()
    checkpoint_time = time.monotonic()

    def handle_updates(updates: Iterable[Update]) -> None:
        nonlocal checkpoint_time
        for update in updates:
            with lock:
                key = update if isinstance(update, str) else update.task_index
                if key in seen_keys:
                    continue
                seen_keys.add(key)
                if isinstance(update, str):
                    log_message(update)
                    continue
                task = tasks[update.task_index]
                remaining_passes[task.video.id] -= 1
                advance(int(remaining_passes[task.video.id] == 0), task.cost)
                if update.failure:
                    on_failure(task.video, update.failure)
                    if time.monotonic() - checkpoint_time > _CHECKPOINT_SECONDS:
                        save_checkpoint()
                        checkpoint_time = time.monotonic()

    if not is_on_cluster() and select_local_device(config.device) == "cpu":
        indices = {index for task in tasks for index in task.destination_indices}
        for network in select_networks(config.destinations, indices):
            network.fill_cpu_cache()  # logs its slow steps, so it must precede the progress bar
    cost, video_count = sum(task.cost for task in tasks), len(remaining_passes)
    is_server = is_caching_resources()
    with show_progress("Extracting", video_count, "videos", cost=cost, quiet_if_quick=is_server) as advance:
        if should_use_ray(settings, is_large=cost >= MIN_RAY_COST and video_count > 1):
            _run_on_ray(config, tasks, settings, handle_updates)
        else:
            core_count = count_usable_cores()
            is_cpu = select_local_device(config.device) == "cpu"
            decoder_count = min(core_count, video_count, _MAX_CPU_DECODERS) if is_cpu else core_count
            config = replace(config, thread_count=core_count, decoder_count=decoder_count)
            with acquire_resources(config) as resources:
                handle_updates(Worker(config, resources).run_unit(WorkUnit(0, sort_by_cost(tasks))))


def _run_on_ray(
    config: WorkerConfig, tasks: Sequence[VideoTask], settings: DecodeSettings, on_updates: UpdateHandler
) -> None:
    from cluster.extraction import extract_on_ray
    from cluster.storage_check import check_storage_access

    with open_ray_session(verbose=settings.verbose):
        if is_on_cluster():
            stride = len(tasks) // _MAX_PROBED_VIDEOS + 1
            videos = [Location.from_path(task.video.uri) for task in tasks[::stride]]
            check_storage_access(config.destinations[0].directory, videos)
        extract_on_ray(config, tasks, on_updates, workers=settings.workers, max_workers=settings.max_workers)
