"""Check the PyAV installation, so that its failures are not attributed to a video."""

import tempfile
from functools import cache
from pathlib import Path

import av
import numpy as np

from footage.errors import ReelrayError
from footage.io.storage import Location
from footage.video.frames import SampleRequest, read_samples
from footage.video.sampling import Sampling

_FRAME_COUNT = 4


@cache
def check_decoding() -> None:
    """Encode and sample a small clip. Raises `ReelrayError` if that fails."""
    try:
        with tempfile.TemporaryDirectory() as directory:
            clip = Path(directory, "clip.mp4")
            _write_clip(clip)
            count = len(list(read_samples(Location.from_path(clip), SampleRequest(Sampling(_FRAME_COUNT)))))
        if count != _FRAME_COUNT:
            raise ValueError(f"it decoded {count} of {_FRAME_COUNT} frames")
    except Exception as error:
        raise ReelrayError(
            f"PyAV {av.__version__} cannot read a clip that it has just written "
            f"({type(error).__name__}: {error}). Reinstall it: pip install --force-reinstall av"
        ) from error


def _write_clip(path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", rate=25, width=64, height=64)
        for level in range(_FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 60 * level, np.uint8), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
