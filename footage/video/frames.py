"""Sample a video, a still or a directory of frames, with the fastest strategy that is valid for it."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise, starmap
from typing import NamedTuple

import av

from footage.encoders.preprocessing import Pixels
from footage.errors import VideoError
from footage.io.inventory import list_frame_files
from footage.io.media import check_frame_sequence, is_image
from footage.io.reader import MediaReader
from footage.io.storage import Location
from footage.video.clock import DEFAULT_FRAME_RATE
from footage.video.damage import VideoDamageError, make_damage_error
from footage.video.decoding import decode_all_frames, decode_frames_at, is_interlaced
from footage.video.pixels import FrameConverter
from footage.video.recovery import recover_samples
from footage.video.redundancy import downsample_frame, filter_redundant_frames
from footage.video.sampling import Sampling
from footage.video.stills import ImageDecoder
from footage.video.timelines import IndexedTimeline, IrregularTrackError, ScannedTimeline
from footage.video.track import Track

_INDEXED_FORMATS = frozenset({"mov", "matroska", "avi"})
_MIN_INDEXED_SECONDS = 60  # a shorter video is read whole, which also checks it for damage


class Sample(NamedTuple):
    seconds: float  # on the file's `Clock`
    frames: Sequence[Pixels]  # the sampled frame, then up to `span - 1` that follow it


@dataclass(frozen=True)
class SampleRequest:
    """What to sample, and the callbacks to report to.

    Attributes:
        span: Consecutive frames per sample.
        after_seconds: Samples up to this time are skipped, because the caller has them.
        on_progress: Called frequently while decoding progresses.
        part: (index, count) of the range of samples to decode. Without an index, part 0 decodes them all.
        on_warning: Receives a description of the frames omitted from a damaged video.
        on_duration: Receives the duration in seconds, 0.0 for a still; the last call holds. Not called if
            `sampling.frames` stops the reading early in a file without an index.
    """

    sampling: Sampling
    span: int = 1
    after_seconds: float = -1.0
    on_progress: Callable[[], None] = lambda: None
    part: tuple[int, int] = (0, 1)
    on_warning: Callable[[str], None] = lambda description: None
    on_duration: Callable[[float], None] = lambda seconds: None


type _Strategy = Callable[[Track, SampleRequest], Iterator[Sample | None]]


def read_samples(location: Location, request: SampleRequest) -> Iterator[Sample | None]:
    """Yield samples in time order. `None` signals a restart: discard all samples, even skipped ones.

    Raises:
        VideoError: If the file is missing, unsupported or too damaged.
    """
    last_seconds = request.after_seconds
    if request.sampling.every and request.part[1] == 1:
        # The caller's last sample is decoded again, as the reference for detecting a repeated frame.
        unfiltered = _sample_location(location, replace(request, after_seconds=request.after_seconds - 1e-6))
        candidates = filter_redundant_frames(
            unfiltered, lambda sample: downsample_frame(sample.frames[0]), is_resumed=last_seconds >= 0
        )
    else:
        candidates = _sample_location(location, request)
    try:
        for sample in candidates:
            if sample is None or sample.seconds > last_seconds:
                last_seconds = sample.seconds if sample else -1.0
                yield sample
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        message = f"unsupported: FFmpeg cannot decode it ({error.strerror}). Convert it to H.264."
        raise VideoError(message) from error


def _sample_location(location: Location, request: SampleRequest) -> Iterator[Sample | None]:
    is_first_part = request.part[0] == 0
    if location.is_directory():
        if is_first_part:
            yield from _sample_directory(location, request)
        return
    with MediaReader(location) as reader:
        if is_image(location.name) and (image := ImageDecoder.from_reader(reader)):
            if is_first_part:
                yield from _sample_image(image, request)
            return
        try:
            with Track(reader, request.on_progress) as track:
                yield from _sample_track(track, request)
        except VideoDamageError as damage:
            reader.raise_read_error()
            yield None
            if is_first_part:
                with Track(reader, request.on_progress, lenient=True) as track:
                    callbacks = request.on_warning, request.on_duration
                    recovered = recover_samples(track, request.sampling, request.span, damage, *callbacks)
                    yield from starmap(Sample, recovered)


def _sample_image(image: ImageDecoder, request: SampleRequest) -> Iterable[Sample]:
    if not image.is_animated:
        request.on_duration(0.0)
        return [Sample(0.0, [image.decode_frame()])]
    *timestamps, end_pts = image.read_timestamps_ms()
    request.on_duration(end_pts / 1000)
    plan = _SamplePlan(request, timestamps, end_pts, Fraction(1, 1000))
    return plan.group_samples((index, image.decode_frame(index)) for index in plan.frame_indices)


def _sample_directory(directory: Location, request: SampleRequest) -> Iterator[Sample]:
    files = [Location(info.path, directory.root) for info in list_frame_files(directory)]
    if not files:
        raise VideoError("no picture: the directory has no images. List the videos in it instead.")
    check_frame_sequence(file.name for file in files)

    def read_image(file: Location) -> Pixels:
        with MediaReader(file) as reader:
            if (image := ImageDecoder.from_reader(reader)) is None:
                raise make_damage_error(f"{file.name} is not an image")
            return image.decode_frame()

    request.on_duration(float(len(files) / DEFAULT_FRAME_RATE))
    plan = _SamplePlan(request, range(len(files)), len(files), 1 / DEFAULT_FRAME_RATE)
    return plan.group_samples((index, read_image(files[index])) for index in plan.frame_indices)


def _sample_track(track: Track, request: SampleRequest) -> Iterator[Sample | None]:
    is_first_part = request.part[0] == 0
    *fast_strategies, fallback = _select_strategies(track, request)
    if not is_first_part and _sample_by_index not in fast_strategies:
        return
    for strategy in fast_strategies:
        try:
            yield from strategy(track, request)
            return
        except IrregularTrackError:
            track.reader.raise_read_error()
            track.rewind()
            request = replace(request, after_seconds=-1.0, part=(0, 1))
            yield None
            if not is_first_part:
                return
    yield from fallback(track, request)


def _select_strategies(track: Track, request: SampleRequest) -> list[_Strategy]:
    """Return the applicable strategies, fastest first."""
    by_frame_index = bool(request.sampling.frames)
    lacks_pts = track.format == "avi" and track.codec in ("h264", "hevc") and track.decoder.has_b_frames
    packets_are_not_frames = track.codec in ("vp8", "mpeg4") or is_interlaced(track)
    if lacks_pts or track.format in ("gif", "apng") or (by_frame_index and packets_are_not_frames):
        return [_sample_by_full_decode]
    is_long = (track.container.duration or 0) >= _MIN_INDEXED_SECONDS * av.time_base
    if is_long and track.format in _INDEXED_FORMATS and not by_frame_index and request.span == 1:
        return [_sample_by_index, _sample_by_scan, _sample_by_full_decode]
    return [_sample_by_scan, _sample_by_full_decode]


def _sample_by_index(track: Track, request: SampleRequest) -> Iterator[Sample]:
    timeline, convert_frame = IndexedTimeline(track), FrameConverter(track)
    start_pts, end_pts = timeline.start_pts, timeline.end_pts
    origin_pts = track.clock.get_origin_pts(start_pts)
    request.on_duration(track.clock.get_duration_seconds(origin_pts, end_pts))
    targets = request.sampling.select_timestamps(
        start_pts, end_pts, timeline.keyframes, track.time_base, start_pts - origin_pts
    )
    part_index, part_count = request.part
    targets = targets[len(targets) * part_index // part_count : len(targets) * (part_index + 1) // part_count]
    targets = [pts for pts in targets if float((pts - origin_pts) * track.time_base) > request.after_seconds]
    for frame in decode_frames_at(timeline, targets, exact=request.sampling.exact):
        yield Sample(float(((frame.pts or 0) - origin_pts) * track.time_base), [convert_frame(frame)])


def _sample_by_scan(track: Track, request: SampleRequest) -> Iterator[Sample]:
    frame_indices = request.sampling.frames
    timeline = ScannedTimeline(track, max(frame_indices) + request.span if frame_indices else None)
    timestamps, end_pts = timeline.timestamps, timeline.end_pts
    origin_pts = track.clock.get_origin_pts(timestamps[0])
    if timeline.is_complete:
        request.on_duration(track.clock.get_duration_seconds(origin_pts, end_pts))
    plan = _SamplePlan(request, timestamps, end_pts, track.time_base, origin_pts, timeline.keyframes)
    convert_frame = FrameConverter(track)

    def decode_frames() -> Iterator[tuple[int, Pixels]]:
        frames = decode_frames_at(timeline, [timestamps[index] for index in plan.frame_indices], exact=True)
        for index, frame in zip(plan.frame_indices, frames, strict=True):
            if frame.pts != timestamps[index] and not is_interlaced(track):
                raise IrregularTrackError
            plan.timestamps[index] = frame.pts or 0  # of its first field, if the packet held the second
            yield index, convert_frame(frame)

    yield from plan.group_samples(decode_frames())
    if not timeline.is_complete and track.format in _INDEXED_FORMATS:
        with suppress(IrregularTrackError, VideoDamageError):  # the samples are valid whatever the tail holds
            track.rewind()
            request.on_duration(track.clock.get_duration_seconds(origin_pts, IndexedTimeline(track).end_pts))


def _sample_by_full_decode(track: Track, request: SampleRequest) -> Iterator[Sample | None]:
    """Decode every frame, assuming one per packet. If that is wrong, repeat with the decoded timestamps."""
    clock = track.clock
    packets = [
        (packet.pts, packet.dts, clock.get_packet_duration(packet))
        for packet in track.read_packets()
        if not packet.is_discard
    ]
    if not packets:
        raise VideoError("no picture: its video track is empty. Remove it from the source.")
    last_duration = max(packets, key=lambda packet: packet[0] or 0)[2]
    is_avi = track.format == "avi"  # AVI stores only a frame count, in decode order
    expected_pts = [dts if is_avi else pts for pts, dts, _ in packets]
    for _ in range(2):
        timestamps = _sort_valid_timestamps(expected_pts)
        if timestamps:
            origin_pts = timestamps[0] if is_avi else clock.get_origin_pts(timestamps[0])
            end_pts = timestamps[-1] + last_duration
            request.on_duration(clock.get_duration_seconds(origin_pts, end_pts))
            plan = _SamplePlan(request, timestamps, end_pts, track.time_base, origin_pts)
        else:
            request.on_duration(float(len(expected_pts) / clock.frame_rate))
            plan = _SamplePlan(request, range(len(expected_pts)), len(expected_pts), 1 / clock.frame_rate)
        actual_pts: list[int | None] = []
        yield from plan.group_samples(_decode_selected_frames(track, set(plan.frame_indices), actual_pts))
        if not actual_pts:
            raise make_damage_error("none of its frames can be decoded")
        has_same_times = is_avi or _sort_valid_timestamps(actual_pts) == timestamps
        if has_same_times and len(actual_pts) == len(expected_pts):
            return
        expected_pts, request = actual_pts, replace(request, after_seconds=-1.0)
        yield None
    raise make_damage_error("it decodes differently each time")


def _decode_selected_frames(
    track: Track, frame_indices: set[int], actual_pts: list[int | None]
) -> Iterator[tuple[int, Pixels]]:
    """Yield (index, pixels) for `frame_indices`, and append every frame's timestamp to `actual_pts`."""
    convert_frame = FrameConverter(track)
    for index, frame in enumerate(decode_all_frames(track)):
        actual_pts.append(frame.pts)
        if index in frame_indices:
            yield index, convert_frame(frame)


def _sort_valid_timestamps(timestamps: list[int | None]) -> list[int]:
    """Return `timestamps` in display order, or [] if any is missing or half of them are duplicates."""
    ordered = sorted(pts for pts in timestamps if pts is not None)
    duplicate_count = sum(a == b for a, b in pairwise(ordered))
    return ordered if len(ordered) == len(timestamps) and 2 * duplicate_count < len(ordered) else []


class _SamplePlan:
    """The frames to decode, by index, when the timestamp of every frame is known."""

    def __init__(
        self,
        request: SampleRequest,
        timestamps: Sequence[int],
        end_pts: int,
        time_base: Fraction,
        origin_pts: int = 0,
        keyframes: Sequence[int] = (),
    ) -> None:
        self.timestamps = list(timestamps)
        self._time_base, self._origin_pts, self._span = time_base, origin_pts, request.span
        sampling = request.sampling
        if sampling.frames:
            indices = sampling.select_indices(len(timestamps))
        else:
            pts_offset = timestamps[0] - origin_pts
            targets = sampling.select_timestamps(timestamps[0], end_pts, keyframes, time_base, pts_offset)
            indices = sorted({bisect_right(timestamps, pts) - 1 for pts in targets})
        self._sample_indices = [i for i in indices if self._get_seconds(i) > request.after_seconds]
        self.frame_indices = sorted({i for index in self._sample_indices for i in self._get_span(index)})

    def group_samples(self, frames: Iterable[tuple[int, Pixels]]) -> Iterator[Sample]:
        """Group the (index, pixels) of `frame_indices` into samples, buffering at most one span."""
        buffer: dict[int, Pixels] = {}
        remaining_indices = self._sample_indices[::-1]
        for index, pixels in frames:
            buffer = {i: frame for i, frame in buffer.items() if i > index - self._span} | {index: pixels}
            while remaining_indices and self._get_span(remaining_indices[-1])[-1] == index:
                first_index = remaining_indices.pop()
                yield Sample(self._get_seconds(first_index), [buffer[i] for i in self._get_span(first_index)])

    def _get_span(self, index: int) -> range:
        return range(index, min(index + self._span, len(self.timestamps)))

    def _get_seconds(self, index: int) -> float:
        return float((self.timestamps[index] - self._origin_pts) * self._time_base)
