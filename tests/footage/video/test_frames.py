"""A sampled frame equals the frame that a sequential decode displays at its timestamp."""

import bisect
import io
import random

import av
import numpy as np
import pytest
from PIL import Image

from footage.io.storage import Location
from footage.video import frames as frames_module
from footage.video import timelines
from footage.video.frames import SampleRequest, read_samples
from footage.video.sampling import Sampling, TimeSampling
from reelray import sample_frames
from tests.support.videos import (
    decode_frame_times,
    decode_video,
    make_numbered_frame,
    read_frame_number,
    remux_video,
    write_video,
)

X265 = {"x265-params": "log-level=none:keyint=12:open-gop=1:bframes=4:scenecut=0:pools=none"}
WRITE_OPTIONS = {
    "h264.mp4": {},
    "h264.mkv": {},
    "h264.flv": {},
    "late-start.ts": {},
    "no-timestamps.avi": {},
    "raw.h264": {},
    "open-gop.mp4": {"options": {"x264-params": "open-gop=1:scenecut=0:b-adapt=0"}},
    "intra-refresh.mp4": {"options": {"x264-params": "intra-refresh=1:scenecut=0"}},
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "open-gop-hevc.mp4": {"codec": "libx265", "options": X265},
    "layered-hevc.mkv": {
        "codec": "libx265",
        "options": {"x265-params": X265["x265-params"] + ":temporal-layers=3"},
    },
    "vp8.webm": {"codec": "libvpx", "options": {"auto-alt-ref": "1", "lag-in-frames": "8"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"cpu-used": "8"}},
    "av1.mp4": {"codec": "libsvtav1", "options": {"preset": "12"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "mpeg2.mxf": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "mjpeg.mov": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "odd-size.mkv": {"size": (97, 65), "pix_fmt": "yuv444p"},
    "ten-bit.mp4": {"pix_fmt": "yuv420p10le"},
    "animation.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}


def find_center_indices(times, end, segments):
    """Return the index of the frame displayed at the center of each segment."""
    centers = (times[0] + (end - times[0]) * (2 * i + 1) / (2 * segments) for i in range(segments))
    return sorted({bisect.bisect_right(times, center) - 1 for center in centers})


def assert_samples_equal(sampled, oracle, indices, seconds):
    assert len(sampled.pixels) == len(indices)
    for pixels, index in zip(sampled.pixels, indices, strict=True):
        np.testing.assert_array_equal(pixels, oracle[index])
    np.testing.assert_allclose(sampled.seconds, seconds, atol=1e-3)


@pytest.fixture(params=["scanned", "scanned twice", "indexed"])
def strategy(request, monkeypatch):
    """Force the decode strategy of a long video on a small one."""
    if request.param == "indexed":
        monkeypatch.setattr(frames_module, "_MIN_INDEXED_SECONDS", 0)
    elif request.param == "scanned twice":
        monkeypatch.setattr(timelines, "_MAX_CACHED_BYTES", 0)


@pytest.fixture(scope="module", params=WRITE_OPTIONS)
def encoded_video(request, tmp_path_factory):
    path = write_video(
        tmp_path_factory.mktemp("encoded_video") / request.param, 100, **WRITE_OPTIONS[request.param]
    )
    return path, decode_video(path)


def test_samples_match_a_sequential_decode_in_every_format(encoded_video, strategy):
    path, oracle = encoded_video
    assert len(oracle) == 100
    for segments in (1, 7, 8, 33):
        indices = find_center_indices(range(100), 100, segments)
        assert_samples_equal(sample_frames(path, segments=segments), oracle, indices, np.array(indices) / 25)
    for indices in ([0, 56, 99], [10, 11, 12, 23, 35], sorted(random.Random(0).sample(range(100), 9))):
        assert_samples_equal(sample_frames(path, frames=indices), oracle, indices, np.array(indices) / 25)
    assert_samples_equal(sample_frames(path, frames=[3, 500, 900]), oracle, [3, 99], [0.12, 3.96])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_rate_segments_are_equal_in_time(tmp_path, strategy, name):
    times = [*range(25), *range(25, 125, 4)]
    path = write_video(tmp_path / name, times=times)
    sampled = sample_frames(path, segments=6)
    indices = [read_frame_number(pixels) for pixels in sampled.pixels]
    # The last frame's duration is not stored.
    assert indices in (find_center_indices(times, 122, 6), find_center_indices(times, 125, 6))
    assert_samples_equal(sampled, decode_video(path), indices, [times[i] / 25 for i in indices])


def test_discarded_frames_of_a_stream_copy_are_not_sampled(tmp_path, strategy):
    path = remux_video(write_video(tmp_path / "base.mp4"), tmp_path / "cut.mp4", shift_seconds=-0.32)
    oracle = decode_video(path)
    assert read_frame_number(oracle[0]) == 8
    assert_samples_equal(sample_frames(path, segments=42), oracle, range(42), np.arange(42) / 25)


@pytest.mark.parametrize("name", ["late.mp4", "late.mkv", "late.ts"])
def test_times_count_from_the_first_frame(tmp_path, strategy, name):
    base = write_video(tmp_path / "base.mp4")
    sampled = sample_frames(remux_video(base, tmp_path / name, shift_seconds=10), segments=5)
    assert_samples_equal(sampled, decode_video(base), [5, 15, 25, 35, 45], [0.2, 0.6, 1.0, 1.4, 1.8])


@pytest.mark.parametrize("options", [{}, WRITE_OPTIONS["open-gop.mp4"]])
def test_a_recording_that_starts_between_keyframes(tmp_path, strategy, options):
    path = remux_video(
        write_video(tmp_path / "base.ts", **options), tmp_path / "cut.ts", keep=lambda index: index >= 5
    )
    oracle = decode_video(path)
    assert read_frame_number(oracle[0]) == 12
    assert_samples_equal(sample_frames(path, segments=38), oracle, range(38), decode_frame_times(path))
    assert decode_frame_times(path)[0] > 0.1


def test_leading_frames_that_cannot_be_decoded_keep_their_time(tmp_path, strategy):
    """Phones write such open-GOP HEVC. Frames must stay on the same clock as audio and subtitles."""
    base = write_video(tmp_path / "base.mp4", **WRITE_OPTIONS["open-gop-hevc.mp4"])
    with av.open(str(base)) as container:
        packets = [(p.is_keyframe, p.pts * p.time_base) for p in container.demux(video=0) if p.size]
    keyframe_index = [index for index, (is_keyframe, _) in enumerate(packets) if is_keyframe][1]
    earliest = min(time for _, time in packets[keyframe_index:])
    path = remux_video(
        base, tmp_path / "cut.mp4", keep=lambda index: index >= keyframe_index, shift_seconds=-earliest
    )
    oracle, times = decode_video(path), decode_frame_times(path)
    assert times[0] > 0.05
    assert_samples_equal(sample_frames(path, segments=len(oracle)), oracle, range(len(oracle)), times)

    sampling = TimeSampling(exact=True, seconds=(0, times[7]))
    actual = list(read_samples(Location.from_path(path), SampleRequest(sampling)))[-2:]
    assert [read_frame_number(sample.frames[0]) for sample in actual] == [
        read_frame_number(oracle[0]),
        read_frame_number(oracle[7]),
    ]


def test_a_container_without_frame_count_or_duration(tmp_path, strategy):
    class Pipe:
        data = b""

        def write(self, data):
            self.data += bytes(data)

    path = tmp_path / "piped.mkv"
    path.write_bytes(write_video(Pipe(), format="matroska").data)
    assert_samples_equal(
        sample_frames(path, segments=5), decode_video(path), [5, 15, 25, 35, 45], [0.2, 0.6, 1.0, 1.4, 1.8]
    )


def test_fewer_frames_than_segments(tmp_path, strategy):
    path = write_video(tmp_path / "one.mp4", 1)
    assert_samples_equal(sample_frames(path), decode_video(path), [0], [0])


def test_concatenated_recordings_of_two_resolutions_are_sampled(tmp_path, strategy):
    first, second = write_video(tmp_path / "a.ts", 24), write_video(tmp_path / "b.ts", 24, size=(192, 96))
    (tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    sampled = sample_frames(tmp_path / "joined.ts", segments=4)
    assert_samples_equal(
        sampled, decode_video(first) + decode_video(second), [6, 18, 30, 42], [0.24, 0.72, 1.2, 1.68]
    )


def test_tags_that_are_not_utf8(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", prepare=lambda container, _: container.metadata.update(title="a#~#b")
    )
    path.write_bytes(path.read_bytes().replace(b"#~#", b"\x8c\x8c\x8c"))
    assert len(sample_frames(path).pixels) == 8


@pytest.mark.parametrize("cover_art", [True, False])
def test_cover_art_and_empty_tracks_are_skipped(tmp_path, cover_art):
    with (
        av.open(str(write_video(tmp_path / "base.mp4"))) as demuxer,
        av.open(str(tmp_path / "a.mp4"), "w") as muxer,
    ):
        other = muxer.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
        main_stream = muxer.add_stream_from_template(demuxer.streams.video[0])
        if cover_art:
            other.disposition = av.stream.Disposition.attached_pic
            muxer.mux(other.encode(av.VideoFrame.from_ndarray(make_numbered_frame(0, (32, 32)), "rgb24")))
        for packet in demuxer.demux():
            if packet.size:
                packet.stream = main_stream
                muxer.mux(packet)
    assert [read_frame_number(p) for p in sample_frames(tmp_path / "a.mp4", segments=2).pixels] == [12, 37]


@pytest.mark.parametrize("name", ["video.mp4", "video.mkv", "video.ts", "video.avi"])
def test_long_segments_give_the_nearest_keyframe_unless_exact(tmp_path, name):
    options = (
        {"codec": "mpeg4", "options": {"g": "35", "sc_threshold": "1000000000"}} if "avi" in name else {}
    )
    path = write_video(tmp_path / name, 640, rate=5, **({"options": {"g": "35"}} | options))
    oracle, center_indices = decode_video(path), np.arange(40, 640, 80)
    nearest = np.round(center_indices / 35).astype(int) * 35
    assert_samples_equal(sample_frames(path), oracle, nearest, nearest / 5)
    assert_samples_equal(sample_frames(path, exact=True), oracle, center_indices, center_indices / 5)


def test_a_segment_without_a_keyframe_samples_its_center(tmp_path):
    path = write_video(tmp_path / "video.mp4", 400, rate=5, options={"g": "300"})
    assert [read_frame_number(p) for p in sample_frames(path, segments=4).pixels] == [0, 150, 250, 300]


def test_spans_and_resuming(tmp_path):
    location = Location.from_path(write_video(tmp_path / "a.mp4"))
    spans = list(read_samples(location, SampleRequest(Sampling(frames=(0, 2, 48)), span=4)))
    assert [[read_frame_number(p) for p in s.frames] for s in spans] == [[0, 1, 2, 3], [2, 3, 4, 5], [48, 49]]
    rest = read_samples(location, SampleRequest(Sampling(segments=5), after_seconds=0.6))
    assert [read_frame_number(s.frames[0]) for s in rest] == [25, 35, 45]


def test_a_directory_of_numbered_frames(tmp_path):
    for i in range(20):
        Image.fromarray(make_numbered_frame(i)).save(tmp_path / f"frame{i}.png")
    (tmp_path / "._frame1.png").write_bytes(b"companion")
    sampled = sample_frames(tmp_path, segments=4)
    assert [read_frame_number(p) for p in sampled.pixels] == [2, 7, 12, 17]


def test_a_still_is_one_frame_whatever_its_mode_or_name(tmp_path):
    gray = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (8, 1))
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(gray).convert("P").save(tmp_path / "palette.png")
    Image.fromarray(gray).save(data := io.BytesIO(), "PNG")
    (tmp_path / "misnamed.jpg").write_bytes(data.getvalue())
    (tmp_path / "nameless").write_bytes(data.getvalue())
    for path in tmp_path.iterdir():
        assert_samples_equal(sample_frames(path), [np.dstack([gray] * 3)], [0], [0])
