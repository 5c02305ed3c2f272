"""The decoder processes and loaded models of a worker. A server reuses them across requests."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache

from footage.encoders.devices import select_local_device
from footage.encoders.text import TextEncoder
from footage.extraction.tasks import WorkerConfig
from footage.speech.sources import PASSAGE_ENCODER
from footage.speech.whisper import Transcriber
from footage.video.supervisor import Decoder


class WorkerResources:
    """Each `get_*` method starts its model or processes on first use."""

    def __init__(self, config: WorkerConfig) -> None:
        self.device = device = select_local_device(config.device)
        self.messages: list[str] = []  # pending log messages
        self._timeout_seconds = config.timeout_seconds
        self._decoders: list[Decoder] = []
        thread_count, warn = config.thread_count, self.messages.append
        core_count = max(thread_count, config.decoder_count)
        self.get_engine = cache(lambda network: network.start_network(device, thread_count, warn))
        self.get_transcriber = cache(lambda model, precision: Transcriber(model, core_count, precision))
        self.get_passage_encoder = cache(
            lambda: TextEncoder(PASSAGE_ENCODER, device=device, thread_count=thread_count)
        )

    def get_decoders(self, count: int) -> list[Decoder]:
        self._decoders += [Decoder(self._timeout_seconds) for _ in range(count - len(self._decoders))]
        return self._decoders[:count]

    def close(self) -> None:
        """Terminate the decoders. The models stay loaded, and `get_decoders` still works."""
        while self._decoders:
            self._decoders.pop().close()


_resource_cache: dict[tuple[str, int, float], WorkerResources] = {}
_cache_lock = threading.Lock()
_server_count = 0


@contextmanager
def cache_resources() -> Iterator[None]:
    """Make `acquire_resources` reuse resources, one thread at a time, until this context exits."""
    global _server_count
    _server_count += 1
    try:
        yield
    finally:
        _server_count -= 1
        while _resource_cache and not _server_count:
            _resource_cache.popitem()[1].close()


def is_caching_resources() -> bool:
    return _server_count > 0


@contextmanager
def acquire_resources(config: WorkerConfig) -> Iterator[WorkerResources]:
    if not is_caching_resources():
        with closing(WorkerResources(config)) as resources:
            yield resources
        return
    with _cache_lock:
        key = config.device, config.thread_count, config.timeout_seconds
        resources = _resource_cache[key] = _resource_cache.get(key) or WorkerResources(config)
        try:
            yield resources
        except BaseException:
            resources.close()  # a decoder may be in the middle of a request
            raise
