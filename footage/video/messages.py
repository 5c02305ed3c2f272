"""The requests that a decoder accepts, their typed results, and the status events that accompany them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from footage.io.storage import Location
from footage.speech.passages import Passage


@dataclass(frozen=True)
class Request[Result]:
    """Read `location`, and yield `Result` values with timestamps greater than `after_seconds`."""

    location: Location
    after_seconds: float = field(default=-1.0, kw_only=True)


class AudioBlock(NamedTuple):
    start_seconds: float
    samples: NDArray[np.float32]  # mono


@dataclass(frozen=True)
class AudioRequest(Request[AudioBlock]):
    """Read the audio track, in blocks of a few minutes."""


@dataclass(frozen=True)
class SubtitleRequest(Request[list[Passage]]):
    subtitle_uris: tuple[str, ...]  # read in addition to the embedded tracks


@dataclass(frozen=True)
class ClipRequest(Request[bytes]):
    start_seconds: float
    end_seconds: float
    max_height: int | None


class Restarted:
    """Discard the request's results so far: decoding starts again from the beginning."""


@dataclass(frozen=True)
class Finished:
    fingerprint: str = ""
    warning: str = ""  # describes the content that could not be read
    duration_seconds: float | None = None


@dataclass(frozen=True)
class VideoFailure:
    """The video cannot be used."""

    cause: str
    is_permanent: bool = True  # False if a retry on the same file may succeed


@dataclass(frozen=True)
class InfrastructureFailure:
    """Storage, this machine or this program failed. The video may be valid."""

    cause: str
    is_transient: bool = False


class Heartbeat(NamedTuple):
    is_waiting_for_storage: bool


Failure = VideoFailure | InfrastructureFailure
Outcome = Finished | Failure  # the last event of every request
Status = Restarted | Outcome
