"""Compare reelray's resize kernel with the equivalent Pillow call."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from skimage import data
from threadpoolctl import threadpool_limits

from benchmarks.harness import create_parser, publish_table, time_call
from footage.encoders.resampling import resample_image


def measure_min_ms(call: Callable[[], object]) -> float:
    return 1000 * min(time_call(call) for _ in range(6))


def benchmark_resize(size: tuple[int, int], filter_name: str) -> list[str]:
    pixels = np.asarray(Image.fromarray(data.astronaut()).resize(size))
    pillow_filter, extent = Image.Resampling[filter_name.upper()], np.array(size[::-1])
    baseline = measure_min_ms(lambda: np.asarray(Image.fromarray(pixels).resize((224, 224), pillow_filter)))
    actual = measure_min_ms(
        lambda: resample_image(pixels, np.zeros(2), extent, np.array([224, 224]), filter_name)
    )
    job = f"Resizing {size[1]}p to 224, {filter_name}; Pillow"
    return [job, f"{baseline:.1f}", f"{actual:.1f}", f"{baseline / actual:.1f}x"]


if __name__ == "__main__":
    quick = create_parser(__doc__).parse_args().quick
    threadpool_limits(1)
    rows = [benchmark_resize((1280, 720), "bilinear"), benchmark_resize((1920, 1080), "bicubic")]
    header = "Job; the library", "Library, ms", "reelray, ms", "Speed-up"
    publish_table("kernels", header, rows, quick=quick)
