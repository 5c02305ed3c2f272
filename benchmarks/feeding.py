"""Measure the decoder utilization of GPU workers. The target is 85%.

The real planner, Ray Data pool and worker run on logical GPUs. Fakes with fixed latency replace
the decoders and the network, so that two cores can simulate a large node.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import ray

from benchmarks.harness import create_parser, publish_table
from cluster import extraction
from cluster.session import open_ray_session
from footage.encoders import devices
from footage.encoders.backbones import HISTOGRAMS
from footage.encoders.precision import StartedEngine
from footage.extraction.tasks import Destination, VideoTask, WorkerConfig, estimate_cost
from footage.features.spec import FeatureSpec
from footage.features.store import FeatureSet
from footage.features.writing import write_spec
from footage.io.inventory import VideoFile
from footage.io.storage import Location
from footage.video.frame_source import FrameBatch, FrameRequest
from footage.video.messages import Finished
from footage.video.sampling import Sampling

CORES_PER_GPU = 16
OPEN_SECONDS = 0.03  # opening a film counts as idle time
FRAME_SECONDS = 0.05  # about a 1080p keyframe, decoded and resized
BATCH_SECONDS = 0.05  # 256 frames at 5,000 a second
FRAMES_PER_MB = 2


def measure_utilization(film_count: int, gpu_count: int, max_megabytes: int, directory: Path) -> list[object]:
    class FakeResources:
        """Stand in for the resources and each decoder. Ray pickles a local class by value."""

        device = "cuda"
        messages = ()

        def get_decoders(self, count: int) -> list[FakeResources]:
            return [self] * count

        def get_engine(self, network: object) -> StartedEngine:
            return StartedEngine(lambda batch: time.sleep(BATCH_SECONDS) or batch, "float16")

        def decode(self, request: FrameRequest) -> Iterator[FrameBatch | Finished]:
            start_time = time.time()
            time.sleep(OPEN_SECONDS)
            (part, part_count), count = request.part, int(request.location.name.partition("-")[0])
            frames = range(count * part // part_count, count * (part + 1) // part_count)
            for frame in frames:
                time.sleep(FRAME_SECONDS)
                yield FrameBatch([2.0 * frame], [np.zeros((1, 8), np.float32)])
            with (directory / "log").open("a") as log:
                print(json.dumps([ray.get_gpu_ids()[0], start_time, time.time(), len(frames)]), file=log)
            yield Finished()

    class FakeActor(extraction.ExtractionActor):
        def create_resources(self) -> FakeResources:
            (directory / f"ready-{ray.get_gpu_ids()[0]}").touch()
            while len(list(directory.glob("ready-*"))) < gpu_count:  # starting actors is not timed
                time.sleep(0.05)
            return FakeResources()

    spec = FeatureSpec("colour", sampling=Sampling(every=2))
    features = FeatureSet(Location.from_path(directory / "features"), spec)
    write_spec(features)
    destinations = [Destination(features.directory, features.spec, HISTOGRAMS["colour"], "1")]
    tasks, rng = [], np.random.default_rng(0)
    for index, megabytes in enumerate(rng.integers(max_megabytes // 4, max_megabytes, film_count)):
        video = VideoFile(str(index), f"/{megabytes * FRAMES_PER_MB}-{index}.mp4", int(megabytes) * 2**20)
        tasks.append(VideoTask(index, video, (0,), estimate_cost(video, destinations)))
    config = WorkerConfig(destinations, features.directory / "_parts", 600, "auto")
    with (
        patch.object(ray, "init", partial(ray.init, num_cpus=CORES_PER_GPU * gpu_count, num_gpus=gpu_count)),
        patch.dict("os.environ", RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0"),
        patch.object(devices, "select_gpu_or_cpu", lambda: "cuda"),
        patch.object(extraction, "ExtractionActor", FakeActor),
        open_ray_session(),
    ):
        extraction.extract_on_ray(config, tasks, lambda updates: None, workers=None, max_workers=None)

    _, starts, ends, frames = np.array([json.loads(line) for line in (directory / "log").open()], float).T
    row_count = sum(entry.row_count for entry in features.reopen().entries.values())
    assert row_count == frames.sum()
    seconds = ends.max() - starts.min()
    utilization = row_count * FRAME_SECONDS / (seconds * CORES_PER_GPU * gpu_count)
    return [film_count, gpu_count, f"{row_count:,}", f"{seconds:.0f}", f"{utilization:.0%}"]


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    rows = []
    for film_count, gpu_count, megabytes in [(2, 1, 40)] if quick else [(40, 1, 400), (100, 8, 1200)]:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure_utilization(film_count, gpu_count, megabytes, Path(scratch)))
    publish_table("feeding", ("Films", "GPUs", "Frames", "Seconds", "Decoders busy"), rows, quick=quick)


if __name__ == "__main__":
    main()
