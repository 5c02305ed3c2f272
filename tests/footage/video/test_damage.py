"""Damaged files yield only correct frames and a warning, and unusable files raise an error with the cause."""

import random
import socket

import av
import numpy as np
import pytest
from PIL import Image

from footage.errors import VideoError
from footage.video import recovery, stills, track
from reelray import sample_frames
from tests.support.videos import (
    decode_video,
    make_numbered_frame,
    read_frame_number,
    remux_video,
    write_video,
)

WRITE_OPTIONS = {
    "a.mp4": {"muxer": {"movflags": "faststart"}},
    "a.mkv": {},
    "a.avi": {"codec": "mpeg4"},
    "a.ts": {},
    "a.flv": {},
    "a.webm": {"codec": "libvpx"},
    "hevc.mp4": {
        "codec": "libx265",
        "options": {"x265-params": "log-level=none"},
        "muxer": {"movflags": "faststart"},
    },
}


def sample_and_verify(path, original_frames):
    """Sample a damaged file, and assert that each frame equals its counterpart in `original_frames`."""
    sampled = sample_frames(path, segments=200)
    for pixels, seconds in zip(sampled.pixels, sampled.seconds, strict=True):
        np.testing.assert_array_equal(pixels, original_frames[read_frame_number(pixels)])
        assert round(seconds * 25) == read_frame_number(pixels)
    return sampled


@pytest.mark.parametrize("name", WRITE_OPTIONS)
def test_truncation_raises_or_warns(tmp_path, name):
    path = write_video(tmp_path / name, size=(192, 128), **WRITE_OPTIONS[name])
    data, original_frames = path.read_bytes(), decode_video(path)
    path.write_bytes(data[: len(data) * 6 // 10 | 1])
    if name == "a.ts":  # MPEG-TS declares no size
        assert "cut short" in sample_and_verify(path, original_frames).loss
    else:
        with pytest.raises(VideoError, match=r"damaged: .*cut short.* only \d+% of it is usable"):
            sample_frames(path)

    path.write_bytes(data[: len(data) * 9 // 10 | 1])
    sampled = sample_and_verify(path, original_frames)
    assert len(sampled.pixels) >= 34 and "cut short" in sampled.loss


HOLE_WRITE_OPTIONS = WRITE_OPTIONS | {
    "vp9.webm": {"codec": "libvpx-vp9"},
    "av1.mkv": {"codec": "libsvtav1"},
    "sorenson.flv": {"codec": "flv"},
    "wmv.avi": {"codec": "wmv2"},
}


@pytest.mark.parametrize("name", HOLE_WRITE_OPTIONS)
def test_a_hole_excludes_only_dependent_frames(tmp_path, name):
    path = write_video(tmp_path / name, 120, size=(192, 128), **HOLE_WRITE_OPTIONS[name])
    data, original_frames = path.read_bytes(), decode_video(path)
    for start in random.Random(0).sample(range(2 * len(data) // 5, 3 * len(data) // 4), 25):
        path.write_bytes(data[:start] + bytes(800) + data[start + 800 :])
        try:
            sampled = sample_and_verify(path, original_frames)
        except VideoError as error:  # FLV's demuxer may mark no keyframe after a hole
            assert name == "a.flv" and "of it is usable" in str(error)
        else:
            assert 80 <= len(sampled.pixels) < 120 and "were left out" in sampled.loss


def test_a_damaged_stream_copy_preserves_timestamps(tmp_path):
    path = remux_video(
        write_video(tmp_path / "a.mp4", 120, size=(192, 128)), tmp_path / "cut.mp4", shift_seconds=-0.32
    )
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(800) + data[len(data) // 2 + 800 :])
    sampled = sample_frames(path, segments=200)
    assert "were left out" in sampled.loss
    assert [round(seconds * 25) + 8 for seconds in sampled.seconds] == list(
        map(read_frame_number, sampled.pixels)
    )


def test_a_corrupt_macroblock_row_excludes_only_its_gop(tmp_path):
    path = write_video(tmp_path / "a.mpg", 120, size=(192, 128), codec="mpeg1video")
    data, original_frames = path.read_bytes(), decode_video(path)
    row = data.index(b"\0\0\1\1", len(data) // 2) + 6
    path.write_bytes(data[:row] + b"\x80\0\x08" * 4 + data[row + 12 :])
    sampled = sample_and_verify(path, original_frames)
    assert 100 < len(sampled.pixels) < 120 and "corrupt" in sampled.loss


def test_a_long_video_with_a_hole_is_sampled_without_a_full_decode(tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "_MAX_FULL_DECODE_FRAMES", 0)
    path = write_video(tmp_path / "film.mp4", 240, size=(192, 128))
    data, original_frames = path.read_bytes(), decode_video(path)
    path.write_bytes(data[: len(data) // 2] + bytes(800) + data[len(data) // 2 + 800 :])
    assert len(sample_and_verify(path, original_frames).pixels) > 170


@pytest.mark.parametrize("name", ["a.webm", "vp9.webm", "av1.mkv", "sorenson.flv", "wmv.avi"])
def test_a_uniform_frame_is_not_detected_as_a_hole(tmp_path, name):
    black = [np.zeros((1080, 1920, 3), np.uint8)] * 3
    assert len(sample_frames(write_video(tmp_path / name, black, **HOLE_WRITE_OPTIONS[name])).pixels) == 3


def test_a_file_without_decodable_frames_raises_its_cause(tmp_path):
    (tmp_path / "no-index.mp4").write_bytes(write_video(tmp_path / "intact.mp4").read_bytes()[:3000])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>Sign in to download</html>")
    Image.fromarray(make_numbered_frame(0)).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    causes = {
        "no-index.mp4": "index",
        "empty.mp4": "empty: ",
        "page.mp4": "unreadable",
        "cut.jpg": "damaged",
        "sound.mp4": "no video track",
        "absent.mp4": "missing",
    }
    for name, cause in causes.items():
        with pytest.raises(VideoError, match=f"{name}: .*{cause}"):
            sample_frames(tmp_path / name)


def test_a_playlist_opens_no_other_file_or_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        for text in ("ffconcat version 1.0\nfile other.ts\n", hls.format("other.ts"), hls.format(url)):
            (tmp_path / "list.mp4").write_text(text)
            with pytest.raises(VideoError, match="playlist"):
                sample_frames(tmp_path / "list.mp4")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_frames_over_the_pixel_limit_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(track, "MAX_VIDEO_PIXELS", 5000)
    monkeypatch.setattr(stills, "MAX_IMAGE_PIXELS", 5000)
    Image.fromarray(make_numbered_frame(0)).save(tmp_path / "a.png")
    for path in (write_video(tmp_path / "a.mp4", 2), tmp_path / "a.png"):
        with pytest.raises(VideoError, match="too large: 96 x 64"):
            sample_frames(path)
