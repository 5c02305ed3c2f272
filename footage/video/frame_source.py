"""The interface between decoding and encoding: batches of preprocessed frames, on the host or on a device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from numpy.typing import NDArray

from footage.encoders.backbones import PrepareFrames
from footage.video.messages import Request, Status
from footage.video.redundancy import DownsampledFrame
from footage.video.sampling import Sampling

if TYPE_CHECKING:
    from torch import Tensor

type Inputs = NDArray[Any] | Tensor  # an array on the host, or a tensor on a device


class FrameBatch(NamedTuple):
    pts_seconds: list[float]  # of each sample, ascending
    inputs: Sequence[Inputs]  # for each item of `preprocessing`: (samples * rows per sample, ...)
    downsampled_frames: Sequence[DownsampledFrame] = ()  # one for each sample, if redundancy is unfiltered


@dataclass(frozen=True)
class FrameRequest(Request[FrameBatch]):
    """Sample a video. If `part` count is above 1, blank and repeated frames are not filtered.

    A source on the host calls each item of `preprocessing`. A `Preprocessing` also declares its crop, resize
    and interpolation as fields, which a source on a device applies with its own kernels.
    """

    sampling: Sampling
    preprocessing: Sequence[PrepareFrames]
    span: int = 1  # consecutive frames in each sample
    part: tuple[int, int] = (0, 1)  # index, count
    needs_fingerprint: bool = True  # in the `Finished` of part 0; computing it may read the whole file


class FrameSource(Protocol):
    def decode(self, request: FrameRequest) -> Iterator[FrameBatch | Status]:
        """Yield batches in timestamp order, then exactly one `Outcome`."""
