"""Frames, audio, subtitles and clips agree on the time, whatever the file's own timestamps are."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from footage.io.storage import Location
from footage.video import frames, timelines
from footage.video.audio import read_audio
from footage.video.cutting import cut_clip
from footage.video.demuxing import open_demuxer
from footage.video.frames import SampleRequest, read_samples
from footage.video.sampling import Sampling, TimeSampling
from tests.support.recordings import SAMPLE_RATE, decode_audio, find_onsets, make_tone, write_recording
from tests.support.videos import (
    decode_video,
    make_numbered_frame,
    read_frame_number,
    remux_video,
    write_video,
)

WRAP_SECONDS = 2**33 // 90_000


def sample_numbers(path, sampling):
    """Return the sampled frames' numbers, and the reported duration."""
    durations, numbers = [None], []
    for sample in read_samples(
        Location.from_path(path), SampleRequest(sampling, on_duration=durations.append)
    ):
        numbers = [*numbers, read_frame_number(sample.frames[0])] if sample else []
    return numbers, durations[-1]


def read_mono(path, start=0):
    return np.concatenate(list(read_audio(Location.from_path(path), SAMPLE_RATE, "mono", start)), axis=1)[0]


def write_beep(path, seconds=4, rate=5, codec="mp2", **options):
    """Write a recording with a tone from 1 s to 1.5 s."""
    track = {"samples": make_tone(440, seconds, start=1, end=1.5), "codec": codec}
    return write_recording(path, range(seconds * rate), [track], rate=rate, **options)


def concatenate_files(path, parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize("suffix, video_codec, rate", [("ts", "libx264", 5), ("mpg", "mpeg2video", 25)])
@pytest.mark.parametrize(
    "offsets",
    [(1, 1, 1), (1, 500, 20), (100, 38, 99), (WRAP_SECONDS - 2, 70, WRAP_SECONDS - 1)],
    ids=["backward", "forward", "across FFmpeg's wrap reference", "wraparound"],
)
def test_concatenated_recordings_have_continuous_timestamps(tmp_path, offsets, suffix, video_codec, rate):
    options = {"rate": rate, "video_codec": video_codec}
    parts = [
        write_beep(tmp_path / f"{i}.{suffix}", first_number=4 * rate * i, offset_seconds=offset, **options)
        for i, offset in enumerate(offsets)
    ]
    path = concatenate_files(tmp_path / f"joined.{suffix}", parts)
    numbers, duration = sample_numbers(path, TimeSampling(exact=True, seconds=(1, 5, 9, 11.8)))
    assert numbers == [round(seconds * rate) for seconds in (1, 5, 9, 11.8)]
    assert duration == pytest.approx(12)
    np.testing.assert_allclose(find_onsets(read_mono(path)), [1, 5, 9], atol=0.06)

    clip = tmp_path / "clip.mp4"
    clip.write_bytes(cut_clip(Location.from_path(path), 8.4, 10))
    assert read_frame_number(decode_video(clip)[0]) == round(8.4 * rate)
    np.testing.assert_allclose(find_onsets(decode_audio(clip)[0]), [0.6], atol=0.03)


def test_a_recording_without_audio_between_two_with_audio(tmp_path):
    silent = write_recording(tmp_path / "silent.ts", range(15), offset_seconds=1)
    beep = write_beep(tmp_path / "beep.ts", offset_seconds=1)
    path = concatenate_files(tmp_path / "joined.ts", [beep, silent, beep, silent])
    np.testing.assert_allclose(find_onsets(read_mono(path)), [1, 8], atol=0.06)
    assert sample_numbers(path, Sampling(1))[1] == pytest.approx(14)


def test_a_video_gap_with_continuous_audio_is_not_a_discontinuity(tmp_path):
    track = {"samples": make_tone(440, 18, start=16.4), "codec": "mp2"}
    path = write_recording(tmp_path / "a.ts", [*range(10), *range(80, 90)], [track], offset_seconds=1)
    assert sample_numbers(path, TimeSampling(exact=True, seconds=(9, 16.4))) == ([9, 12], pytest.approx(18))
    np.testing.assert_allclose(find_onsets(read_mono(path)), [16.4], atol=0.03)


def test_sparse_packets_use_the_video_offset_after_a_discontinuity(tmp_path):
    def write_part(path, packet_seconds):
        with (
            av.open(str(write_beep(tmp_path / "base.ts", offset_seconds=1))) as source,
            av.open(str(path), "w") as target,
        ):
            video = target.add_stream_from_template(source.streams.video[0])
            data = target.add_data_stream("bin_data")
            for packet in source.demux(video=0):
                if packet.size:
                    packet.stream = video
                    if packet.pts == (1 + packet_seconds) * 90_000:
                        cue = av.Packet(b"cue")
                        cue.pts = cue.dts = packet.pts
                        cue.time_base, cue.stream = packet.time_base, data
                        target.mux(cue)
                    target.mux(packet)
        return path

    path = concatenate_files(tmp_path / "joined.ts", [write_part(tmp_path / f"{i}.ts", i) for i in (1, 2, 0)])
    with open_demuxer(Location.from_path(path)) as demuxer:
        packets = demuxer.read_packets(demuxer.container.streams.data)
        assert [float(packet.pts * packet.time_base) for packet in packets if packet.size] == [1, 6, 8]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "a.ts"])
@pytest.mark.parametrize("offset_seconds", [0, 10])
def test_a_late_first_timestamp_is_time_zero(tmp_path, name, offset_seconds):
    path = write_beep(tmp_path / name, rate=25, codec="aac", offset_seconds=offset_seconds)
    assert sample_numbers(path, TimeSampling(exact=True, seconds=(1,))) == ([25], pytest.approx(4))
    np.testing.assert_allclose(find_onsets(read_mono(path)), [1], atol=0.03)
    with open_demuxer(Location.from_path(path)) as demuxer:
        assert demuxer.has_native_timestamps == (not offset_seconds and name != "a.ts")


@pytest.mark.parametrize(
    "name, codec", [("a.mp4", "aac"), ("a.mkv", "aac"), ("a.avi", "mp2"), ("a.ts", "mp2")]
)
def test_audio_read_from_a_later_start_is_aligned(tmp_path, name, codec):
    track = {"samples": make_tone(440, 8, start=6), "codec": codec}
    path = write_recording(tmp_path / name, range(200), [track], rate=25)
    np.testing.assert_allclose(
        find_onsets(read_mono(path, 5.5)), find_onsets(read_mono(path)) - 5.5, atol=0.03
    )


def test_subtitles_count_from_the_first_frame_at_a_low_frame_rate(tmp_path):
    """FFmpeg declares that this video starts seconds after its first frame."""
    subtitles = tmp_path / "a.srt"
    subtitles.write_text("1\n00:00:02,000 --> 00:00:05,000\nhello\n")
    base = write_video(tmp_path / "base.mkv", 20, rate=1, options={"preset": "ultrafast", "bf": "0"})
    with (
        av.open(str(base)) as video,
        av.open(str(subtitles)) as text,
        av.open(str(tmp_path / "a.mkv"), "w") as target,
    ):
        streams = [target.add_stream_from_template(source.streams[0]) for source in (video, text)]
        for source, stream in zip((video, text), streams, strict=True):
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    target.mux(packet)
    with open_demuxer(Location.from_path(tmp_path / "a.mkv")) as demuxer:
        packet = next(demuxer.read_packets(demuxer.container.streams.subtitles))
        assert packet.pts * packet.time_base == Fraction(2)


def test_damage_does_not_move_time_zero(tmp_path):
    base = write_video(tmp_path / "base.ts", 120, size=(192, 128))
    path = remux_video(base, tmp_path / "a.ts", keep=lambda index: index >= 5)
    sampling = TimeSampling(exact=True, seconds=(1, 2))
    expected_numbers, duration = sample_numbers(path, sampling)
    path.write_bytes(path.read_bytes()[:-101])
    assert sample_numbers(path, sampling) == (expected_numbers, pytest.approx(duration, abs=0.3))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.h264", "a.ts"])
@pytest.mark.parametrize("is_long", [False, True])
def test_the_duration_includes_a_black_ending(tmp_path, monkeypatch, name, is_long):
    if is_long:
        monkeypatch.setattr(frames, "_MIN_INDEXED_SECONDS", 0)
        monkeypatch.setattr(timelines, "_MAX_CACHED_BYTES", 0)
    path = write_video(
        tmp_path / name, [*map(make_numbered_frame, range(25)), *[np.zeros((64, 96, 3), np.uint8)] * 75]
    )
    assert sample_numbers(path, Sampling(every=0.5))[1] == pytest.approx(4)
    assert sample_numbers(path, Sampling(frames=(3,)))[1] == (None if name == "a.ts" else pytest.approx(4))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_the_duration_includes_audio_that_outlasts_the_video(tmp_path, name):
    path = write_recording(tmp_path / name, range(5), [{"samples": make_tone(440, 5)}], offset_seconds=1)
    assert sample_numbers(path, Sampling(1))[1] == pytest.approx(5, abs=0.05)


def test_the_duration_of_images(tmp_path):
    images = [Image.fromarray(make_numbered_frame(index)) for index in range(5)]
    (tmp_path / "frames").mkdir()
    for index, image in enumerate(images):
        image.save(tmp_path / f"frames/{index}.png")
    images[0].save(tmp_path / "a.webp", save_all=True, append_images=images[1:], duration=100)
    durations = [
        sample_numbers(tmp_path / name, Sampling(1))[1] for name in ("frames/0.png", "frames", "a.webp")
    ]
    assert durations == [0, 0.2, 0.5]
