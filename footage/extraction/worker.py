"""The event loop of an extraction worker: it routes decoded data to extractors, and saves periodically."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any

from footage.errors import InputError, ReelrayError, StorageError
from footage.extraction.batching import Batcher
from footage.extraction.checkpoints import PartialResult
from footage.extraction.extractors import Context, Extractor, create_extractor
from footage.extraction.resources import WorkerResources
from footage.extraction.scheduling import DecodeScheduler, Job
from footage.extraction.shard_writer import ShardWriter, record_precision
from footage.extraction.tasks import TaskEnded, Update, VideoTask, WorkerConfig, WorkUnit
from footage.features.shards import SHARD_BYTES
from footage.features.store import SPEC_FILE
from footage.io.retries import retry_storage
from footage.io.storage import Location
from footage.video.frame_source import FrameSource
from footage.video.messages import Finished, InfrastructureFailure, Outcome, Restarted, VideoFailure

SAVE_INTERVAL_SECONDS = 15.0
_MAX_CONSECUTIVE_FAILURES = 3


class Worker:
    """Extract units of tasks. `frame_sources` has one item for each decoder, and defaults to the decoders."""

    def __init__(
        self, config: WorkerConfig, resources: WorkerResources, frame_sources: Sequence[FrameSource] = ()
    ) -> None:
        decoders = resources.get_decoders(config.decoder_count)
        for directory in (destination.directory for destination in config.destinations):
            if not (directory / SPEC_FILE).exists():  # the shards would stay on this node
                raise InputError(f"{socket.gethostname()} cannot reach {directory}. Use shared storage.")
        self._config = config
        self._resources = resources
        self._sources = list(zip(decoders, frame_sources or decoders, strict=True))
        self._batcher = Batcher(resources)
        record_once = cache(partial(record_precision, config))
        self._context = Context(config.destinations, resources, self._batcher, record_once)
        self._active: dict[int, Extractor[Any]] = {}  # by task index
        self._finished: list[tuple[Extractor[Any], Finished]] = []
        self._failures: list[InfrastructureFailure] = []  # consecutive, across tasks

    def run_unit(self, unit: WorkUnit) -> Iterator[Update]:
        """Run the unstored tasks of `unit`. An exception invalidates the worker and its decoders."""
        writer = ShardWriter(self._config.destinations, unit)
        jobs = list(self._start_tasks(writer.remaining_tasks))
        yield from (TaskEnded(task.index) for task in unit.tasks if task.index not in self._active)
        save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        with closing(DecodeScheduler(jobs, self._sources, 2 * self._batcher.batch_size)) as scheduler:
            while self._active:
                if task_event := scheduler.get_event():
                    yield from self._handle_event(*task_event)
                must_abort = len(self._failures) >= _MAX_CONSECUTIVE_FAILURES
                is_save_due = time.monotonic() > save_time or self._batcher.output_bytes > SHARD_BYTES
                if is_save_due or must_abort or not self._active:
                    self._save_results(writer)
                    save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
                while self._resources.messages:
                    yield self._resources.messages.pop(0)
                if must_abort:
                    failure = self._failures[-1]
                    raise (StorageError if failure.is_transient else ReelrayError)(
                        f"{failure.cause} Finished work is kept: fix that and run the same command again."
                    )

    def _start_tasks(self, tasks: Sequence[VideoTask]) -> Iterator[Job]:
        checkpoint_files = set(retry_storage(self._config.checkpoint_directory.list_files))
        # Decoding is the bottleneck only on an accelerator, so only there do decoders share a video.
        max_parts = 1 if self._resources.device == "cpu" else len(self._sources)
        for task in tasks:
            result = PartialResult(task, self._config)
            if result.checkpoint_file in checkpoint_files:
                result.load_checkpoint()
            extractor = self._active[task.index] = create_extractor(self._context, result)
            for request in extractor.create_requests(Location.from_path(task.video.uri), max_parts):
                yield Job(task, request)

    def _handle_event(self, task_index: int, event: object) -> Iterator[Update]:
        extractor = self._active[task_index]
        task = extractor.result.task
        if isinstance(event, Restarted):
            extractor.result.delete_checkpoint()
            self._active[task_index] = create_extractor(self._context, PartialResult(task, self._config))
        elif isinstance(event, Outcome):
            del self._active[task_index]
            self._failures = [*self._failures, event] if isinstance(event, InfrastructureFailure) else []
            if isinstance(event, VideoFailure):
                event = replace(event, cause=extractor.failure_prefix + event.cause)
            elif isinstance(event, Finished):
                self._finished.append((extractor, event))
                if event.warning:
                    yield f"{task.video.id}: {extractor.warning_prefix}{event.warning}"
            yield TaskEnded(task_index, None if isinstance(event, Finished) else event)
        else:
            extractor.process(event)

    def _save_results(self, writer: ShardWriter) -> None:
        self._batcher.flush()
        writer.write_shards([extractor.collect_features(outcome) for extractor, outcome in self._finished])
        self._finished.clear()
        self._batcher.output_bytes = 0
        for extractor in self._active.values():
            extractor.result.save_checkpoint()
