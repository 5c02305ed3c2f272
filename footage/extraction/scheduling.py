"""Run decode requests on a pool of decoders, and prefetch small remote files for them."""

import queue
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from footage.errors import StorageError
from footage.extraction.tasks import VideoTask
from footage.io.media import is_media
from footage.io.storage import FetchedFile, Location
from footage.video.frame_source import FrameRequest, FrameSource
from footage.video.messages import Finished, Outcome, Request, Restarted, Status
from footage.video.supervisor import Decoder

MAX_PREFETCH_BYTES = 2**24  # a remote file up to this size is fetched in one request
_PREFETCH_FILE_COUNT = 8  # in addition to one for each decoder


class Job(NamedTuple):
    task: VideoTask
    request: Request[Any]


class DecodeScheduler:
    """Run `jobs` in order, on one thread for each decoder and its frame source."""

    def __init__(
        self, jobs: Sequence[Job], sources: Sequence[tuple[Decoder, FrameSource]], max_queued_events: int
    ) -> None:
        self._jobs: queue.Queue[Job] = queue.Queue()
        self._events: queue.Queue[tuple[Job, Any]] = queue.Queue(max_queued_events)
        self._part_statuses: dict[int, list[Any]] = defaultdict(list)
        self._prefetcher = _Prefetcher(jobs, len(sources))
        for job in jobs:
            self._jobs.put(job)
        for pair in sources:
            threading.Thread(target=self._run_jobs, args=pair, daemon=True).start()

    def get_event(self) -> tuple[int, Any] | None:
        """Return a task index with a result or `Status`, or None if there is none within a second.

        A task has one `Outcome`. If any of its parts fails or restarts, it is restarted as a single request.
        """
        try:
            (task, request), event = self._events.get(timeout=1)
        except queue.Empty:
            return None
        if isinstance(event, Exception):
            raise event
        if not (isinstance(event, Status) and isinstance(request, FrameRequest) and request.part[1] > 1):
            return task.index, event
        statuses = self._part_statuses[task.index]
        statuses.append(event)
        if sum(isinstance(status, Outcome) for status in statuses) < request.part[1]:
            return None
        if all(isinstance(status, Finished) for status in statuses):
            return task.index, max(statuses, key=lambda status: status.fingerprint)  # only part 0 has one
        self._jobs.put(Job(task, replace(request, part=(0, 1))))
        return task.index, Restarted()

    def close(self) -> None:
        self._events.shutdown(immediate=True)
        self._jobs.shutdown(immediate=True)
        self._prefetcher.executor.shutdown(wait=False, cancel_futures=True)

    def _run_jobs(self, decoder: Decoder, frame_source: FrameSource) -> None:
        with suppress(queue.ShutDown):
            while job := self._jobs.get():
                try:
                    request = replace(job.request, location=self._prefetcher.get_file(job.request.location))
                    source: Any = frame_source if isinstance(request, FrameRequest) else decoder
                    for event in source.decode(request):
                        self._events.put((job, event))
                except Exception as error:
                    self._events.put((job, error))
                    return


class _Prefetcher:
    """Fetch each small remote file once for all of its jobs, ahead of its use."""

    def __init__(self, jobs: Sequence[Job], decoder_count: int) -> None:
        files = (job.request.location for job in jobs if job.task.video.size <= MAX_PREFETCH_BYTES)
        self._files = list(dict.fromkeys(file for file in files if not file.is_local and is_media(file.name)))
        self._indices = {file: index for index, file in enumerate(self._files)}
        self._window = decoder_count + _PREFETCH_FILE_COUNT
        self._lock = threading.Lock()
        self.executor = executor = ThreadPoolExecutor(self._window)
        self._fetch = lru_cache(self._window + decoder_count)(lambda file: executor.submit(file.read_bytes))

    def get_file(self, location: Location) -> Location:
        """Return the fetched file, or else `location`: the decoder then reads it and reports any error."""
        if (index := self._indices.get(location)) is not None:
            with self._lock:
                future, *_ = map(self._fetch, self._files[index : index + self._window])
            with suppress(FileNotFoundError, StorageError):
                return FetchedFile(location.path, location.root, future.result())
        return location
