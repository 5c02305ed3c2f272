"""Resolve a backbone name to its preprocessing and its inference engine."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from footage.encoders import descriptors, model_cache
from footage.encoders.calibration import generate_calibration_images
from footage.encoders.devices import has_gpu_driver
from footage.encoders.engines import Engine, create_torch_engine
from footage.encoders.model_cache import METADATA_FILE, ConversionError, ModelMetadata, get_model_directory
from footage.encoders.names import SHORT_NAMES, ModelSource, Precision, join_revision, split_revision
from footage.encoders.precision import StartedEngine, calibrate_int8, create_cpu_engine, requires_float32
from footage.encoders.preprocessing import Pixels, Preprocessing
from footage.errors import InputError
from footage.progress import log_message

type PrepareFrames = Callable[[Sequence[Pixels]], NDArray[Any]]


@dataclass(frozen=True)
class Backbone:
    """A picklable encoder description. Preprocessing runs in the decoder, and the engine in the worker."""

    name: str  # resolves to the same model on any machine
    weights: str  # a digest that changes whenever the features would
    prepare_frames: PrepareFrames  # a sampled frame and up to `span - 1` following frames -> (inputs, ...)
    span: int = 1
    has_text: bool = False
    source: ModelSource | None = None  # None if preprocessing yields the features itself
    # The digest and width of another backbone, whose features are the network's last output columns.
    plain_weights: str = ""
    plain_width: int = 0
    precision: Precision = "bfloat16"

    @property
    def revision(self) -> str:
        return self.source.revision if self.source else ""

    @property
    def pinned_name(self) -> str:
        """The name with its revision, which resolves to these weights even after the hub changes."""
        return join_revision(self.name, self.revision)

    def start_engine(
        self, device: str, thread_count: int, warn: Callable[[str], None] = log_message
    ) -> Engine:
        """Start the network, and return an engine that outputs only this backbone's columns."""
        engine = self.start_network(device, thread_count, warn).run
        return lambda batch: engine(batch)[:, self.get_columns(self)]

    def includes_features_of(self, other: Backbone) -> bool:
        """Return whether a forward pass of this network also yields the features of `other`."""
        has_same_input = (self.prepare_frames, self.precision) == (other.prepare_frames, other.precision)
        return has_same_input and self.plain_weights == other.weights

    def get_columns(self, backbone: Backbone) -> slice:
        """Return the network's output columns for `backbone`, which is this one or one that it includes."""
        is_included = self.includes_features_of(backbone)
        return slice(-self.plain_width, None) if is_included else slice(-self.plain_width or None)

    def start_network(self, device: str, thread_count: int, warn: Callable[[str], None]) -> StartedEngine:
        if self.source is None:
            return StartedEngine(partial(np.asarray, dtype=np.float32), "float32")
        if read_metadata(self.source).weights != self.weights:
            raise InputError(
                f"{socket.gethostname()} has other weights for {self.name} than the driver. "
                f"Give it the same files and libraries, and clear its {model_cache.get_cache_root()}."
            )
        if device == "cpu":
            try:
                return create_cpu_engine(
                    self.source, "image", self.precision, thread_count, self._make_inputs
                )
            except ConversionError as error:
                warn(str(error))
        from footage.encoders.networks import load_network

        half = device == "cuda" and not requires_float32(self.source, self.precision)
        engine = create_torch_engine(load_network(self.source), device, thread_count, half=half)
        return StartedEngine(engine, "float16" if half else "float32")

    def fill_cpu_cache(self) -> None:
        """Convert and calibrate the network before the workers start, logging each step."""
        if self.source:
            with suppress(ConversionError):  # `start_network` reports it
                calibrate_int8(self.source, "image", self.precision, self._make_inputs)

    def _make_inputs(self) -> list[NDArray[Any]]:
        """Return the int8 calibration batches. The last one is the validation batch."""
        images = list(generate_calibration_images())
        flipped = [self.prepare_frames([image[::-1]])[:1] for image in images[::6]]
        return [*(self.prepare_frames([image])[:1] for image in images), np.concatenate(flipped)]

    def with_views(self, views: int) -> Backbone:
        if not isinstance(self.prepare_frames, Preprocessing) or self.span > 1:
            raise InputError(f"--views needs an image network, which {self.name} is not. Extract it apart.")
        return replace(self, prepare_frames=replace(self.prepare_frames, views=views))


HISTOGRAMS = {
    "colour": Backbone("colour", "colour-1", descriptors.compute_color_histogram),
    "lbp": Backbone("lbp", "lbp-1", descriptors.compute_texture_histogram),
    "motion": Backbone("motion", "motion-1", descriptors.compute_motion_histogram, descriptors.MOTION_SPAN),
}


def find_backbone(name: str) -> Backbone:
    """Resolve `name` to a backbone. The first use of a network on a machine downloads it."""
    if name in HISTOGRAMS:
        return HISTOGRAMS[name]
    requested = ModelSource.from_name(name)
    metadata = read_metadata(requested)
    if (recipe := metadata.recipe) is None:
        raise InputError(f"{name} encodes text, not frames. Name another backbone.")
    short_name, _ = split_revision(name)
    name = short_name if short_name in SHORT_NAMES else str(replace(requested, revision=""))
    source, plain = ModelSource.from_name(metadata.source), (metadata.plain_weights, metadata.plain_width)
    return Backbone(name, metadata.weights, recipe, recipe.span, metadata.has_text, source, *plain)


def read_metadata(source: ModelSource) -> ModelMetadata:
    """Return the cached metadata of `source`, preparing the model first if there is none."""
    file = get_model_directory(source) / METADATA_FILE
    if not file.exists():
        first_part: model_cache.Part = "text" if source.output == "sentences" else "image"
        with suppress(ConversionError):  # `start_network` retries, and reports it
            model_cache.prepare_model(source, "card" if has_gpu_driver() else first_part)
    return ModelMetadata.from_file(file)
