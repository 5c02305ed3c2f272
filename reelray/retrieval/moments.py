"""Shot detection, and the moment vector of each frame, which a query is scored against."""

from typing import NamedTuple

import numpy as np

from linear.pooling import normalize_rows

_CUT_THRESHOLD = 0.4  # on a scale from the similarity of unrelated frames (0) to that of equal ones (1)
_MAX_BASELINE_SIMILARITY = 0.7  # cosine; a video with a higher mean is treated as one scene
_SHOT_WEIGHT = 0.5  # the frame's own weight is 1
_SHORT_VIDEO_SECONDS = 10  # beyond this, the weight of the video's embedding falls quadratically
_MAX_VIDEO_WEIGHT = 0.8
_MAX_REPEAT_INTERVALS = 4.5  # extraction stores the last sample of any longer final run of repeats


class Shots(NamedTuple):
    first_frames: np.ndarray
    starts: np.ndarray  # seconds
    ends: np.ndarray

    def assign_frames(self, frame_count: int) -> np.ndarray:
        """Return the shot index of each frame."""
        return np.searchsorted(self.first_frames, np.arange(frame_count), side="right") - 1


def find_shots(
    vectors: np.ndarray, timestamps: np.ndarray, interval: float | None, duration_seconds: float | None
) -> Shots:
    """Split a video into shots, given the `vectors` (frames, width) sampled at `timestamps` (seconds).

    A cut lies halfway between two samples. In a gap longer than the sampling `interval`, the earlier sample
    was repeated. The last shot ends at `duration_seconds`, unless that is unknown or the video has a long
    blank ending.
    """
    directions = normalize_rows(vectors)
    baseline = min(float(np.square(directions.mean(axis=0)).sum()), _MAX_BASELINE_SIMILARITY)
    similarities = np.einsum("ij,ij->i", directions[1:], directions[:-1])
    cuts = 1 + np.flatnonzero(similarities < baseline + _CUT_THRESHOLD * (1 - baseline))
    gaps = np.minimum(np.diff(timestamps), interval or np.inf)
    boundaries = timestamps[cuts] - gaps[cuts - 1] / 2
    end = timestamps[-1] + (gaps[-1] / 2 if len(gaps) else 0)
    max_repeat_seconds = _MAX_REPEAT_INTERVALS * (interval or np.inf)
    if duration_seconds and duration_seconds - timestamps[-1] <= max_repeat_seconds:
        end = duration_seconds
    start = timestamps[0] - interval / 2 if interval and timestamps[0] > interval else 0  # a blank opening
    return Shots(np.append(0, cuts), np.append(start, boundaries), np.append(boundaries, end))


def compute_moment_vectors(frames: np.ndarray, shots: Shots, video_embedding: np.ndarray) -> np.ndarray:
    """Blend each of the frame embeddings `frames` with the mean of its shot and with `video_embedding`."""
    shot_means = normalize_rows(np.add.reduceat(frames, shots.first_frames))
    moments = normalize_rows(frames + _SHOT_WEIGHT * shot_means[shots.assign_frames(len(frames))])
    weight = _MAX_VIDEO_WEIGHT * min((_SHORT_VIDEO_SECONDS / max(shots.ends[-1], 1e-9)) ** 2, 1)
    return (weight * video_embedding + (1 - weight) * moments).astype(np.float32)
