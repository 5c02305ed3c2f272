"""Synthetic videos: camera motion over photographs, with film grain, at streaming bit rates."""

import os
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image
from skimage import data

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reelray-benchmarks"
FRAME_RATE = 25
_PHOTOGRAPHS = (data.astronaut, data.coffee, data.chelsea, data.rocket, data.immunohistochemistry)
_CODEC_OPTIONS = {
    "libx264": {"preset": "fast", "x264-params": "scenecut=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:scenecut=0"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "libsvtav1": {"preset": "12"},
    "mpeg2video": {"bf": "2"},
}


def create_scene(
    size: tuple[int, int], frame_count: int, *, seed: int = 0, codec: str = "libx264", gop: int = 250
) -> Path:
    """Encode and cache a single shot. `size` is (width, height)."""
    width, height = size
    path = CACHE / f"{codec}-{width}x{height}-{frame_count}-{gop}-{seed}.mp4"
    if path.exists():
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    photograph = Image.fromarray(_PHOTOGRAPHS[seed % len(_PHOTOGRAPHS)]())
    canvas = np.asarray(photograph.resize((width * 3 // 2, height * 3 // 2))).clip(8, 247)
    grain = rng.integers(-8, 9, (height + 64, width, 1)).astype(np.uint8)  # each frame takes a random window
    with av.open(str(path.with_suffix(".part")), "w", "mp4") as container:
        options = {"g": str(gop), **_CODEC_OPTIONS[codec]}
        stream = container.add_stream(codec, rate=FRAME_RATE, options=options)
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.bit_rate = 2 * width * height  # 4 Mbit/s at 1080p
        if codec == "libsvtav1":  # as root, it gives the opening thread a real-time priority
            stream.codec_context.pix_fmt = "yuv420p"
            with ThreadPoolExecutor(1) as executor:
                executor.submit(stream.codec_context.open).result()
        for index in range(frame_count):
            left = int(width / 4 * (1 + np.sin(index / 60 + seed)))
            top = int(height / 4 * (1 + np.sin(index / 95 + seed)))
            frame = canvas[top : top + height, left : left + width].copy()
            moving_patch = canvas[: height // 2 - height // 4, index % 200 :][:, : width // 2]
            frame[height // 4 : height // 2, : width // 2] = moving_patch
            frame += grain[rng.integers(64) :][:height]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path.with_suffix(".part").rename(path)


def create_film(scene: Path, repeat_count: int) -> Path:
    """Remux `repeat_count` copies of `scene` into one cached file."""
    path = scene.with_stem(f"{scene.stem}-x{repeat_count}")
    if path.exists():
        return path
    with av.open(str(path.with_suffix(".part")), "w", "mp4") as output:
        for repeat in range(repeat_count):
            with av.open(str(scene)) as container:
                source = container.streams.video[0]
                stream = output.streams[0] if repeat else output.add_stream_from_template(source, opaque=True)
                shift = round(Fraction(repeat * source.frames, FRAME_RATE) / source.time_base)
                for packet in container.demux(source):
                    if packet.size:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)
    return path.with_suffix(".part").rename(path)


def link_videos(files: list[Path], count: int, directory: Path) -> Path:
    """Create `directory` with `count` symlinks to `files`. No benchmarked program deduplicates them."""
    directory.mkdir(parents=True)
    for index in range(count):
        file = files[index % len(files)]
        (directory / f"{index:06d}{file.suffix}").symlink_to(file)
    return directory
