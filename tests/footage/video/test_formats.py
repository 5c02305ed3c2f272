"""Image and container variants that phones, recorders and editors produce."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from footage.errors import VideoError
from reelray import sample_frames
from tests.support.videos import (
    decode_video,
    load_photograph,
    make_numbered_frame,
    read_frame_number,
    remux_video,
    write_video,
)


def read_single_frame(path):
    (pixels,) = sample_frames(path).pixels
    return pixels.astype(int)


def test_all_tiles_of_a_heic_image_are_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64, raising=False)
    photo = load_photograph("astronaut")
    pillow_heif.from_pillow(Image.fromarray(photo)).save(tmp_path / "IMG_1.HEIC", quality=95)
    assert np.abs(read_single_frame(tmp_path / "IMG_1.HEIC") - photo).mean() < 6


@pytest.mark.parametrize("suffix", ["webp", "avif", "png", "gif"])
def test_an_animated_image_is_sampled_over_time(tmp_path, suffix):
    first, *rest = (Image.fromarray(make_numbered_frame(index)) for index in range(20))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, duration=100)
    sampled = sample_frames(tmp_path / f"a.{suffix}", segments=4)
    assert list(map(read_frame_number, sampled.pixels)) == [2, 7, 12, 17]
    np.testing.assert_allclose(sampled.seconds, [0.2, 0.7, 1.2, 1.7], atol=0.01)


@pytest.mark.parametrize("level", [0, 255])
def test_a_transparent_image_gets_a_contrasting_background(tmp_path, level):
    drawing = np.full((64, 64, 4), level, np.uint8)
    drawing[..., 3] = 0
    drawing[20:40, :, 3] = 255
    Image.fromarray(drawing).save(tmp_path / "a.png")
    pixels = read_single_frame(tmp_path / "a.png")
    assert pixels[30, 30, 0] == level and abs(pixels[5, 5, 0] - level) > 100


def test_transparent_video_pixels_become_background(tmp_path):
    rgba = np.dstack([make_numbered_frame(5), np.zeros((64, 96), np.uint8)])
    rgba[:8, :8, 3] = 255
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream("qtrle", rate=25, width=96, height=64, pix_fmt="argb")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(rgba, "rgba")))
        container.mux(stream.encode())
    assert np.ptp(read_single_frame(tmp_path / "a.mov")[16:]) == 0


@pytest.mark.parametrize("dtype, max_value", [(np.float32, 1), (np.int32, 2**20), (np.uint16, 2**16 - 1)])
def test_high_bit_depth_tiffs_are_scaled_without_clipping(tmp_path, dtype, max_value):
    ramp = np.tile(np.linspace(0, 1, 64), (32, 1))
    Image.fromarray((ramp * max_value).astype(dtype)).save(tmp_path / "a.tif")
    np.testing.assert_allclose(read_single_frame(tmp_path / "a.tif")[..., 0], ramp * 255, atol=2)


@pytest.mark.parametrize("trailer", [b"", b"\0\0\1\ncamera data" * 40])
def test_a_jpeg_needs_all_its_rows_but_no_end_marker(tmp_path, trailer):
    path = tmp_path / "a.jpg"
    Image.fromarray(load_photograph("astronaut")).save(path)
    data, expected = path.read_bytes(), read_single_frame(path)
    path.write_bytes(data[:-2] + trailer)
    np.testing.assert_array_equal(read_single_frame(path), expected)
    path.write_bytes(data[: len(data) * 6 // 10])
    with pytest.raises(VideoError, match="damaged"):
        sample_frames(path)


def test_the_container_crop_is_applied(tmp_path):
    frames = [np.pad(make_numbered_frame(index), ((16, 16), (0, 0), (0, 0))) for index in range(4)]
    path = write_video(tmp_path / "a.mov", frames)
    original_frames = decode_video(path)
    data = bytearray(path.read_bytes())
    aperture = struct.pack(">I4s8i", 40, b"clap", 96, 1, 64, 1, 0, 1, 0, 1)
    header = data.rindex(b"moov")
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = data.index(parent, header) - 4
        struct.pack_into(">I", data, offset, struct.unpack_from(">I", data, offset)[0] + len(aperture))
    offset = data.index(b"avcC", header) - 4
    path.write_bytes(data[:offset] + aperture + data[offset:])
    np.testing.assert_array_equal(sample_frames(path, segments=4).pixels, np.array(original_frames)[:, 16:80])


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_the_default_track_is_sampled(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        preview, main_stream = (container.add_stream("mpeg4", rate=25, width=96, height=64) for _ in range(2))
        main_stream.disposition = av.stream.Disposition.default.value
        for stream, first in ((preview, 100), (main_stream, 0)):
            for index in range(4):
                container.mux(
                    stream.encode(av.VideoFrame.from_ndarray(make_numbered_frame(first + index), "rgb24"))
                )
            container.mux(stream.encode())
    assert list(map(read_frame_number, sample_frames(tmp_path / name, segments=4).pixels)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "name, muxer",
    [("a.mkv", {"live": "1"}), ("a.ts", {}), ("a.mp4", {"movflags": "frag_keyframe+skip_trailer"})],
)
def test_an_interrupted_recording_yields_its_intact_frames(tmp_path, name, muxer):
    path = write_video(tmp_path / name, 200, muxer=muxer)
    original_frames = decode_video(path)
    path.write_bytes(path.read_bytes()[:-101])
    sampled = sample_frames(path, segments=200)
    assert len(sampled.pixels) > 190 and "cut short" in sampled.loss
    np.testing.assert_array_equal(
        sampled.pixels, [original_frames[read_frame_number(pixels)] for pixels in sampled.pixels]
    )


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_zero_padding_after_slices_is_not_damage(tmp_path, name):
    source = write_video(tmp_path / "source.mp4", 24, options={"slices": "2"})
    with av.open(str(source)) as demuxer, av.open(str(tmp_path / name), "w") as muxer:
        stream = muxer.add_stream_from_template(demuxer.streams.video[0])
        for packet in filter(lambda packet: packet.size, demuxer.demux(video=0)):
            rest, padded = bytes(packet), b""
            while rest:
                end = 4 + int.from_bytes(rest[:4])
                padded += (end - 4 + 300).to_bytes(4) + rest[4:end] + bytes(300)
                rest = rest[end:]
            copy = av.Packet(padded)
            copy.pts, copy.dts, copy.time_base = packet.pts, packet.dts, packet.time_base
            copy.is_keyframe, copy.stream = packet.is_keyframe, stream
            muxer.mux(copy)
    sampled = sample_frames(tmp_path / name, segments=100)
    np.testing.assert_array_equal(sampled.pixels, decode_video(source))
    assert not sampled.loss


@pytest.mark.parametrize("name", ["a.ts", "a.flv", "a.mkv"])
def test_zero_padding_of_the_last_block_is_not_damage(tmp_path, name):
    path = remux_video(write_video(tmp_path / "source.mp4"), tmp_path / name)
    path.write_bytes(path.read_bytes().ljust(2**17, b"\0"))
    sampled = sample_frames(path, segments=100)
    assert len(sampled.pixels) == 50 and not sampled.loss


@pytest.mark.parametrize("matrix, name", [("YCgCo", "YCgCo"), ("bt2020c", "constant luminance")])
def test_a_rare_color_matrix_is_converted_or_named_in_the_error(tmp_path, matrix, name):
    path = write_video(tmp_path / "a.mp4", 2, options={"x264-params": f"colormatrix={matrix}"})
    try:
        assert read_frame_number(sample_frames(path).pixels[1]) == 1
    except VideoError as error:
        assert name in str(error)
