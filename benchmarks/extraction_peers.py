"""Extraction baselines, written as a competent user would without reelray. Each runs as its own process."""

import argparse
import json
import multiprocessing
import os
import time
from functools import partial
from pathlib import Path

import numpy as np

from footage.encoders.names import SHORT_NAMES

CORE_COUNT = len(os.sched_getaffinity(0))


class Network:
    """Run timm or open_clip models on one thread, with each model's transform on uint8 tensors."""

    def __init__(self, names: list[str], batch_size: int, channels_last: bool, bfloat16: bool) -> None:
        import torch

        torch.set_num_threads(1)
        self.batch_size, self.bfloat16 = batch_size, bfloat16
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.models = [load_siglip() if name == "siglip2" else load_timm_model(name) for name in names]
        for model, _ in self.models:
            model.eval().requires_grad_(False).to(memory_format=self.layout)

    def __call__(self, frames) -> np.ndarray:
        import torch

        def encode_frames(model, transform):
            chunks = frames.split(self.batch_size)
            batches = (transform(chunk).contiguous(memory_format=self.layout) for chunk in chunks)
            with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
                return np.concatenate([model(batch).float().numpy() for batch in batches])

        return np.hstack([encode_frames(*pair) for pair in self.models])


def compose_transform(steps: list, mean, std):
    import torch
    from torchvision.transforms import v2

    return v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)])


def load_timm_model(name: str):
    import timm
    from torchvision.transforms import v2

    model = timm.create_model(SHORT_NAMES[name], pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(model)
    size = config["input_size"][-1]
    steps = [v2.Resize(int(size / config["crop_pct"]), v2.InterpolationMode.BICUBIC), v2.CenterCrop(size)]
    return model, compose_transform(steps, config["mean"], config["std"])


def load_siglip():
    import open_clip
    from torchvision.transforms import v2

    model = open_clip.create_model(SHORT_NAMES["siglip2"]).visual
    return model, compose_transform([v2.Resize((224, 224))], [0.5] * 3, [0.5] * 3)


def write_best_settings(job: argparse.Namespace) -> None:
    import torch

    frames, seconds = torch.zeros(4, 3, 256, 256, dtype=torch.uint8), {}
    encoder = Network(job.backbones, 1, False, job.bfloat16)
    for channels_last, encoder.layout in enumerate((torch.contiguous_format, torch.channels_last)):
        for model, _ in encoder.models:
            model.to(memory_format=encoder.layout)
        for encoder.batch_size in (1, 4):
            encoder(frames[: encoder.batch_size])
            start_time = time.perf_counter()
            encoder(frames)
            seconds[encoder.batch_size, bool(channels_last), job.bfloat16] = time.perf_counter() - start_time
    job.output.write_text(json.dumps(min(seconds, key=seconds.get)))


def select_indices(frame_count: int, job: argparse.Namespace) -> list[int]:
    return job.frames or [int((i + 0.5) * frame_count / job.segments) for i in range(job.segments)]


def encode_partition(job: argparse.Namespace, rank: int) -> None:
    from torchcodec.decoders import VideoDecoder

    encoder, by_video = Network(job.backbones, *json.loads(job.settings.read_text())), {}
    for path in sorted(job.videos.iterdir())[rank::CORE_COUNT]:
        decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)  # its fastest mode
        by_video[path.name] = encoder(decoder.get_frames_at(select_indices(len(decoder), job)).data)
    np.savez(job.output / f"{rank}.npz", **by_video)


def run_torchcodec(job: argparse.Namespace) -> None:
    job.output.mkdir()
    with multiprocessing.get_context("fork").Pool(CORE_COUNT) as pool:  # the quickest to start
        pool.map(partial(encode_partition, job), range(CORE_COUNT), chunksize=1)


def run_ray_data(job: argparse.Namespace) -> None:
    """Use `read_videos`, which decodes every frame. Its `resize` minimizes the cost of the later steps."""
    import ray.data

    from cluster.session import open_ray_session

    class BatchEncoder:
        def __init__(self) -> None:
            self.encoder = Network(job.backbones, *json.loads(job.settings.read_text()))

        def __call__(self, batch):
            import torch

            frames = torch.tensor(batch["frame"]).permute(0, 3, 1, 2)
            return {"path": batch["path"], "vector": self.encoder(frames)}

    with open_ray_session():
        paths = [str(path) for path in job.videos.iterdir()]
        frames = ray.data.read_videos(paths, include_paths=True, resize=(256, 455), num_cpus=0.5)
        frames = frames.filter(expr=ray.data.expressions.col("frame_index").is_in(job.frames), num_cpus=0.5)
        pool = ray.data.ActorPoolStrategy(size=CORE_COUNT)
        results = frames.map_batches(BatchEncoder, batch_size=8, compute=pool, num_cpus=0.25)
        results.write_parquet(str(job.output), ray_remote_args={"num_cpus": 0})


PEERS = {"best_settings": write_best_settings, "torchcodec": run_torchcodec, "ray_data": run_ray_data}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--videos", type=Path)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--settings", type=Path)
    parser.add_argument("--backbone", dest="backbones", action="append")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--segments", type=int)
    parser.add_argument("--frames", type=lambda text: list(map(int, text.split(","))))
    arguments = parser.parse_args()
    PEERS[arguments.peer](arguments)
