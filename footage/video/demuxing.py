"""Packets of any stream of a file, with timestamps on the clock of its frames."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any

import av

from footage.errors import VideoError
from footage.io.reader import MediaReader
from footage.io.storage import Location
from footage.video.clock import Clock, shift_packet, to_fraction
from footage.video.track import Track, open_container

_MAX_PLAYER_OFFSET_SECONDS = 0.1
_SEEKABLE_FORMATS = ("mov", "matroska", "avi")  # in others, a seek may land after its target


class Demuxer:
    """An open file. Use `open_demuxer`.

    Attributes:
        container: The PyAV container, for choosing streams.
        video_stream: The stream that frames are sampled from; None if the file has no usable video.
    """

    def __init__(self, reader: MediaReader, on_progress: Callable[[], None]) -> None:
        self._on_progress = on_progress
        try:
            with Track(reader, on_progress, lenient=True) as track:
                video_index, origin_seconds = track.stream.index, track.find_origin_pts() * track.time_base
        except VideoError, av.FFmpegError:
            video_index = None
        self.container = open_container(reader)
        streams = self.container.streams
        if not streams:
            raise VideoError("no picture: the file has no streams. Remove it from the source.")
        self.video_stream = None if video_index is None else streams[video_index]
        if video_index is None:
            origin_seconds = Fraction(self.container.start_time or 0, av.time_base)
        self._origin_seconds = origin_seconds
        self._clock = Clock(self.container, self.video_stream or (streams.audio or streams)[0])

    @property
    def has_native_timestamps(self) -> bool:
        """Whether the file's own timestamps, by which a browser seeks, equal the clock's times."""
        is_offset = abs(self._origin_seconds) > _MAX_PLAYER_OFFSET_SECONDS
        return not (is_offset or self._clock.allows_discontinuities)

    def read_packets(self, streams: Sequence[Any], start_seconds: float = 0) -> Iterator[av.Packet]:
        """Yield the packets of `streams`, where `pts * time_base` is the time on the clock. Call it once.

        Packets before `start_seconds` may be skipped. Each stream ends with an empty packet, which flushes
        its decoder. Raises `av.FFmpegError` where the file cannot be read any further.
        """
        origin_seconds = self._origin_seconds
        offsets = {stream.index: -round(origin_seconds / to_fraction(stream.time_base)) for stream in streams}
        if not offsets:
            return
        packets = self._clock.demux_streams(self.container, streams)
        if start_seconds > 0 and self.container.format.name.startswith(_SEEKABLE_FORMATS):
            seek_seconds = float(origin_seconds) + start_seconds
            with suppress(av.FFmpegError):  # without an index, reading starts at the first packet
                self.container.seek(int(seek_seconds / streams[0].time_base), stream=streams[0])
        for packet in self._clock.remove_discontinuities(self._report_progress(packets)):
            if packet.stream_index in offsets:
                yield shift_packet(packet, offsets[packet.stream_index])

    def _report_progress(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        for packet in packets:
            self._on_progress()
            yield packet


@contextmanager
def open_demuxer(location: Location, on_progress: Callable[[], None] = lambda: None) -> Iterator[Demuxer]:
    """Open `location`, calling `on_progress` for each packet read. Raises `VideoError` if it is not media."""
    with MediaReader(location) as reader:
        demuxer = Demuxer(reader, on_progress)
        with demuxer.container:
            yield demuxer
