"""Batch the inputs of each network across videos, without moving them between host and device."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from footage.encoders.backbones import Backbone
from footage.extraction.resources import WorkerResources
from footage.video.frame_source import Inputs

_BATCH_SIZES = {"cpu": 8, "mps": 32, "cuda": 256}  # on a CPU, larger batches exceed the cache

type Callback = Callable[[NDArray[np.float32]], None]


class Batcher:
    def __init__(self, resources: WorkerResources) -> None:
        self.batch_size = _BATCH_SIZES[resources.device]
        self.output_bytes = 0
        self._resources = resources
        self._queues: dict[tuple[Backbone, type], list[tuple[Inputs, Callback]]] = defaultdict(list)
        self._sample_counts: Counter[tuple[Backbone, type]] = Counter()

    def add_inputs(self, network: Backbone, inputs: Inputs, sample_count: int, on_vectors: Callback) -> None:
        """Queue `inputs`. `on_vectors` receives a vector for each row, at the latest during `flush`."""
        self._queues[network, type(inputs)].append((inputs, on_vectors))
        self._sample_counts[network, type(inputs)] += sample_count
        if self._sample_counts[network, type(inputs)] >= self.batch_size:
            self._run_network(network, type(inputs))

    def flush(self) -> None:
        for key in list(self._queues):
            self._run_network(*key)

    def _run_network(self, network: Backbone, array_type: type) -> None:
        arrays, callbacks = zip(*self._queues.pop((network, array_type)), strict=True)
        del self._sample_counts[network, array_type]
        concatenate: Callable[..., Any] = np.concatenate
        if array_type is not np.ndarray:
            from torch import cat as concatenate
        inputs = concatenate(arrays)
        engine, stride = self._resources.get_engine(network), max(self.batch_size // network.span, 1)
        vectors = np.concatenate([engine.run(inputs[i : i + stride]) for i in range(0, len(inputs), stride)])
        self.output_bytes += vectors.nbytes
        offsets = np.cumsum([len(array) for array in arrays[:-1]], dtype=int)
        for on_vectors, input_vectors in zip(callbacks, np.split(vectors, offsets), strict=True):
            on_vectors(input_vectors)
