"""A file's video track: opened safely, checked for damage, and read as packets or frames."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from typing import Any

import av
from av.stream import Disposition

from footage.errors import VideoError
from footage.io.reader import MediaReader
from footage.video import damage
from footage.video.clock import Clock, find_first_frame_pts, to_fraction
from footage.video.damage import REPAIR_HINT, make_damage_error

MAX_VIDEO_PIXELS = 8192 * 4608
_AVI_CHUNK_HEADER_BYTES = 8
_CROP_PATTERN = re.compile(r"^ +Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)", re.MULTILINE | re.IGNORECASE)


class NoVideoTrackError(VideoError):
    """The file has no video track, though it may have audio."""


class Track(AbstractContextManager["Track"]):
    """The video track that a player would show. Unless `lenient`, any damage raises `VideoDamageError`."""

    def __init__(
        self, reader: MediaReader, on_progress: Callable[[], None], *, lenient: bool = False
    ) -> None:
        self.reader, self._on_progress, self._is_lenient = reader, on_progress, lenient
        self._damage_marks: list[int] = []  # 0 marks the latest packet as damaged; -1 its predecessor
        if av.logging.get_level() is None:
            av.logging.set_level(av.logging.PANIC)  # prints nothing, but records the last error
        av.logging.set_skip_repeated(False)  # another file may log the same message
        self._open_container()
        self.codec = self.decoder.codec.canonical_name
        self.clock = Clock(self.container, self.stream)
        self.time_base = self.clock.time_base
        self.crop = _read_container_crop(self.container, self.stream)
        if not lenient:
            damage.check_file_size(self.reader, self.format, self.stream)

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def rewind(self) -> None:
        """Reopen the file at its first packet, since few formats seek there reliably."""
        self.container.close()
        self._open_container()

    def read_packets(self) -> Iterator[av.Packet]:
        """Yield the video packets from the current position, with continuous timestamps."""
        packets = self.clock.remove_discontinuities(self._demux_packets())
        return (packet for packet in packets if packet.stream_index == self.stream.index)

    def find_origin_pts(self) -> int:
        """Return the timestamp of time zero. This consumes the first packets: `rewind` to read them again."""
        return self.clock.get_origin_pts(find_first_frame_pts(self.read_packets(), self.decoder))

    def read_checked_packets(self) -> Iterator[tuple[av.Packet, bool]]:
        """Yield (packet, is_intact) for each packet of a lenient track."""
        previous_packet = None
        is_intact = False
        # After a hole, AVI's demuxer gives each packet the timestamp and keyframe flag of an earlier one.
        entries = self.stream.index_entries if self.format == "avi" else ()
        index_by_position = {
            entry.pos + _AVI_CHUNK_HEADER_BYTES: (entry.timestamp, entry.is_keyframe) for entry in entries
        }
        for packet in self.read_packets():
            if packet.pos in index_by_position:
                packet.dts, packet.is_keyframe = index_by_position[packet.pos]
            if previous_packet is not None:
                if damage.has_hole_between(previous_packet, packet, self.format, self.reader):
                    self._damage_marks.append(-1)
                # Damage rarely starts at a packet boundary, so it also invalidates the previous packet.
                yield previous_packet, is_intact and not self._damage_marks
            previous_packet = packet
            is_intact = 0 not in self._damage_marks and (packet.is_keyframe or not self._damage_marks)
            self._damage_marks.clear()
        if previous_packet is not None:
            is_truncated = self.reader.size < damage.read_declared_size(self.reader, self.format, self.stream)
            yield previous_packet, is_intact and not (is_truncated or self._damage_marks)
        self._damage_marks.clear()

    def seek(self, target: int) -> None:
        self._is_at_start = False
        self.container.seek(target, stream=self.stream)

    def decode_packet(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        """Return the frames that `packet` completes. `None` flushes the decoder."""
        self._on_progress()
        return self.decoder.decode(packet)

    @property
    def pixel_aspect(self) -> Fraction:
        """The container's sample aspect ratio, else the codec's, which is known after the first decode."""
        return to_fraction(self.stream.sample_aspect_ratio or self.decoder.sample_aspect_ratio or 1)

    def _open_container(self) -> None:
        # Probing also decodes, so the demuxer's error may not be the last one.
        with _capture_log(av.logging.ERROR) as errors:
            self.container = open_container(self.reader)
        self._is_at_start = True
        self.format = self.container.format.name.partition(",")[0]
        self.stream = self._select_stream()
        size = damage.get_unpadded_size(self.reader, self.format, self.stream)
        if size < self.reader.size:
            self.reader.size = size
            self.rewind()
            return
        if not self._is_lenient:
            for error in errors:
                damage.check_log(self.format, error)
        self.decoder = self.stream.codec_context
        self.decoder.thread_count = 1
        self.decoder.options = {"max_pixels": str(MAX_VIDEO_PIXELS * 9 // 8)}  # allows for padding

    def _demux_packets(self) -> Iterator[av.Packet]:
        from_start, self._is_at_start = self._is_at_start, False
        packet_count = 0
        previous_packet, previous_dts = None, 0  # the clock shifts a packet once it is yielded
        try:
            log = ErrorLog()
            for packet in self.clock.demux_streams(self.container, [self.stream]):
                self._on_progress()
                if packet.stream_index != self.stream.index:
                    yield packet
                    continue
                self._run_check(-1, damage.check_log, self.format, log.pop_error())
                self._run_check(0, damage.check_packet, packet, self.format, self.decoder)
                if self.format == "mpegts" and packet.size:
                    arguments = previous_packet, packet, (packet.dts or 0) - previous_dts, self.reader
                    self._run_check(-1, damage.check_continuity, *arguments)
                    previous_packet, previous_dts = packet, packet.dts or 0
                if packet.size:
                    packet_count += 1
                    yield packet
                log.pop_error()  # discard the decoder's errors
        except av.FFmpegError as error:
            if not self._is_lenient:
                raise make_damage_error(f"its packets cannot be read ({error.strerror})") from error
        self.reader.raise_read_error()
        if from_start and self.format == "avi" and not self._is_lenient:
            damage.check_packet_count(packet_count, self.stream)

    def _run_check(self, packet_offset: int, check: Callable[..., None], *arguments: Any) -> None:
        try:
            check(*arguments)
        except damage.VideoDamageError:
            if not self._is_lenient:
                raise
            self._damage_marks.append(packet_offset)

    def _select_stream(self) -> av.VideoStream:
        still_dispositions = Disposition.attached_pic | Disposition.timed_thumbnails
        tracks = [s for s in self.container.streams.video if not s.disposition & still_dispositions]
        if len(tracks) > 1:  # an empty track has no pixel format
            tracks = [s for s in tracks if s.codec_context and s.codec_context.pix_fmt] or tracks
            tracks = [s for s in tracks if self.format != "mov" or len(s.index_entries)] or tracks
            max_frame_count = max(s.frames for s in tracks)  # a motion photo also has a track of stills
            tracks = [s for s in tracks if not 0 < s.frames <= max_frame_count / 10]
            tracks.sort(key=lambda s: not s.disposition & Disposition.default)
        if not tracks:
            raise NoVideoTrackError(
                "no picture: the file has no video track. "
                "Add --speech to search its sound, or remove it from the source."
            )
        if tracks[0].codec_context is None:
            raise VideoError("unsupported: FFmpeg has no decoder for its codec. Convert it to H.264.")
        check_pixel_count(tracks[0].codec_context.width, tracks[0].codec_context.height, MAX_VIDEO_PIXELS)
        return tracks[0]


class ErrorLog:
    """Tracks the errors that FFmpeg logs, of which PyAV keeps a count and the last."""

    def __init__(self) -> None:
        self._count = av.logging.get_last_error()[0]

    def pop_error(self) -> tuple[int, str, str] | None:
        """Return (level, source, message) of the last error since the previous call, or None."""
        count, error = av.logging.get_last_error()
        is_new = count != self._count
        self._count = count
        return error if is_new else None


@contextmanager
def _capture_log(min_level: int) -> Iterator[list[tuple[int, str, str]]]:
    level = av.logging.get_level()
    av.logging.set_level(min_level)
    try:
        with av.logging.Capture() as errors:
            yield errors
    finally:
        av.logging.set_level(level)


def _read_container_crop(container: Any, stream: av.VideoStream) -> tuple[int, ...]:
    """Return the (left, right, top, bottom) crop in pixels, parsed from FFmpeg's format description."""
    with _capture_log(av.logging.INFO) as lines:
        description = container.dumps_format() + "".join(text for *_, text in lines)
    stream_parts = [part for part in description.split("Stream #0:") if re.match(rf"{stream.index}\D", part)]
    match = _CROP_PATTERN.search("".join(stream_parts))
    return tuple(map(int, match.groups())) if match else (0, 0, 0, 0)


def check_pixel_count(width: int, height: int, limit: int) -> None:
    """Raise `VideoError` if a frame of `width` x `height` has more than `limit` pixels."""
    if width * height > limit:
        raise VideoError(
            f"too large: {width} x {height} is over the limit of {limit:,} pixels. Scale it down."
        )


def open_container(reader: MediaReader) -> Any:
    """Open `reader` with PyAV. Raises `VideoError` if it is empty, a playlist or not media."""
    if not reader.size:
        raise VideoError("empty: the file has no bytes. Copy it again.")
    reader.seek(0)
    head = reader.read_at(0, 16)
    options = {"protocol_whitelist": "none"}  # so that a playlist cannot open another file or a host
    # An MP4's header describes every track, so FFmpeg need not decode a frame to probe it.
    if head[4:8] == b"ftyp":
        options["codec_whitelist"] = "none"
    try:
        return av.open(reader, "r", container_options=options)
    except (av.FFmpegError, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        if head.startswith((b"#EXTM3U", b"ffconcat")):
            raise VideoError("playlist: it only names other files. List those files instead.") from error
        if head[4:8] == b"ftyp":
            raise make_damage_error("its index (the moov atom) is missing or broken") from error
        raise VideoError(f"unreadable: FFmpeg does not recognize its format. {REPAIR_HINT}") from error
