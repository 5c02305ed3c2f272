"""A file's audio, mixed to mono or stereo, as samples on the clock of its frames."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import av
import numpy as np
from av.stream import Disposition
from numpy.typing import NDArray

from footage.io.storage import Location
from footage.video.demuxing import Demuxer, open_demuxer

AudioSamples = NDArray[np.float32]  # (channels, samples)

_PREROLL_SECONDS = 1  # decoded before the start, since a codec needs the preceding packets
_JITTER_SECONDS = 0.1  # a smaller timestamp error is ignored, as in FFmpeg's resampler
_MAX_OVERLAP_SECONDS, _MAX_GAP_SECONDS = 10, 3600  # a larger one is an invalid timestamp, and ignored too
_MAX_TRACK_LAG_SECONDS = 30  # a track that is further behind another has ended or paused
_ANTIPHASE_CORRELATION = -0.5
_RESAMPLER_OPTIONS = {"rematrix_maxval": "1"}  # a downmix never clips
_PCM_RESAMPLER_OPTIONS = _RESAMPLER_OPTIONS | {"lfe_mix_level": "1"}  # a camera's "LFE" is a microphone
_UNDETERMINED_LANGUAGES = (None, "", "und", "unk", "zxx")
_ALTERNATIVE_DISPOSITIONS = (
    Disposition.dub
    | Disposition.comment
    | Disposition.karaoke
    | Disposition.hearing_impaired
    | Disposition.visual_impaired
    | Disposition.descriptions
)
_ALTERNATIVE_TITLE = re.compile(r"[ck]omm?entar|commentaire|descripti|\bdub(bed)?\b", re.IGNORECASE)
_MICROPHONE_TITLE = re.compile(r"\bmi[ck](ro\w*)?\b", re.IGNORECASE)


def read_audio(
    video: Location,
    rate: int,
    layout: str,
    start_seconds: float = 0,
    on_progress: Callable[[], None] = lambda: None,
) -> Iterator[AudioSamples]:
    """Yield the audio from `start_seconds`, in contiguous chunks of up to 1 s at `rate` Hz.

    Gaps and undecodable packets become silence, and a file without audio yields nothing. `layout` is
    "stereo", in which a sum of tracks may exceed 1.0, or "mono", which never does.

    Raises:
        VideoError: If the file is missing or is not media.
    """
    with open_demuxer(video, on_progress) as demuxer:
        streams = _select_streams(demuxer)
        for stereo in _mix_tracks(_decode_tracks(demuxer, streams, rate, start_seconds), len(streams), rate):
            if layout == "stereo":
                yield stereo
            else:
                mono = _sum_in_phase(stereo[:, None]) / 2
                yield mono / np.abs(mono).max(initial=1)


def _select_streams(demuxer: Demuxer) -> list[av.AudioStream]:
    """Return the main audio stream, and those recorded with it rather than as alternatives to it."""
    streams = [stream for stream in demuxer.container.streams.audio if stream.codec_context]
    for program in demuxer.container.programs:  # a broadcast multiplex holds several channels
        indices = {stream.index for stream in program.streams}
        if demuxer.video_stream and demuxer.video_stream.index in indices:
            streams = [stream for stream in streams if stream.index in indices]
            break
    if not streams:
        return []
    streams = [stream for stream in streams if stream.codec_context.channels] or streams  # some are empty
    streams = [stream for stream in streams if not _is_alternative(stream)] or streams[:1]
    main = min(streams, key=lambda stream: not stream.disposition & Disposition.default)
    return [main, *(stream for stream in streams if stream is not main and _is_companion(stream, main))]


def _is_alternative(stream: av.AudioStream) -> bool:
    title = _get_title(stream)
    return bool(stream.disposition & _ALTERNATIVE_DISPOSITIONS or _ALTERNATIVE_TITLE.search(title))


def _is_companion(stream: av.AudioStream, main: av.AudioStream) -> bool:
    """Return False if `stream` is another language of `main`, or another encoding of a surround mix."""
    if _MICROPHONE_TITLE.search(_get_title(stream)):
        return True
    codec, main_codec = stream.codec_context, main.codec_context
    if max(codec.channels, main_codec.channels) > 2 and codec.channels > 1 and codec.name != main_codec.name:
        return False
    return stream.language in (main.language, *_UNDETERMINED_LANGUAGES)


def _get_title(stream: av.AudioStream) -> str:
    return " ".join(stream.metadata.get(key, "") for key in ("title", "name", "handler_name"))


def _decode_tracks(
    demuxer: Demuxer, streams: list[av.AudioStream], rate: int, start_seconds: float
) -> Iterator[tuple[int, int, AudioSamples]]:
    """Yield (stream index, position in samples after `start_seconds`, samples). Surround becomes stereo."""
    resamplers: dict[tuple[Any, ...], av.AudioResampler] = {}  # a broadcast changes format midway
    end_positions: dict[int, int] = {}
    for index, frame in _decode_frames(demuxer, streams, start_seconds - _PREROLL_SECONDS):
        key = index, frame.format.name, frame.layout.name, frame.sample_rate
        # A surround layout has a standard downmix. Unlabeled channels are separate microphones.
        is_surround = frame.layout.nb_channels > 2 and not frame.layout.name.endswith("channels")
        if key not in resamplers:
            layout = "stereo" if is_surround else None
            is_pcm = demuxer.container.streams[index].codec_context.name.startswith("pcm_")
            options = _PCM_RESAMPLER_OPTIONS if is_pcm else _RESAMPLER_OPTIONS
            resamplers[key] = av.AudioResampler("flt", layout, rate, options=options, threads=1)
        for resampled in resamplers[key].resample(frame):
            samples = resampled.to_ndarray().astype(np.float32, copy=False).reshape(resampled.samples, -1).T
            position = None if frame.time is None else round((frame.time - start_seconds) * rate)
            end_position = end_positions.get(index)
            if end_position is None:
                end_position = position = position or 0
            step_seconds = 0 if position is None else (position - end_position) / rate
            max_step_seconds = _MAX_GAP_SECONDS if step_seconds > 0 else _MAX_OVERLAP_SECONDS
            if position is None or not _JITTER_SECONDS < abs(step_seconds) < max_step_seconds:
                position = end_position
            end_positions[index] = position + samples.shape[1]
            yield index, position, samples


def _decode_frames(
    demuxer: Demuxer, streams: list[av.AudioStream], start_seconds: float
) -> Iterator[tuple[int, av.AudioFrame]]:
    """Yield (stream index, frame) for as much as can be decoded. Damage is reported with the video frames."""
    with _suppress_bad_data():
        for packet in demuxer.read_packets(streams, start_seconds):
            end_pts = None if packet.pts is None else packet.pts + (packet.duration or 0)
            if end_pts is None or end_pts * packet.time_base >= start_seconds:
                with _suppress_bad_data():
                    yield from ((packet.stream_index, frame) for frame in packet.decode())


@contextmanager
def _suppress_bad_data() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise


def _mix_tracks(
    chunks: Iterable[tuple[int, int, AudioSamples]], track_count: int, rate: int
) -> Iterator[AudioSamples]:
    """Sum the chunks of `_decode_tracks` into stereo blocks of 1 s. A later chunk overwrites an overlap."""
    # By second, then by (stream index, index of an unlabeled channel or else 0).
    blocks: defaultdict[int, dict[tuple[int, int], AudioSamples]] = defaultdict(dict)
    end_positions: dict[int, int] = {}
    next_second = 0

    def pop_block(second: int) -> AudioSamples:
        return _sum_in_phase(list(blocks.pop(second, {}).values()) or [np.zeros((2, rate), np.float32)])

    for index, position, samples in chunks:
        end_position = end_positions[index] = position + samples.shape[1]
        for second in range(max(position // rate, next_second), -(-end_position // rate)):
            offset = position - second * rate
            part = samples[:, max(-offset, 0) : rate - offset]
            for channel, signal in enumerate(part[:, None] if len(part) > 2 else [part]):
                if (index, channel) not in blocks[second]:
                    blocks[second][index, channel] = np.zeros((2, rate), np.float32)
                blocks[second][index, channel][:, max(offset, 0) :][:, : part.shape[1]] = signal
        slowest_position = min(end_positions.values()) if len(end_positions) == track_count else 0
        complete_seconds = max(slowest_position // rate - 1, end_position // rate - _MAX_TRACK_LAG_SECONDS)
        while next_second < complete_seconds:
            yield pop_block(next_second)
            next_second += 1
    sample_count = max(end_positions.values(), default=0)
    for second in range(next_second, -(-sample_count // rate)):
        yield pop_block(second)[:, : sample_count - second * rate]


def _sum_in_phase(signals: Iterable[AudioSamples]) -> AudioSamples:
    """Sum signals of equal shape, inverting any that would cancel the sum before it."""
    total, *others = signals
    for signal in others:
        threshold = _ANTIPHASE_CORRELATION * np.linalg.norm(total) * np.linalg.norm(signal)
        total = total - signal if np.vdot(total, signal) < threshold else total + signal
    return total
