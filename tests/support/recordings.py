"""Recordings with numbered frames and tones at known times, and measurements of their audio."""

from fractions import Fraction

import av
import numpy as np

from tests.support.videos import make_numbered_frame

SAMPLE_RATE = 48_000


def make_tone(frequency, seconds, *, start=0, end=None, amplitude=0.3):
    """Return `seconds` of mono samples, shaped (1, samples), that are silent outside [`start`, `end`)."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    is_audible = (times >= start) & (times < (end or seconds))
    return (amplitude * is_audible * np.sin(2 * np.pi * frequency * times))[None].astype(np.float32)


def write_recording(
    path, frame_times, tracks=(), *, rate=5, first_number=0, offset_seconds=0, video_codec="libx264"
):
    """Write numbered frames at `frame_times` (in frames), and audio tracks that start at frame time 0.

    A track has `samples` (channels, samples), and optionally `codec`, `layout`, `disposition` and tags.
    """
    with av.open(str(path), "w") as container:
        packets = []
        if frame_times:
            options = {"g": "5", "bf": "2"} | ({"preset": "veryfast"} if video_codec == "libx264" else {})
            video = container.add_stream(video_codec, rate=rate, width=96, height=64, options=options)
            for number, time in enumerate(frame_times, first_number):
                frame = av.VideoFrame.from_ndarray(make_numbered_frame(number), "rgb24")
                frame.pts, frame.time_base = time + offset_seconds * rate, Fraction(1, rate)
                packets += video.encode(frame)
            packets += video.encode()
        for track in map(dict, tracks):
            samples = np.ascontiguousarray(track.pop("samples"))
            layout = track.pop("layout", "mono" if len(samples) == 1 else "stereo")
            audio = container.add_stream(track.pop("codec", "aac"), rate=SAMPLE_RATE, layout=layout)
            audio.disposition = track.pop("disposition", 0)
            audio.metadata.update(track)
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
            frame.pts = offset_seconds * SAMPLE_RATE
            packets += audio.encode(frame) + audio.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def decode_audio(path):
    """Return the first audio track as (channels, samples), decoded by PyAV alone."""
    with av.open(str(path)) as container:
        return np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], axis=1)


def measure_amplitude(samples, frequency):
    """Return the mean amplitude at `frequency` of one channel."""
    times = np.arange(len(samples)) / SAMPLE_RATE
    return 2 * abs(np.mean(samples * np.exp(2j * np.pi * frequency * times)))


def find_onsets(samples):
    """Return the time in seconds at which each tone of one channel starts after a silence."""
    times = np.flatnonzero(np.abs(samples) > 0.1) / SAMPLE_RATE
    return times[np.diff(times, prepend=-1) > 0.2]
