"""Frames and stored features, for use from Python."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from footage.encoders.preprocessing import Pixels
from footage.errors import VideoError
from footage.io.storage import Location, PathLike
from footage.video.frames import Sample, SampleRequest, read_samples
from footage.video.sampling import DEFAULT_SAMPLING
from reelray.settings.extract import ExtractSettings
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.opening import open_workspace


@dataclass(frozen=True)
class SampledFrames:
    """The result of `sample_frames`.

    Attributes:
        pixels: Upright RGB uint8 frames of shape (height, width, 3). Sizes may change within a video.
        seconds: Shape (frames,). Each frame's presentation time, from the first frame shown.
        loss: A description of the frames skipped in a damaged video; otherwise empty.
    """

    pixels: list[Pixels]
    seconds: NDArray[np.float64]
    loss: str = ""


def sample_frames(
    path: PathLike,
    *,
    segments: int | None = 8,
    every: float | None = None,
    exact: bool = False,
    frames: Sequence[int] = (),
) -> SampledFrames:
    """Decode the frames that `extract` would sample, in this process and with no timeout.

    Args:
        path: A video file, an image or a directory of frames, local or in a bucket.
        segments: The number of equal segments to take one frame from. Ignored with `every` or `frames`.
        every: The interval between frames, in seconds.
        exact: Take the frame at each segment's centre, never a nearby keyframe.
        frames: Zero-based frame indices.

    Raises:
        InputError: An option is out of range, or both `every` and `frames` are given.
        ReelrayError: The video cannot be read.
    """
    settings = ExtractSettings.from_options(
        {"segments": None if frames or every else segments, "every": every, "exact": exact, "frames": frames}
    )
    sampled: list[Sample] = []
    warnings: list[str] = []
    request = SampleRequest(settings.resolve_sampling(DEFAULT_SAMPLING), on_warning=warnings.append)
    try:
        for sample in read_samples(Location.from_path(path), request):
            if sample is None:
                sampled.clear()
            else:
                sampled.append(sample)
    except VideoError as error:
        raise VideoError(f"{path}: {error}") from error
    timestamps = np.array([sample.seconds for sample in sampled])
    return SampledFrames([sample.frames[0] for sample in sampled], timestamps, "".join(warnings))


def load_features(workspace: PathLike, name: str) -> pa.Table:
    """Read the feature set `name` from `workspace`.

    Returns:
        A row for each frame, sorted by id and then time: `video`, `seconds` and `vector` (float32).
        Transcript sets also have `end`, in seconds, and `text`.

    Raises:
        InputError: The workspace or the feature set does not exist.
    """
    return open_feature_set(open_workspace(workspace), name).to_table()
