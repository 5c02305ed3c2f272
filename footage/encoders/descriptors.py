"""Hand-crafted descriptors: colour, texture and motion histograms. Each component histogram sums to 1."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from footage.encoders.preprocessing import Pixels

MOTION_SPAN = 4  # frames; the first is compared with the last

_TEXTURE_SIZES = ((320, 240), (160, 120))
_MOTION_BLOCKS = (80, 44)  # columns, rows
_NOISE_THRESHOLD = 2  # gray levels; a change up to this is codec noise
_NEIGHBOR_OFFSETS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))  # around (1, 1)
_PAIRS = tuple(combinations(range(4), 2))


def compute_color_histogram(frames: Sequence[Pixels]) -> NDArray[np.float32]:
    """Return the fraction of pixels at each red, green and blue level, shaped (1, 768)."""
    counts = np.array([Image.fromarray(frames[0]).histogram()], np.float32)
    return counts / np.float32(frames[0].size // 3)


def compute_texture_histogram(frames: Sequence[Pixels]) -> NDArray[np.float32]:
    """Return local binary pattern histograms at two scales, (1, 118). 58 of 59 bins are uniform patterns."""
    gray = Image.fromarray(frames[0]).convert("L")
    images = (np.asarray(gray.resize(size, Image.Resampling.BOX)) for size in _TEXTURE_SIZES)
    return np.hstack([_make_histogram(_UNIFORM_BIN[compute_binary_patterns(image)], 59) for image in images])


def compute_motion_histogram(frames: Sequence[Pixels]) -> NDArray[np.float32]:
    """Return a (1, 6075) histogram over 2x2 groups of blocks, by brightness order and brightness change.

    Four values have 75 orders, ties included. Each darkens, stays or brightens: 81 combinations.
    """
    first, last = (_average_blocks(frames[index]) for index in (0, min(MOTION_SPAN, len(frames)) - 1))
    change = np.sign(last - first) * (np.abs(last - first) > _NOISE_THRESHOLD) + 1
    order = np.searchsorted(_ORDERS, _encode_order(first))
    return _make_histogram(81 * order + 3 ** np.arange(4) @ change, 75 * 81)


def compute_binary_patterns(gray: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a code for each interior pixel of `gray`, with a bit per neighbor that is at least as bright."""
    center = gray[1:-1, 1:-1]
    codes = np.zeros_like(center)
    for bit, (row, column) in enumerate(_NEIGHBOR_OFFSETS):
        neighbor = gray[row : row + center.shape[0], column : column + center.shape[1]]
        codes |= (neighbor >= center).view(np.uint8) << bit
    return codes


def _average_blocks(pixels: Pixels) -> NDArray[np.int64]:
    """Return the mean brightness of the blocks of each 2x2 group, shaped (4, groups)."""
    blocks = np.asarray(Image.fromarray(pixels).convert("L").resize(_MOTION_BLOCKS, Image.Resampling.BOX))
    return np.array([blocks[row::2, column::2].ravel() for row, column in product((0, 1), (0, 1))], np.int64)


def _encode_order(values: NDArray[np.int64]) -> NDArray[np.int64]:
    signs = [np.sign(values[a] - values[b]) + 1 for a, b in _PAIRS]
    return 3 ** np.arange(len(_PAIRS)) @ np.array(signs)


def _make_histogram(bins: NDArray[np.integer], bin_count: int) -> NDArray[np.float32]:
    return (np.bincount(bins.ravel(), minlength=bin_count) / bins.size).astype(np.float32)[None]


# A pattern is uniform if its circular bit string has at most two transitions. All others share the last bin.
_CODES = np.arange(256, dtype=np.uint8)
_IS_UNIFORM = np.bitwise_count(_CODES ^ (_CODES << 1 | _CODES >> 7)) <= 2
_UNIFORM_BIN = np.where(_IS_UNIFORM, np.cumsum(_IS_UNIFORM) - 1, 58).astype(np.uint8)
_ORDERS = np.unique(_encode_order(np.array(list(product(range(4), repeat=4))).T))
