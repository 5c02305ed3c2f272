"""Compare frame sampling with torchcodec across codecs and sizes, and time each backbone, on one core."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

import reelray
from benchmarks.corpus import create_film, create_scene
from benchmarks.harness import create_parser, publish_table
from footage.encoders.backbones import find_backbone

CODECS = {
    "H.264": "libx264",
    "HEVC": "libx265",
    "VP9": "libvpx-vp9",
    "AV1": "libsvtav1",
    "MPEG-2": "mpeg2video",
}
FRAME_COUNT = 8


def measure_cpu_seconds(call: Callable[[], object], call_count: int = 1) -> float:
    start_time = time.process_time()
    _results = [call() for _ in range(call_count)]  # retained, as in a batch
    return time.process_time() - start_time


def compare_decoders(video: Path) -> list[str]:
    from torchcodec.decoders import VideoDecoder

    def decode_with_torchcodec() -> None:
        decoder = VideoDecoder(video, seek_mode="approximate", num_ffmpeg_threads=1)
        decoder.get_frames_at([int((i + 0.5) * len(decoder) / FRAME_COUNT) for i in range(FRAME_COUNT)])

    baseline = measure_cpu_seconds(decode_with_torchcodec)
    calls = (partial(reelray.sample_frames, video, exact=exact) for exact in (True, False))
    times = map(measure_cpu_seconds, calls)
    return [f"{baseline:.2f}", *(f"{seconds:.2f} ({baseline / seconds:.1f}x)" for seconds in times)]


def benchmark_codecs(quick: bool) -> None:
    rows = []
    cases = [(f"{name}, 720p", codec, (1280, 720)) for name, codec in CODECS.items()]
    for name, codec, size in [*cases, ("H.264, 4K", "libx264", (3840, 2160))]:
        scene = create_scene((192, 128) if quick else size, 50, codec=codec, gop=50, seed=3)
        for label, repeat_count in (("62 s", 31), ("10 min", 310))[: 1 if quick else 2]:
            rows.append([f"{name}, {label}", *compare_decoders(create_film(scene, repeat_count))])
    header = "8 frames of", "torchcodec, CPU s", "`exact=True`", "Default"
    publish_table("codecs", header, rows, quick=quick)


def benchmark_features(quick: bool) -> None:
    def format_frame_ms(call: Callable[[], object], call_count: int = FRAME_COUNT) -> str:
        return f"{1000 * measure_cpu_seconds(call, call_count) / FRAME_COUNT:.1f}"

    names = ["colour", "lbp", "motion", "clip"]
    if not quick:
        names += ["siglip2", "siglip2-layers", "clip-layers", "resnet50", "densenet121", "inception"]
    image = Image.fromarray(reelray.sample_frames(create_scene((320, 240), 8), segments=1).pixels[0])
    frames = [np.asarray(image.resize(size)) for size in ((1280, 720), (3840, 2160))]
    rows = []
    for name in names:
        backbone = find_backbone(name)
        engine, prepare_frames = backbone.start_engine("cpu", 1), backbone.prepare_frames
        batch = np.concatenate([prepare_frames(frames[:1])] * FRAME_COUNT)
        engine(batch)
        cells = [format_frame_ms(partial(prepare_frames, [frame] * backbone.span)) for frame in frames]
        rows.append([f"`{name}`", *cells, format_frame_ms(partial(engine, batch), 1)])
    with tempfile.TemporaryDirectory() as scratch:
        files = [f"{scratch}/{index}.jpg" for index in range(len(frames))]
        for file, frame in zip(files, frames, strict=True):
            Image.fromarray(frame).save(file, quality=90)
        cells = [format_frame_ms(partial(reelray.sample_frames, file)) for file in files]
        rows.append(["reading a JPEG", *cells, ""])
    header = "CPU ms a frame", "Preparing 720p", "Preparing 4K", "Network"
    publish_table("features", header, rows, quick=quick)


if __name__ == "__main__":
    threadpool_limits(1)  # as in a decoder process
    arguments = create_parser(__doc__).parse_args()
    benchmark_codecs(arguments.quick)
    benchmark_features(arguments.quick)
