"""Pool a video's frames, or a text's sentences, into one vector."""

import numpy as np

from footage.features.spec import Pooling


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """L2-normalize `rows` along the last axis. Zero vectors are unchanged."""
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-30)


def compute_segment_means(vectors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the mean of each segment `vectors[offsets[i]:offsets[i + 1]]`."""
    if len(vectors) == len(offsets) - 1:
        return vectors
    return np.add.reduceat(vectors, offsets[:-1]) / np.diff(offsets).astype(vectors.dtype)[:, None]


def compute_mean_directions(vectors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the normalized mean of each segment's normalized `vectors`."""
    return normalize_rows(compute_segment_means(normalize_rows(vectors), offsets))


def pool_frames(frames: np.ndarray, rule: Pooling) -> np.ndarray:
    """Pool `frames` (frames, width) into a vector of length `get_pooled_width(width, rule)`."""
    if rule == "joined":
        return frames[[0, len(frames) // 2, -1]].ravel()
    mean = frames[0] if len(frames) == 1 else frames.mean(axis=0)
    return normalize_rows(mean) if rule == "unit-mean" else mean


def get_pooled_width(width: int, rule: Pooling) -> int:
    return 3 * width if rule == "joined" else width
