"""Test videos in which each frame encodes its index, and a sequential decode as the oracle."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
from PIL import Image
from skimage import data

INDEX_BITS = 12


def make_numbered_frame(index, size=(96, 64), seed=0):
    """Return an RGB frame whose top half encodes `index` as bars, and whose bottom half is moving texture."""
    width, height = size
    texture_shape = height // 8 + 1, width // 8 + 1, 3
    texture = np.random.default_rng(seed).integers(0, 256, texture_shape, dtype=np.uint8)
    pixels = np.roll(texture.repeat(8, axis=0).repeat(8, axis=1)[:height, :width], index, axis=1)
    pixels[: height // 2] = 255 * (index >> (np.arange(width) * INDEX_BITS // width) & 1)[None, :, None]
    return pixels


def load_photograph(name, shift=0):
    """Return scikit-image's image `name`, cropped at an offset of `shift` <= 16 pixels. None gives black."""
    if name is None:
        return np.zeros((128, 160, 3), np.uint8)
    image = Image.fromarray(getattr(data, name)()).convert("RGB").resize((176, 128))
    return np.asarray(image)[:, shift : shift + 160].copy()


def read_frame_number(pixels):
    height, width, _ = pixels.shape
    centers = ((np.arange(INDEX_BITS) + 0.5) * width / INDEX_BITS).astype(int)
    return int(sum((int(pixels[height // 4, x, 1]) > 127) << bit for bit, x in enumerate(centers)))


def write_video(
    path,
    frames=50,
    *,
    codec="libx264",
    rate=25,
    size=(96, 64),
    times=None,
    options=None,
    format=None,
    muxer=None,
    pix_fmt="yuv420p",
    seed=0,
    prepare=lambda container, stream: None,
):
    """Encode `frames` (a count or images), by default as H.264 with B-frames. `times` are in frames."""
    if isinstance(frames, int):
        frames = [make_numbered_frame(i, size, seed) for i in range(frames)]
    defaults = {"libx264": {"x264-params": "scenecut=0:b-adapt=0", "bf": "3"}}.get(codec, {})
    with av.open(path if hasattr(path, "write") else f"file:{path}", "w", format, options=muxer) as container:
        stream = container.add_stream(codec, rate=rate, options={"g": "12", **defaults, **(options or {})})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        stream.codec_context.thread_count = 1
        prepare(container, stream)
        if codec == "libsvtav1":
            # As root, it gives the opening thread a real-time priority, which child processes would inherit.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(stream.codec_context.open).result()
        for i, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = times[i] if times else i, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux_video(source, path, *, keep=lambda index: True, shift_seconds=0, format=None):
    """Copy the video packets whose index satisfies `keep`, as `ffmpeg -c copy` does."""
    with av.open(str(source)) as demuxer, av.open(str(path), "w", format) as muxer:
        stream = muxer.add_stream_from_template(demuxer.streams.video[0])
        for index, packet in enumerate(demuxer.demux(video=0)):
            if packet.size and keep(index):
                shift = round(shift_seconds / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                muxer.mux(packet)
    return path


def decode_video(path):
    """Return every displayed frame as RGB, decoded sequentially by PyAV."""
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def write_clips(directory, count, *, first=0, frames=8, **options):
    """Write `count` distinct small clips into `directory`, and return it."""
    directory.mkdir(parents=True, exist_ok=True)
    for i in range(first, first + count):
        write_video(directory / f"clip{i:03d}.mp4", frames, seed=i, **options)
    return directory


def decode_frame_times(path):
    """Return the time of every displayed frame, in seconds from the container's start time."""
    with av.open(str(path)) as container:
        return [frame.time - container.start_time / av.time_base for frame in container.decode(video=0)]
