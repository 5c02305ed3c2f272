"""Export a time range of a video as an MP4 clip, re-encoded so that it starts on the exact frame."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice, pairwise
from math import ceil

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from footage.encoders.preprocessing import Pixels
from footage.errors import VideoError
from footage.io.reader import MediaReader
from footage.io.storage import Location
from footage.video.audio import AudioSamples, read_audio
from footage.video.decoding import decode_all_frames
from footage.video.frames import SampleRequest, read_samples
from footage.video.pixels import BT709, get_output_color_tags, infer_color_matrix
from footage.video.sampling import Sampling, TimeSampling
from footage.video.track import NoVideoTrackError, Track

_MAX_FRAME_RATE = 120
_TIME_BASE = Fraction(1, 1000)
_SAMPLE_RATE = 48_000
_MAX_PEAK = 0.8  # -2 dBFS: headroom, since decoded AAC overshoots its input


def cut_clip(
    video: Location,
    start_seconds: float,
    end_seconds: float,
    max_height: int | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> bytes:
    """Return the part of [`start_seconds`, `end_seconds`) that lies within `video`, as H.264 and AAC in MP4.

    Frames are scaled down to `max_height` pixels. A file without a video track gives a clip of audio only.

    Raises:
        VideoError: If the range is wholly outside the video, or the video cannot be decoded.
    """
    clip_start = max(start_seconds, 0)
    clip_end = max(end_seconds, clip_start + _TIME_BASE)
    durations: list[float] = []
    sampling = _TimeRange(exact=True, start_seconds=clip_start, end_seconds=clip_end)
    request = SampleRequest(sampling, on_progress=on_progress, on_duration=durations.append)
    color_tags = _read_color_tags(video, on_progress)
    writer = _ClipWriter(max_height, color_tags)
    with suppress(NoVideoTrackError):
        for sample in read_samples(video, request):
            if sample is None:
                writer = _ClipWriter(max_height, color_tags)
            else:
                writer.encode_frame(sample.frames[0], sample.seconds - clip_start)
    clip_seconds = min([clip_end, *durations[-1:]]) - clip_start
    audio = _read_clip_audio(video, clip_start, max(clip_seconds, 0), on_progress)
    is_before_start = start_seconds < 0 and end_seconds <= 0
    if is_before_start or clip_seconds <= 0 or not (durations or audio.size):
        extent = f"the video, which lasts {durations[-1]:g} s" if durations else "the audio"
        raise VideoError(
            f"out of range: {start_seconds:g} s to {end_seconds:g} s is outside {extent}. "
            "Choose a range within it."
        )
    return writer.finish_clip(clip_seconds, audio)


@dataclass(frozen=True)
class _TimeRange(Sampling):
    """Every frame of a time range, up to `_MAX_FRAME_RATE`."""

    start_seconds: float = 0
    end_seconds: float = 0

    def select_timestamps(
        self, start_pts: int, end_pts: int, keyframes: Sequence[int], time_base: Fraction, pts_offset: int = 0
    ) -> list[int]:
        end_seconds = min(self.end_seconds, float((end_pts - start_pts + pts_offset) * time_base))
        seconds = (self.start_seconds, *np.arange(self.start_seconds, end_seconds, 1 / _MAX_FRAME_RATE))
        return TimeSampling(seconds=seconds).select_timestamps(start_pts, end_pts, (), time_base, pts_offset)


class _ClipWriter:
    """Encodes RGB frames with the (primaries, transfer) of `color_tags`, and muxes them with audio."""

    def __init__(self, max_height: int | None, color_tags: tuple[int, int]) -> None:
        self._file = io.BytesIO()
        self._container = av.open(self._file, "w", "mp4")
        self._max_height, self._color_tags = max_height, color_tags
        self._stream: av.VideoStream | None = None
        self._reformatter = VideoReformatter()
        self._packets: list[av.Packet] = []
        self._last_pts = -1

    def encode_frame(self, pixels: Pixels, seconds: float) -> None:
        pts = max(round(seconds / _TIME_BASE), self._last_pts + 1) if self._stream else 0
        self._stream = self._stream or self._add_video_stream(*pixels.shape[:2])
        encoder = self._stream.codec_context
        frame = self._reformatter.reformat(
            av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24"),
            encoder.width,
            encoder.height,
            "yuv420p",
            dst_colorspace="itu709" if encoder.colorspace == BT709 else "itu601",
            dst_color_range=ColorRange.MPEG,
        )
        frame.time_base = _TIME_BASE
        frame.pts = self._last_pts = pts
        self._packets += self._stream.encode(frame)

    def finish_clip(self, duration_seconds: float, audio: AudioSamples) -> bytes:
        with self._container:
            self._packets += self._stream.encode() if self._stream else []
            timestamps = [packet.pts or 0 for packet in self._packets]
            timestamps.append(round(duration_seconds / _TIME_BASE))
            for packet, (start_pts, end_pts) in zip(self._packets, pairwise(timestamps), strict=True):
                packet.duration = max(end_pts - start_pts, 1)
            if audio.size:
                stream = self._container.add_stream("aac", rate=_SAMPLE_RATE)
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio), "fltp", "stereo")
                frame.sample_rate, frame.pts = _SAMPLE_RATE, 0
                self._packets += [*stream.encode(frame), *stream.encode()]
            self._container.mux(self._packets)
        return self._file.getvalue()

    def _add_video_stream(self, height: int, width: int) -> av.VideoStream:
        options = {"crf": "18", "preset": "veryfast", "bf": "0"}
        stream = self._container.add_stream("h264", rate=25, options=options)
        encoder = stream.codec_context
        scale = min((self._max_height or height) / height, 1)
        encoder.height, encoder.width = (max(int(side * scale) // 2 * 2, 2) for side in (height, width))
        encoder.time_base = _TIME_BASE
        # This matrix is also the one that a player assumes if it ignores the tag.
        encoder.colorspace = infer_color_matrix(encoder.width, encoder.height)
        encoder.color_range = ColorRange.MPEG
        encoder.color_primaries, encoder.color_trc = self._color_tags
        return stream


def _read_color_tags(video: Location, on_progress: Callable[[], None]) -> tuple[int, int]:
    """Return the (primaries, transfer) of the video's RGB frames. Some formats state them only in a frame."""
    if not video.is_directory():
        with (
            MediaReader(video) as reader,
            suppress(VideoError),
            Track(reader, on_progress, lenient=True) as track,
        ):
            for frame in decode_all_frames(track):
                return get_output_color_tags(frame)
    return BT709, BT709


def _read_clip_audio(
    video: Location, start_seconds: float, duration_seconds: float, on_progress: Callable[[], None]
) -> AudioSamples:
    """Return stereo samples, with one gain for the whole range that keeps the peak within `_MAX_PEAK`."""
    chunks = [np.empty((2, 0), np.float32)]
    if not video.is_directory():
        with suppress(VideoError):  # FFmpeg cannot open some animated images
            all_chunks = read_audio(video, _SAMPLE_RATE, "stereo", start_seconds, on_progress)
            chunks += islice(all_chunks, ceil(duration_seconds))
    audio = np.concatenate(chunks, axis=1)[:, : round(duration_seconds * _SAMPLE_RATE)]
    return audio * (_MAX_PEAK / np.abs(audio).max(initial=_MAX_PEAK))
