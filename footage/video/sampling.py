"""Select the frames to sample from a video's timestamps, without decoding."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

DEFAULT_INTERVAL_SECONDS = 2.0
MIN_FRAMES = 4  # when sampling by time
MAX_FRAMES = 100_000  # likewise: a longer video gets a longer interval
MAX_SEGMENTS = 10_000
_MIN_KEYFRAME_SEGMENT_SECONDS = 5  # with a fixed segment count, a shorter segment never snaps to a keyframe
_MIN_KEYFRAME_VIDEO_SECONDS = 60  # likewise with `every`, since a shorter video is cheap to decode
_SEGMENT_COUNT_RANGE = 8, 128  # of 2 s segments, if neither `segments` nor `every` is set


@dataclass(frozen=True, slots=True)
class Sampling:
    """Samples one frame per `every` seconds, one in each of `segments` equal parts, or `frames` by index."""

    segments: int | None = None
    exact: bool = False
    frames: tuple[int, ...] = ()
    every: float | None = None  # the only mode that filters blank and repeated frames

    def __str__(self) -> str:
        if self.frames:
            return "frames " + ", ".join(map(str, self.frames))
        rate = f"every {self.every:g} s" if self.every else f"{self.segments or '8 to 128'} segments"
        return f"{rate}, exact" if self.exact else rate

    @property
    def identity(self) -> dict[str, object]:
        """The fields of a feature set's key. A new field is included only if set, so that keys are stable."""
        identity: dict[str, object] = {"segments": self.segments, "exact": self.exact, "frames": self.frames}
        return identity | {"every": self.every} if self.every else identity

    def count_segments(self, seconds: float | Fraction) -> int:
        """Return the number of segments in a video that lasts `seconds`."""
        if self.every:
            return min(max(round(seconds / self.every), MIN_FRAMES), MAX_FRAMES)
        return self.segments or min(max(round(seconds / 2), _SEGMENT_COUNT_RANGE[0]), _SEGMENT_COUNT_RANGE[1])

    def select_timestamps(
        self, start_pts: int, end_pts: int, keyframes: Sequence[int], time_base: Fraction, pts_offset: int = 0
    ) -> list[int]:
        """Return the timestamp to sample in each segment of [`start_pts`, `end_pts`).

        Timestamps are in `time_base` units, and `pts_offset` is the clock's time at `start_pts`.
        """
        duration = end_pts - start_pts
        count = self.count_segments(duration * time_base)
        min_seconds = _MIN_KEYFRAME_VIDEO_SECONDS if self.every else _MIN_KEYFRAME_SEGMENT_SECONDS * count
        if self.exact or duration * time_base < min_seconds:
            keyframes = ()
        half_segment = Fraction(duration, 2 * count)
        timestamps = set()
        for segment in range(count):
            center = start_pts + (2 * segment + 1) * half_segment
            index = bisect_left(keyframes, center)
            adjacent = keyframes[max(index - 1, 0) : index + 1]
            candidates = [pts for pts in adjacent if -half_segment <= pts - center < half_segment]
            timestamps.add(min(candidates, key=lambda pts: abs(pts - center), default=center // 1))
        return sorted(timestamps)

    def select_indices(self, frame_count: int) -> list[int]:
        """Return the distinct indices of `frames`, clamped to a video of `frame_count` frames."""
        return sorted({min(index, frame_count - 1) for index in self.frames})


DEFAULT_SAMPLING = Sampling(every=DEFAULT_INTERVAL_SECONDS)


@dataclass(frozen=True)
class TimeSampling(Sampling):
    """Samples the frame displayed at each time in `seconds`."""

    seconds: tuple[float, ...] = ()

    def select_timestamps(
        self, start_pts: int, end_pts: int, keyframes: Sequence[int], time_base: Fraction, pts_offset: int = 0
    ) -> list[int]:
        offsets = (int(seconds / time_base + 0.01) - pts_offset for seconds in self.seconds)
        return sorted({start_pts + max(offset, 0) for offset in offsets})
