"""Split audio into blocks of a few minutes, which are transcribed and checkpointed one at a time."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from footage.io.storage import Location
from footage.video.audio import read_audio

SAMPLE_RATE = 16_000  # in Hz
BLOCK_SECONDS = 240
_SPLIT_RANGE_SECONDS = 15  # a block ends at the quietest window this close to its maximum length
_WINDOW_SIZE = SAMPLE_RATE // 4


def read_audio_blocks(
    video: Location, on_progress: Callable[[], None]
) -> Iterator[tuple[float, NDArray[np.float32]]]:
    """Yield each block's start in seconds, and its mono samples at `SAMPLE_RATE`."""
    chunks: list[NDArray[np.float32]] = []
    buffered_count = offset = 0
    for samples in read_audio(video, SAMPLE_RATE, "mono", on_progress=on_progress):
        chunks.append(samples[0])
        buffered_count += samples.shape[1]
        while buffered_count >= BLOCK_SECONDS * SAMPLE_RATE:
            buffer = np.concatenate(chunks)
            split_index = _find_split_index(buffer)
            yield offset / SAMPLE_RATE, buffer[:split_index]
            chunks = [buffer[split_index:]]
            buffered_count -= split_index
            offset += split_index
    if buffered_count:
        yield offset / SAMPLE_RATE, np.concatenate(chunks)


def _find_split_index(samples: NDArray[np.float32]) -> int:
    min_index = (BLOCK_SECONDS - _SPLIT_RANGE_SECONDS) * SAMPLE_RATE
    windows = samples[min_index : BLOCK_SECONDS * SAMPLE_RATE].reshape(-1, _WINDOW_SIZE)
    return min_index + int(np.square(windows).sum(axis=1).argmin()) * _WINDOW_SIZE + _WINDOW_SIZE // 2
