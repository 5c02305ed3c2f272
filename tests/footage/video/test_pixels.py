"""Rotation, pixel aspect, deinterlacing, color conversion and tone mapping of sampled frames."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from reelray import sample_frames
from tests.support.videos import decode_video, make_numbered_frame, write_video


def read_first_frame(path):
    return sample_frames(path, segments=1).pixels[0].astype(int)


def write_planes(path, yuv, *, depth=8, options=None, **tags):
    """Encode exact Y, Cb and Cr values, so that the input does not depend on the conversion under test."""
    planes = np.ascontiguousarray(np.moveaxis(np.round(yuv), 2, 0).astype(np.uint8 if depth == 8 else "<u2"))
    pix_fmt = "yuv444p" if depth == 8 else "yuv444p10le"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"qp": "1", **(options or {})})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *yuv.shape[:2], pix_fmt
        frame = av.VideoFrame(encoder.width, encoder.height, pix_fmt)
        for plane, values in zip(frame.planes, planes, strict=True):
            plane.update(values.tobytes())
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirroring(tmp_path, degrees, mirrored):
    path = write_video(
        tmp_path / "a.mp4", 1, prepare=lambda _, s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    rotated = np.rot90(decode_video(path)[0], degrees // 90)
    np.testing.assert_array_equal(read_first_frame(path), rotated[:, ::-1] if mirrored else rotated)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_orientation(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(make_numbered_frame(5)).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_array_equal(
        read_first_frame(tmp_path / "a.jpg"), np.rot90(Image.open(tmp_path / "a.jpg"), turns)
    )


@pytest.mark.parametrize(("degrees", "shape"), [(0, (72, 128, 3)), (90, (128, 72, 3))])
def test_non_square_pixels(tmp_path, degrees, shape):
    def set_tags(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(64, 45)
        stream.set_display_rotation(degrees)

    assert (
        read_first_frame(write_video(tmp_path / "dvd.mp4", 2, size=(90, 72), prepare=set_tags)).shape == shape
    )


def test_interlaced_frames_show_no_combing(tmp_path):
    def measure_combing(pixels):
        return np.abs(np.diff(pixels.astype(int), axis=0)).mean()

    frames = [np.zeros((64, 96, 3), np.uint8) for _ in range(6)]
    for i, frame in enumerate(frames):
        frame[0::2, 12 * i : 12 * i + 20] = frame[1::2, 12 * i + 8 : 12 * i + 28] = 255
    path = write_video(tmp_path / "a.mp4", frames, options={"x264-params": "tff=1", "qp": "4"})
    assert measure_combing(decode_video(path)[3]) > 30
    assert all(measure_combing(pixels) < 2 for pixels in sample_frames(path, segments=3).pixels)


@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)]
)
@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("depth", [8, 10])
def test_color_matrix_and_range(tmp_path, matrix, red, blue, is_full_range, depth):
    color = np.array([200, 60, 30])
    r, g, b = color / 255
    y = red * r + (1 - red - blue) * g + blue * b
    scales, offsets = ([255] * 3, [0, 128, 128]) if is_full_range else ([219, 224, 224], [16, 128, 128])
    yuv = np.array([y, (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)]) * scales + offsets
    flat = np.broadcast_to(yuv * 2 ** (depth - 8), (64, 64, 3))
    path = write_planes(
        tmp_path / "a.mp4", flat, depth=depth, colorspace=matrix, color_range=1 + is_full_range
    )
    np.testing.assert_allclose(read_first_frame(path)[32, 32], color, atol=2)


def test_hdr_is_tone_mapped(tmp_path):
    """One scene in PQ and in HLG must match: shadow, 18% gray, white and a highlight (ITU-R BT.2408)."""
    mapped, unmapped = [], []
    for transfer, levels in ((16, (0.15, 0.38, 0.58, 0.70)), (18, (0.10, 0.38, 0.75, 0.92))):
        yuv = np.full((64, 64, 3), 512.0)
        yuv[..., 0] = np.repeat(64 + 876 * np.array(levels), 16)
        tags = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": transfer}
        path = write_planes(tmp_path / f"{transfer}.mp4", yuv, depth=10, **tags)
        mapped.append(read_first_frame(path)[32, 8::16, 1])
        unmapped.append(decode_video(path)[0][32, 8::16, 1].astype(int))
    assert abs(unmapped[0][2] - unmapped[1][2]) > 40
    np.testing.assert_allclose(mapped[0][:3], mapped[1][:3], atol=20)
    assert all(shadow < gray < white < highlight < 255 for shadow, gray, white, highlight in mapped)
