"""Temporal segments over stored frames: a random frame of each for training, their means for inference."""

from torch import Tensor

from semnet.config import Architecture
from semnet.sequences import Sequences, enumerate_steps


def compute_segment_sizes(lengths: Tensor, architecture: Architecture) -> Sequences:
    """Split videos of `lengths` frames into near-equal segments, and return each segment's frame count."""
    counts = (lengths + architecture.frames_per_segment - 1) // architecture.frames_per_segment
    counts = counts.clamp(min=architecture.fewest_segments).clamp(max=architecture.max_segments)
    counts = counts.minimum(lengths)
    video_indices, positions = enumerate_steps(counts)
    frame_counts, divisors = lengths[video_indices], counts[video_indices]
    return Sequences(
        (positions + 1) * frame_counts // divisors - positions * frame_counts // divisors, counts
    )


def average_segments(videos: Sequences, architecture: Architecture) -> Sequences:
    """Return each segment's mean frame."""
    sizes = compute_segment_sizes(videos.lengths, architecture)
    return Sequences(Sequences(videos.values, sizes.values).compute_means(), sizes.lengths)


def select_middle_frames(videos: Sequences, architecture: Architecture) -> Sequences:
    """Return each segment's middle frame. Means would vary less than the frames sampled in training."""
    sizes = compute_segment_sizes(videos.lengths, architecture)
    return Sequences(videos.values[sizes.values.cumsum(0) - (sizes.values + 1) // 2], sizes.lengths)


def sample_segments(
    videos: Sequences, rows: Tensor, uniforms: Tensor, architecture: Architecture
) -> Sequences:
    """Sample one augmentation of one frame uniformly from each segment of the videos in `rows`.

    `videos.values` is (frames, augmentations, size). `uniforms`, uniform on [0, 1), is (rows, max_segments).
    """
    sizes = compute_segment_sizes(videos.lengths[rows], architecture)
    video_indices, positions = enumerate_steps(sizes.lengths)
    offsets = sizes.values.cumsum(0) - sizes.values
    first_frames = videos.starts[rows][video_indices] + offsets - offsets[sizes.starts][video_indices]
    augmentation_count = videos.values.shape[1]
    choices = (uniforms[video_indices, positions] * sizes.values * augmentation_count).long()
    indices = first_frames * augmentation_count + choices
    return Sequences(videos.values.flatten(0, 1).index_select(0, indices), sizes.lengths)
