"""The partial result of a task, and the checkpoint from which a long video resumes after a kill."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from footage.digest import compute_digest
from footage.extraction.tasks import VideoTask, WorkerConfig
from footage.features.shards import TranscriptSegment, VideoFeatures
from footage.io.arrays import Arrays, pack_arrays, read_cached_arrays
from footage.io.retries import retry_storage
from footage.video.messages import Finished


class Chunk(NamedTuple):
    seconds: NDArray[np.float64]  # (rows,)
    vectors: NDArray[np.float32]  # (rows, width)


class PartialResult:
    def __init__(self, task: VideoTask, config: WorkerConfig) -> None:
        spec_keys = [config.destinations[index].spec.key for index in task.destination_indices]
        self.task = task
        file_name = f"{compute_digest(task.video, spec_keys)}.safetensors"
        self.checkpoint_file = config.checkpoint_directory / file_name
        self.after_seconds = -1.0  # decoding can resume after this timestamp; negative if it cannot
        self.chunks: dict[int, list[Chunk]] = {index: [] for index in task.destination_indices}
        self.segments: list[TranscriptSegment] = []  # one for each row, for speech and subtitles

    def to_features(self, outcome: Finished) -> dict[int, VideoFeatures]:
        """Return the video's features by destination index."""
        video = self.task.video._replace(fingerprint=outcome.fingerprint)
        rows = VideoFeatures.create_empty(video)._replace(
            transcript=self.segments,
            decode_warning=outcome.warning,
            duration_seconds=outcome.duration_seconds,
        )
        return {index: rows._replace(**_concatenate_chunks(chunks)) for index, chunks in self.chunks.items()}

    def save_checkpoint(self) -> None:
        if self.after_seconds >= 0:
            arrays: Arrays = {}
            for index, chunks in enumerate(self.chunks.values()):
                arrays |= {f"{index}.{name}": array for name, array in _concatenate_chunks(chunks).items()}
            data = pack_arrays(arrays, after=self.after_seconds, wordings=self.segments)
            retry_storage(self.checkpoint_file.write_bytes, data)

    def delete_checkpoint(self) -> None:
        if self.after_seconds >= 0:
            retry_storage(self.checkpoint_file.delete)

    def load_checkpoint(self) -> None:
        arrays, metadata = read_cached_arrays(self.checkpoint_file) or ({}, {})
        self.after_seconds = metadata.get("after", -1.0)
        self.segments = [TranscriptSegment(*segment) for segment in metadata.get("wordings", ())]
        for index, chunks in enumerate(self.chunks.values()):
            if len(arrays.get(f"{index}.seconds", ())):
                chunks.append(Chunk(arrays[f"{index}.seconds"], arrays[f"{index}.vectors"]))


def _concatenate_chunks(chunks: list[Chunk]) -> dict[str, Any]:
    return dict(zip(Chunk._fields, map(np.concatenate, zip(*chunks, strict=True)), strict=False))
