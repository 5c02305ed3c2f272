"""Measure `reelray serve` over HTTP.

Targets: on 100,000 videos a search adds under 50 ms to encoding its text; eight clients for five minutes get
no error and constant memory; predicting a short clip takes at most 1.5 times its decoding and inference.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil

import reelray
from benchmarks.corpus import create_scene, link_videos
from benchmarks.harness import create_parser, fetch_models, publish_table, time_call
from footage.encoders.backbones import find_backbone
from footage.encoders.devices import count_usable_cores
from footage.encoders.text import TextEncoder
from footage.features.shards import VideoFeatures
from footage.features.writing import add_videos
from footage.io.inventory import VideoFile
from reelray.retrieval.visual import REFERENCE_TEXTS
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace
from tests.support.servers import run_server

CLIENT_COUNT = 8


def measure_median_ms(call: Callable[[int], object], call_count: int) -> float:
    """Time `call` after one warm-up call. Each call receives a different index."""
    call(call_count)
    return 1000 * statistics.median(time_call(call, index) for index in range(call_count))


def create_workspace(directory: Path, backbone: str, video_count: int) -> None:
    """Fit a label and a score on 12 clips, then add `video_count` videos with random features."""
    scenes = [create_scene((320, 240), 8, seed=seed) for seed in range(12)]
    clips = link_videos(scenes, 12, directory / "clips")
    columns = {"video": sorted(clips.iterdir()), "kind": list("ab") * 6, "score": range(12)}
    pd.DataFrame(columns).to_csv(directory / "catalog.csv", index=False)
    options = {"backbone": backbone, "label": "kind", "score": "score", "model": "ridge", "epochs": 0}
    reelray.run(directory / "catalog.csv", workspace=directory / "ws", **options)
    features, rng = open_feature_set(Workspace(directory / "ws"), backbone), np.random.default_rng(0)
    files, shape = (VideoFile(f"{i}.mp4", f"/{i}.mp4") for i in range(video_count)), (4, features.width)
    rows = (VideoFeatures(file, np.arange(4.0), rng.standard_normal(shape, np.float32)) for file in files)
    add_videos(features, rows)


def request_search(client: httpx.Client, query_index: int) -> httpx.Response:
    return client.get("/api/search", params={"q": REFERENCE_TEXTS[query_index % len(REFERENCE_TEXTS)]})


def run_load_test(client: httpx.Client, clip: Path, video_id: str, seconds: float) -> str:
    """Run one thread that uploads `clip`, and seven that search and fetch thumbnails of `video_id`."""
    deadline = time.monotonic() + seconds

    def send_requests(index: int) -> list[int]:
        statuses = []
        while time.monotonic() < deadline:
            if index == 0:
                response = client.post("/api/predict", files={"files": (clip.name, clip.read_bytes())})
            else:
                statuses.append(request_search(client, len(statuses)).status_code)
                parameters = {"video": video_id, "seconds": len(statuses) % 50 / 200}
                response = client.get("/api/thumbnail", params=parameters)
            statuses.append(response.status_code)
        return statuses

    server, memory_gb = psutil.Process(client.process.pid), []
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        results = pool.map(send_requests, range(CLIENT_COUNT))
        for _ in range(5):
            time.sleep(seconds / 5)
            resident_bytes = sum(process.memory_info().rss for process in (server, *server.children()))
            memory_gb.append(f"{resident_bytes / 1e9:.2f}")
        statuses = [status for result in results for status in result]
    error_count = sum(status != 200 for status in statuses)
    return f"{len(statuses):,} requests, {error_count} errors; GB at each fifth: {', '.join(memory_gb)}"


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    backbone, video_count, call_count = ("clip", 100, 2) if quick else ("siglip2", 100_000, 15)
    fetch_models(backbone)
    clip = create_scene((320, 240) if quick else (1280, 720), 65)
    encoder = TextEncoder(backbone)
    encoding_ms = measure_median_ms(lambda index: encoder.encode([REFERENCE_TEXTS[index]]), 3 * call_count)
    network = replace(find_backbone(backbone), precision="auto")
    engine = network.start_engine("cpu", count_usable_cores())

    def embed_clip(_: int) -> None:
        frames = reelray.sample_frames(clip, every=2).pixels
        engine(np.concatenate([network.prepare_frames([frame]) for frame in frames]))

    inference_ms = measure_median_ms(embed_clip, call_count)
    with tempfile.TemporaryDirectory() as scratch:
        create_workspace(Path(scratch), backbone, video_count)
        start_time = time.perf_counter()
        with run_server(Path(scratch, "ws")) as client:
            client.get("/api/health")
            rows = [["Starting", f"{time.perf_counter() - start_time:.1f} s"]]
            search_ms = measure_median_ms(
                lambda i: request_search(client, i).raise_for_status(), 3 * call_count
            )
            result = f"{search_ms:.0f} ms, of which encoding its text is {encoding_ms:.0f}"
            rows.append([f"A search of {video_count:,} videos", result])
            upload = partial(client.post, "/api/predict", files={"files": (clip.name, clip.read_bytes())})
            predict_ms = measure_median_ms(lambda _: upload().raise_for_status(), call_count)
            result = f"{predict_ms:.0f} ms: {predict_ms / inference_ms:.2f} times its decoding and inference"
            rows.append(["Predicting a short clip", result])
            seconds = 1 if quick else 300
            result = run_load_test(client, clip, str(min(Path(scratch, "clips").iterdir())), seconds)
            rows.append([f"{CLIENT_COUNT} clients for {seconds} s", result])
    publish_table("serving", ("Over HTTP", "Result"), rows, quick=quick)


if __name__ == "__main__":
    main()
