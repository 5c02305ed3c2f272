"""Detect blank and repeated frames by comparing downsampled copies."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from footage.encoders.preprocessing import Pixels

DownsampledFrame = NDArray[np.int16]  # (36, 64, 3)

_MIN_TRAILING_REPEATS = 4  # samples
_SIZE = 64, 36  # width, height
_NOISE_LEVELS = 6  # the change in a block's mean that compression and grain can cause
_BLACK_LEVEL, _WHITE_LEVEL = 24, 230


def downsample_frame(pixels: Pixels) -> DownsampledFrame:
    step = max(pixels.shape[0] // 360, 1)
    return np.asarray(Image.fromarray(pixels[::step, ::step]).resize(_SIZE, Image.Resampling.BOX), np.int16)


def filter_redundant_frames[S](
    samples: Iterable[S | None], downsample: Callable[[S], DownsampledFrame], *, is_resumed: bool = False
) -> Iterator[S | None]:
    """Yield the `samples` that are neither blank nor a repeat of the last one yielded. `None` is a restart.

    An entirely blank video retains its first sample. A video that ends in a long run of repeats retains its
    last, which records the duration of that shot.
    """
    reference = first_blank = None
    repeats: deque[S] = deque(maxlen=_MIN_TRAILING_REPEATS)
    for sample in samples:
        if sample is None:
            reference = first_blank = None
            repeats.clear()
            is_resumed = False
            yield None
            continue
        frame = downsample(sample)
        # Both tests use the extreme block, so one line of text or a small moving object is significant.
        if np.ptp(frame) <= _NOISE_LEVELS and not _BLACK_LEVEL < frame.mean() < _WHITE_LEVEL:
            first_blank = sample if first_blank is None else first_blank
        elif reference is None or np.abs(frame - reference).max() > _NOISE_LEVELS:
            reference = frame
            repeats.clear()
            yield sample
        else:
            repeats.append(sample)
    if len(repeats) == _MIN_TRAILING_REPEATS:
        yield repeats[-1]
    if first_blank is not None and reference is None and not is_resumed:
        yield first_blank
