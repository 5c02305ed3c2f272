"""The one timeline of a file, shared by its frames, audio, subtitles and clips.

Time zero is the first video frame. Time increases continuously across timestamp discontinuities, as in a
player that plays the file from start to end. The video stream defines each offset, and the others follow it.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, dropwhile, islice
from math import inf
from typing import Any

import av
from av.stream import Discard

DEFAULT_FRAME_RATE = Fraction(25)  # frames per second, if the file declares none
_MAX_GAP_SECONDS = 10  # a longer step is a discontinuity, as in FFmpeg
_MAX_UNDECODABLE_SECONDS = 60  # a declared start further before the first frame is wrong
_INTERLEAVE_SECONDS = 2  # bounds how far another stream is stored from the video of the same time
_MAX_PENDING_PACKETS = 4096
_MPEG_TIMESTAMP_PERIOD = 2**33


class Clock:
    """Maps the timestamps of `container` to the timeline of `stream`: its video, or else its audio.

    Attributes:
        time_base: Seconds per timestamp unit of `stream`.
        frame_rate: Nominal frames per second.
        allows_discontinuities: Whether the format's timestamps may jump. If so, seeking loses the offset.
    """

    def __init__(self, container: Any, stream: Any) -> None:
        self.time_base = to_fraction(stream.time_base or 1 / DEFAULT_FRAME_RATE)
        self.frame_rate = to_fraction(getattr(stream, "guessed_rate", None) or DEFAULT_FRAME_RATE)
        self.allows_discontinuities = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._stream_index, self._declared_start_pts = stream.index, stream.start_time
        self.format_name = container.format.name
        audio_streams = container.streams.audio
        self._audio_index = audio_streams[0].index if audio_streams else None
        self._audio_end_seconds = max(map(_get_declared_end_seconds, audio_streams), default=0.0)

    def get_origin_pts(self, first_frame_pts: int | None) -> int:
        """Return the timestamp of time zero. Undecodable frames before `first_frame_pts` keep their time."""
        start_pts = self._declared_start_pts
        if first_frame_pts is None or start_pts is None:
            return first_frame_pts or start_pts or 0
        delay_seconds = (first_frame_pts - start_pts) * self.time_base
        # Some formats always declare a start that is one frame early.
        has_undecodable_frames = 1.5 / self.frame_rate < delay_seconds < _MAX_UNDECODABLE_SECONDS
        return start_pts if has_undecodable_frames else first_frame_pts

    def get_duration_seconds(self, origin_pts: int, end_pts: int) -> float:
        """Return the time of the video's `end_pts`, or of the audio's end if that is over 1 s later."""
        video_seconds = float((end_pts - origin_pts) * self.time_base)
        audio_seconds = self._audio_end_seconds - float(origin_pts * self.time_base)
        return audio_seconds if audio_seconds > video_seconds + 1 else video_seconds

    def get_packet_duration(self, packet: av.Packet) -> int:
        """Return the duration of a video packet in `time_base` units; one frame if it has none."""
        return packet.duration or max(round(1 / (self.frame_rate * self.time_base)), 1)

    def demux_streams(self, container: Any, streams: Iterable[Any]) -> Iterator[av.Packet]:
        """Return the raw packets of `streams`, and of those that `remove_discontinuities` depends on."""
        indices = {stream.index for stream in streams}
        if self.allows_discontinuities:
            indices |= {self._stream_index, self._audio_index}
        for stream in container.streams:  # the bytes of a discarded stream are not fetched
            stream.discard = Discard.default if stream.index in indices else Discard.all
        return container.demux([stream for stream in container.streams if stream.index in indices])

    def remove_discontinuities(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """Yield `packets`, demuxed from the start, with continuous timestamps. Each stream stays in order."""
        if not self.allows_discontinuities:
            yield from packets
            return
        offsets = _SegmentOffsets(self)
        # Packets of other streams wait, because the video may reach a discontinuity after they do.
        pending: deque[tuple[av.Packet, float]] = deque()
        for packet in chain(packets, [None]):
            if packet is not None:
                if self.format_name in ("mpegts", "mpeg") and offsets.last_dts is not None:
                    packet.pts = _unwrap_timestamp(packet.pts, offsets.last_dts)
                    packet.dts = _unwrap_timestamp(packet.dts, offsets.last_dts)
                if packet.stream_index == self._stream_index:
                    yield offsets.shift_video_packet(packet)
                else:
                    if packet.stream_index == self._audio_index:
                        offsets.record_audio_packet(packet)
                    pending.append((packet, offsets.video_seconds))
            ready_seconds = inf if packet is None else offsets.video_seconds - _INTERLEAVE_SECONDS
            while pending and (pending[0][1] < ready_seconds or len(pending) > _MAX_PENDING_PACKETS):
                shifted = offsets.shift_other_packet(*pending.popleft())
                if shifted.stream_index == self._audio_index and shifted.pts is not None:
                    self._audio_end_seconds = _to_seconds(shifted, shifted.pts + (shifted.duration or 0))
                yield shifted


class _SegmentOffsets:
    """The offset of each segment, a run of continuous timestamps, during one pass over a file."""

    def __init__(self, clock: Clock) -> None:
        self.last_dts: int | None = None  # of the video, before the offset
        self.video_seconds = -inf  # the same, after the offset
        self._clock = clock
        self._offsets = [0]  # in `clock.time_base` units
        self._max_reorder_delay = 0
        self._end_pts = self._end_dts = -(2**63)  # after the offset
        self._audio_start_seconds = self._audio_seconds = -inf  # the audio's current run, before the offset
        self._stream_states: dict[int, tuple[int, float]] = {}  # segment index, last raw time in seconds

    def record_audio_packet(self, packet: av.Packet) -> None:
        if packet.dts is not None:
            seconds = _to_seconds(packet, packet.dts)
            if not 0 <= seconds - self._audio_seconds <= _MAX_GAP_SECONDS:
                self._audio_start_seconds = seconds
            self._audio_seconds = seconds

    def shift_video_packet(self, packet: av.Packet) -> av.Packet:
        pts, dts = packet.pts, packet.dts
        if dts is not None:
            if pts is not None and self._clock.format_name == "mpeg":
                # A program stream omits most pts. FFmpeg copies them from later packets, even across a jump.
                if abs(_to_seconds(packet, pts - dts)) > _MAX_GAP_SECONDS:
                    packet.pts = pts = dts + self._max_reorder_delay
                self._max_reorder_delay = max(self._max_reorder_delay, pts - dts)
            if self.last_dts is not None and self._is_discontinuity(packet, self.last_dts, dts):
                starts_recording = packet.is_keyframe and pts is not None
                self._offsets.append(self._end_pts - (pts or 0) if starts_recording else self._end_dts - dts)
            duration = self._clock.get_packet_duration(packet)
            self.last_dts, self._end_dts = dts, dts + self._offsets[-1] + duration
            self._end_pts = max(self._end_pts, (dts if pts is None else pts) + self._offsets[-1] + duration)
            self.video_seconds = _to_seconds(packet, dts + self._offsets[-1])
        return shift_packet(packet, self._offsets[-1])

    def shift_other_packet(self, packet: av.Packet, video_seconds: float) -> av.Packet:
        """Apply the offset of the segment that puts `packet` nearest `video_seconds`, where it was stored."""
        segment, last_seconds = self._stream_states.get(packet.stream_index, (0, -inf))
        if packet.dts is not None:
            seconds = _to_seconds(packet, packet.dts)
            if not (isinstance(packet.stream, av.AudioStream) and 0 <= seconds - last_seconds <= 1):
                count, time_base = len(self._offsets), self._clock.time_base
                segment = min(
                    range(max(segment + (seconds < last_seconds), count - 8), count),
                    key=lambda index: abs(seconds + self._offsets[index] * time_base - video_seconds),
                    default=segment,
                )
            self._stream_states[packet.stream_index] = segment, seconds
        if offset := self._offsets[segment]:
            shift_packet(packet, round(offset * self._clock.time_base / to_fraction(packet.time_base)))
        return packet

    def _is_discontinuity(self, packet: av.Packet, last_dts: int, dts: int) -> bool:
        """Return whether `dts` steps back, or skips a long gap. A gap that has audio is a held frame."""
        start_seconds, end_seconds = _to_seconds(packet, last_dts), _to_seconds(packet, dts)
        if end_seconds - start_seconds <= _MAX_GAP_SECONDS:
            return dts < last_dts
        silent_seconds = max(self._audio_start_seconds - start_seconds, end_seconds - self._audio_seconds)
        return silent_seconds > _MAX_GAP_SECONDS / 2


def find_first_frame_pts(packets: Iterable[av.Packet], decoder: av.VideoCodecContext) -> int | None:
    """Return the timestamp of the first displayed frame of `packets`, or None if it has none.

    That is the first keyframe's, unless it is discarded or frames precede it. Only then is `decoder` run.
    """
    packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
    head = list(islice(packets, 8))
    keyframe_pts = head[0].pts if head else None
    if keyframe_pts is None or all(
        packet.pts is not None and packet.pts >= keyframe_pts and not packet.is_discard for packet in head
    ):
        return keyframe_pts
    decoder.flush_buffers()
    for packet in chain(head, packets, [None]):
        with suppress(av.InvalidDataError):
            for frame in decoder.decode(packet):
                if not frame.is_corrupt:
                    return frame.pts
    return None


def shift_packet(packet: av.Packet, offset: int) -> av.Packet:
    """Add `offset`, in the packet's time base, to its timestamps in place, and return it."""
    if packet.pts is not None:
        packet.pts += offset
    if packet.dts is not None:
        packet.dts += offset
    return packet


def to_fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _get_declared_end_seconds(stream: av.AudioStream) -> float:
    """Return where an MP4 or Matroska stream ends. Other formats declare only an estimate, so give 0."""
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):  # Matroska
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    is_mp4 = stream.container.format.name.startswith("mov")
    return float(((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base) if is_mp4 else 0.0


def _to_seconds(packet: av.Packet, timestamp: int) -> float:
    time_base = packet.time_base
    return timestamp * time_base.numerator / time_base.denominator


def _unwrap_timestamp(timestamp: int | None, reference: int) -> int | None:
    """Return the value nearest `reference` that equals `timestamp` modulo MPEG's 33 bits."""
    if timestamp is None:
        return None
    return timestamp - round((timestamp - reference) / _MPEG_TIMESTAMP_PERIOD) * _MPEG_TIMESTAMP_PERIOD
