"""Pillow's antialiased resize as matrix products. Pillow's own loops are scalar, and up to twice as slow."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Each filter's support radius, and its weight as a function of the distance within that radius.
FILTERS: dict[str, tuple[int, Callable[[NDArray], NDArray]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, lambda x: np.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, ((2.5 - x / 2) * x - 4) * x + 2)),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}
_BAND_SIZE = 8  # output lines per matrix product, so that their input lines stay in the CPU cache


def resample_image(
    pixels: NDArray[np.uint8], corner: NDArray, extent: NDArray, shape: NDArray, filter: str
) -> NDArray[np.uint8]:
    """Resize the box at `corner`, of size `extent`, to `shape`. All are (y, x); the box may be fractional.

    The horizontal pass runs first and is rounded, as in Pillow and torchvision. ResNet features depend on it.
    """
    tops, row_weights = _compute_bands(pixels.shape[0], corner[0], extent[0], shape[0], filter, 1)
    lefts, column_weights = _compute_bands(pixels.shape[1], corner[1], extent[1], shape[1], filter, 3)
    rows = pixels[tops[0] : tops[-1] + row_weights.shape[2]]
    resized_rows = _apply_weights(rows.reshape(len(rows), -1).T, lefts, column_weights)[: 3 * shape[1]]
    resized = _apply_weights(resized_rows.T, tops - tops[0], row_weights)[: shape[0]]
    return resized.astype(np.uint8).reshape(*shape, 3)


def _apply_weights(lines: NDArray, starts: NDArray, weights: NDArray) -> NDArray[np.float32]:
    """Return the weighted sums of `lines`, rounded and clipped to integer levels."""
    bands, height, window = weights.shape
    blended = np.empty((bands, height, lines.shape[1]), np.float32)
    for start, band, out in zip(starts, weights, blended, strict=True):
        np.matmul(band, lines[start : start + window].astype(np.float32, copy=False), out)
    blended += 0.5
    return np.floor(blended, out=blended).clip(0, 255, out=blended).reshape(bands * height, -1)


@lru_cache(maxsize=32)
def _compute_bands(
    size: int, start: float, extent: float, count: int, filter: str, channels: int
) -> tuple[NDArray, NDArray]:
    """Return each band's first input line, (bands,), and its weights, (bands, outputs, inputs)."""
    (radius, weight), step = FILTERS[filter], extent / count
    scale = max(step, 1)
    lines = np.arange(count + -count % _BAND_SIZE).clip(max=count - 1).reshape(-1, _BAND_SIZE)
    centers = start + (lines + 0.5) * step - 0.5
    window = min(int((_BAND_SIZE - 1) * step + 2 * radius * scale) + 2, size)
    starts = (centers[:, 0] - radius * scale).astype(int).clip(0, size - window)
    distances = np.abs(starts[:, None, None] + np.arange(window) - centers[:, :, None]) / scale
    weights = np.where(distances < radius, weight(distances), 0)
    weights /= weights.sum(axis=2, keepdims=True)
    return channels * starts, np.kron(weights, np.eye(channels)).astype(np.float32)
