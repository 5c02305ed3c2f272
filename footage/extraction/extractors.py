"""One extractor for each modality: frames, speech and subtitles. An instance serves one task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from footage.encoders.backbones import Backbone
from footage.extraction.batching import Batcher
from footage.extraction.checkpoints import Chunk, PartialResult
from footage.extraction.resources import WorkerResources
from footage.extraction.tasks import Destination, estimate_frame_count, select_networks
from footage.features.shards import TranscriptSegment, VideoFeatures
from footage.io.storage import Location
from footage.speech.passages import Passage
from footage.speech.sources import SPEECH, TranscriptSource
from footage.speech.text import strip_optional_marks
from footage.video.frame_source import FrameBatch, FrameRequest
from footage.video.messages import AudioBlock, AudioRequest, Finished, Request, SubtitleRequest
from footage.video.redundancy import DownsampledFrame, filter_redundant_frames

MIN_SPLIT_BYTES = 2**24
_MIN_FRAMES_PER_PART = 4


class Context(NamedTuple):
    """The state that the extractors of one worker share."""

    destinations: Sequence[Destination]
    resources: WorkerResources
    batcher: Batcher
    record_precision: Callable[[int, str], None]  # takes a destination index and a precision such as "int8"


class Extractor[Decoded](Protocol):
    """Add the vectors of a decoder's `Decoded` values to `result`."""

    result: PartialResult
    failure_prefix: str = ""
    warning_prefix: str = ""

    def create_requests(self, location: Location, max_parts: int) -> Sequence[Request[Decoded]]:
        """Return up to `max_parts` requests, which run in parallel and cover the rest of the video."""

    def process(self, decoded: Decoded, /) -> None: ...

    def collect_features(self, outcome: Finished) -> dict[int, VideoFeatures]:
        """Return the features by destination index. The batcher must have been flushed."""
        return self.result.to_features(outcome)


def create_extractor(context: Context, result: PartialResult) -> Extractor[Any]:
    source = context.destinations[result.task.destination_indices[0]].backbone
    if not isinstance(source, TranscriptSource):
        return FrameExtractor(context, result)
    return (SpeechExtractor if source.speech_model else SubtitleExtractor)(context, result)


class FrameExtractor(Extractor[FrameBatch]):
    warning_prefix = "damaged: "

    def __init__(self, context: Context, result: PartialResult) -> None:
        self._context, self.result = context, result
        self._part_count = 1
        self._downsampled_frames: dict[float, DownsampledFrame] = {}
        self._columns = select_networks(context.destinations, result.task.destination_indices)

    def create_requests(self, location: Location, max_parts: int) -> list[FrameRequest]:
        video, after_seconds = self.result.task.video, self.result.after_seconds
        spec = self._context.destinations[self.result.task.destination_indices[0]].spec
        if after_seconds < 0 and video.size >= MIN_SPLIT_BYTES:
            self._part_count = min(estimate_frame_count(video, spec) // _MIN_FRAMES_PER_PART, max_parts) or 1
        preprocessing = [network.prepare_frames for network in self._columns]
        span = max(network.span for network in self._columns)
        parts = ((index, self._part_count) for index in range(self._part_count))
        return [
            FrameRequest(location, spec.sampling, preprocessing, span, part, after_seconds=after_seconds)
            for part in parts
        ]

    def process(self, batch: FrameBatch) -> None:
        if self._part_count == 1:  # parts arrive out of order, so they cannot be checkpointed
            self.result.after_seconds = batch.pts_seconds[-1]
        self._downsampled_frames.update(zip(batch.pts_seconds, batch.downsampled_frames, strict=False))
        for network, inputs in zip(self._columns, batch.inputs, strict=True):
            on_vectors = partial(self._add_vectors, network, batch.pts_seconds)
            self._context.batcher.add_inputs(network, inputs, len(batch.pts_seconds), on_vectors)

    def collect_features(self, outcome: Finished) -> dict[int, VideoFeatures]:
        if self._part_count > 1:  # order and filter the samples as a single decoder does
            frames = self._downsampled_frames
            redundant = frames.keys() - filter_redundant_frames(sorted(frames), frames.__getitem__)
            for chunks in self.result.chunks.values():
                by_timestamp = {float(chunk.seconds[0]): chunk for chunk in chunks}
                chunks[:] = [by_timestamp[seconds] for seconds in sorted(by_timestamp.keys() - redundant)]
        return self.result.to_features(outcome)

    def _add_vectors(self, network: Backbone, pts_seconds: list[float], vectors: NDArray[np.float32]) -> None:
        by_sample = vectors.reshape(len(pts_seconds), -1, vectors.shape[1])
        for index, columns in self._columns[network].items():
            self._context.record_precision(index, self._context.resources.get_engine(network).precision)
            for seconds, rows in zip(pts_seconds, by_sample, strict=True):
                self.result.chunks[index].append(Chunk(np.full(len(rows), seconds), rows[:, columns]))


class SpeechExtractor(Extractor[AudioBlock]):
    failure_prefix = f"{SPEECH}: "

    def __init__(self, context: Context, result: PartialResult) -> None:
        self._context, self.result = context, result

    def create_requests(self, location: Location, max_parts: int) -> list[AudioRequest]:
        return [AudioRequest(location, after_seconds=self.result.after_seconds)]

    def process(self, block: AudioBlock) -> None:
        (index,) = self.result.task.destination_indices
        spec, resources = self._context.destinations[index].spec, self._context.resources
        transcriber = resources.get_transcriber(TranscriptSource.from_spec(spec).speech_model, spec.precision)
        self._context.record_precision(index, transcriber.precision)
        _add_passages(self.result, transcriber(block.samples, block.start_seconds), resources)
        self.result.after_seconds = block.start_seconds


class SubtitleExtractor(Extractor[list[Passage]]):
    def __init__(self, context: Context, result: PartialResult) -> None:
        self._context, self.result = context, result

    def create_requests(self, location: Location, max_parts: int) -> list[SubtitleRequest]:
        return [SubtitleRequest(location, self.result.task.subtitle_uris)]

    def process(self, passages: list[Passage]) -> None:
        if not self.result.segments:  # a retried request delivers all passages again
            _add_passages(self.result, passages, self._context.resources)


def _add_passages(result: PartialResult, passages: Sequence[Passage], resources: WorkerResources) -> None:
    if passages:
        texts = [strip_optional_marks(passage.text) for passage in passages]
        vectors = resources.get_passage_encoder().encode(texts)
        (chunks,) = result.chunks.values()
        chunks.append(Chunk(np.array([passage.start for passage in passages]), vectors))
        result.segments += [TranscriptSegment(passage.end, passage.text) for passage in passages]
