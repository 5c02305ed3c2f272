"""Temporal features that a video's mean frame omits: the direction, variance and rate of change."""

import numpy as np

ORDER = "order"
SPREAD = "spread"
PACE = "pace"
CHANGE_FEATURES = (ORDER, SPREAD, PACE)

_LAGS = (1, 2, 4, 8, 16)  # frames; a quarter, a half and the whole of the video follow
_MIN_DISTANCE = 1e-3  # a smaller distance between frames, as a fraction of their norm, counts as zero
_PACE_WIDTH = 22


def compute_change_features(frames: np.ndarray, offsets: np.ndarray) -> dict[str, np.ndarray]:
    """Return each feature with a row for each video i, which is `frames[offsets[i]:offsets[i + 1]]`.

    order    each dimension's slope over time, which changes sign if the video is reversed
    spread   the square root of each dimension's standard deviation over time
    pace     the distances between frames at several lags, and statistics of consecutive steps
    """
    lengths = np.diff(offsets)
    widths = {ORDER: frames.shape[1], SPREAD: frames.shape[1], PACE: _PACE_WIDTH}
    features = {name: np.empty((len(lengths), width), np.float32) for name, width in widths.items()}
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        frame_indices = np.arange(max(length, 2)).clip(max=length - 1)  # repeats a single frame
        videos = frames[offsets[rows, None] + frame_indices]  # (videos, frames, width)
        videos /= _compute_norms(videos).mean(axis=1).clip(1e-30)[:, None, None]
        slopes = _compute_slopes(videos)
        variances = videos.var(axis=1)
        features[ORDER][rows] = slopes
        features[SPREAD][rows] = variances**0.25
        trend = np.square(slopes).sum(axis=1) / (variances.sum(axis=1) + _MIN_DISTANCE**2)
        distances = _compute_lag_distances(videos)
        features[PACE][rows] = np.column_stack([*distances, *_compute_step_statistics(videos), trend])
    return features


def _compute_slopes(series: np.ndarray) -> np.ndarray:
    """Return the covariance of `series` with unit-variance time, along axis 1."""
    time = np.linspace(-1, 1, series.shape[1], dtype=series.dtype)
    time = (time - time.mean()) / (time.std() or 1)
    return np.einsum("t,vt...->v...", time, series) / len(time)


def _compute_lag_distances(videos: np.ndarray) -> list[np.ndarray]:
    """Return the log mean distance at each lag, then each one's difference from that of the first lag."""
    length = videos.shape[1]
    lags = np.clip([*_LAGS, length // 4, length // 2, length - 1], 1, length - 1).tolist()
    means = {lag: _compute_norms(videos[:, lag:] - videos[:, :-lag]).mean(axis=1) for lag in set(lags)}
    logs = [np.log(means[lag] + _MIN_DISTANCE) for lag in lags]
    return [*logs, *(log - logs[0] for log in logs[1:])]


def _compute_step_statistics(videos: np.ndarray) -> list[np.ndarray]:
    """Return the quantiles, deviation and slope of the log step norms, and successive steps' mean cosine."""
    steps = np.diff(videos, axis=1)
    norms = _compute_norms(steps) + _MIN_DISTANCE
    logs = np.log(norms)
    cosines = np.einsum("vtw,vtw->vt", steps[:, 1:], steps[:, :-1]) / (norms[:, 1:] * norms[:, :-1])
    cosine = cosines.sum(axis=1) / max(cosines.shape[1], 1)
    return [*np.quantile(logs, [0.1, 0.5, 0.9], axis=1), logs.std(axis=1), _compute_slopes(logs), cosine]


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("vtw,vtw->vt", vectors, vectors))
