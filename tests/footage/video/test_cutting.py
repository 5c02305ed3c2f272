"""An exported clip preserves the source's colors, and is clamped to its duration."""

import av
import numpy as np
import pytest

from footage.errors import VideoError
from footage.io.storage import Location
from footage.video.cutting import cut_clip
from reelray import sample_frames
from tests.support.recordings import SAMPLE_RATE, decode_audio, find_onsets, make_tone, write_recording
from tests.support.videos import decode_video, read_frame_number

GREEN = np.array([32, 192, 64])
BT709, BT601 = 1, 6
LUMA_WEIGHTS = {BT709: (0.2126, 0.7152, 0.0722), BT601: (0.299, 0.587, 0.114)}


def compute_green_yuv(matrix, full_range=False):
    red, _, blue = LUMA_WEIGHTS[matrix]
    r, _, b = GREEN / 255
    y = GREEN / 255 @ LUMA_WEIGHTS[matrix]
    scales, offsets = ([255] * 3, [0, 128, 128]) if full_range else ([219, 224, 224], [16, 128, 128])
    return np.array([y, (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)]) * scales + offsets


def write_flat_video(path, size, yuv, codec="libx264", pix_fmt="yuv420p", **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=1, width=size[0], height=size[1], pix_fmt=pix_fmt)
        frame = av.VideoFrame(*size, pix_fmt)
        for plane, value in zip(frame.planes, yuv, strict=True):
            plane.update(bytes([round(value)]) * plane.buffer_size)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux(stream.encode(frame) + stream.encode())
    return path


def export_clip(path, *arguments):
    clip = path.with_name("clip.mp4")
    clip.write_bytes(cut_clip(Location.from_path(path), *arguments))
    return clip


@pytest.mark.parametrize(
    "size, matrix", [((1280, 720), BT709), ((1280, 536), BT709), ((720, 1280), BT709), ((1024, 576), BT601)]
)
def test_an_untagged_matrix_is_inferred_from_the_size(tmp_path, size, matrix):
    path = write_flat_video(tmp_path / "a.mp4", size, compute_green_yuv(matrix))
    np.testing.assert_allclose(sample_frames(path).pixels[0][9, 9], GREEN, atol=3)


@pytest.mark.parametrize("name", ["a.avi", "a.mov", "a.mkv"])
def test_motion_jpeg_is_bt601_at_any_size(tmp_path, name):
    path = write_flat_video(tmp_path / name, (1280, 720), compute_green_yuv(BT601, True), "mjpeg", "yuvj420p")
    np.testing.assert_allclose(sample_frames(path).pixels[0][9, 9], GREEN, atol=3)


@pytest.mark.parametrize(
    "matrix, tags, max_height, expected_tags",
    [
        (BT709, {"colorspace": BT709}, None, (BT709, 1, 1)),
        (BT709, {}, None, (BT709, 1, 1)),
        (BT709, {}, 540, (BT601, 1, 1)),
        (BT601, {"colorspace": BT601, "color_range": 2}, None, (BT709, 1, 1)),
        (BT709, {"colorspace": BT709, "color_primaries": 12, "color_trc": 13}, None, (BT709, 12, 13)),
    ],
    ids=["tagged", "untagged", "scaled to SD", "full range", "Display P3"],
)
def test_a_clip_is_converted_with_the_matrix_it_is_tagged_with(
    tmp_path, matrix, tags, max_height, expected_tags
):
    yuv = compute_green_yuv(matrix, "color_range" in tags)
    clip = export_clip(write_flat_video(tmp_path / "a.mp4", (1280, 720), yuv, **tags), 0, 1, max_height)
    with av.open(str(clip)) as container:
        frame = next(container.decode(video=0))
        assert (frame.colorspace, frame.color_primaries, frame.color_trc) == expected_tags
        assert frame.color_range == 1
        actual_yuv = [bytes(plane)[0] for plane in frame.planes]
    np.testing.assert_allclose(actual_yuv, compute_green_yuv(expected_tags[0]), atol=2)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
@pytest.mark.parametrize("start, end, expected_numbers", [(2, 1e7, range(10, 15)), (-1, 1, range(5))])
def test_a_clip_is_trimmed_to_the_video(tmp_path, name, start, end, expected_numbers):
    path = write_recording(tmp_path / name, range(15), [{"samples": make_tone(440, 3)}])
    clip = export_clip(path, start, end)
    assert list(map(read_frame_number, decode_video(clip))) == list(expected_numbers)
    with av.open(str(clip)) as container:
        assert container.duration / av.time_base == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("start, end", [(3, 4), (100, 101), (-2, -1), (-1, 0)])
def test_a_range_outside_the_video_is_rejected(tmp_path, start, end):
    with pytest.raises(VideoError, match=f"out of range: {start} s to {end} s .* lasts 3 s"):
        export_clip(write_recording(tmp_path / "a.mp4", range(15)), start, end)


@pytest.mark.parametrize(
    "name, codec", [("a.m4a", "aac"), ("a.wav", "pcm_s16le"), ("a.mp3", "mp3"), ("a.ogg", "libopus")]
)
def test_a_clip_of_a_file_without_video(tmp_path, name, codec):
    path = write_recording(tmp_path / name, (), [{"samples": make_tone(440, 4, start=3), "codec": codec}])
    audio = decode_audio(export_clip(path, 2.5, 9))[0]
    assert len(audio) / SAMPLE_RATE == pytest.approx(1.5, abs=0.06)
    np.testing.assert_allclose(find_onsets(audio), [0.5], atol=0.03)
    with pytest.raises(VideoError, match="out of range"):
        export_clip(path, 5, 6)
