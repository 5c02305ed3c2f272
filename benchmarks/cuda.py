"""Check and time the CUDA paths against plain PyTorch: backbones, the extraction worker and SemNet.

The networks have seeded weights, so it needs neither Ray nor a download. It exits with an error if a result
is wrong. Without a GPU, `--quick` runs the same code on the CPU.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import open_clip
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy.sparse import csr_array

from benchmarks import semnet_speed
from benchmarks.corpus import FRAME_RATE, create_scene, link_videos
from benchmarks.harness import create_parser, publish_table, time_call
from footage.encoders.backbones import Backbone, find_backbone
from footage.encoders.devices import count_usable_cores
from footage.encoders.text import TextEncoder
from footage.extraction.resources import WorkerResources
from footage.extraction.tasks import Destination, VideoTask, WorkerConfig, WorkUnit
from footage.extraction.worker import Worker
from footage.features.spec import FeatureSpec
from footage.features.store import FeatureSet
from footage.features.writing import write_spec
from footage.io.inventory import stat_video_files
from footage.io.storage import Location
from footage.video.sampling import Sampling
from semnet import Architecture, ArrayExamples, Outputs, Recipe, Sequences, Task, Trainer

BATCH_SIZE = 128
SEGMENT_COUNT = 8
MIN_COSINE = 0.998

type Row = tuple[str, str, str, str, str]


def create_timm_model(directory: Path, architecture: str) -> str:
    model = timm.create_model(architecture)
    directory.mkdir()
    save_file(model.state_dict(), directory / "model.safetensors")
    config = {"architecture": architecture, "pretrained_cfg": model.pretrained_cfg}
    (directory / "config.json").write_text(json.dumps(config))
    return str(directory)


def create_clip_model(directory: Path) -> str:
    directory.mkdir()
    save_file(open_clip.create_model("ViT-B-32").state_dict(), directory / "open_clip_model.safetensors")
    config = {"model_cfg": open_clip.get_model_config("ViT-B-32")}
    (directory / "open_clip_config.json").write_text(json.dumps(config))
    return str(directory)


def measure_seconds(call: Callable[[], object], device: str, repeat_count: int) -> float:
    """Return the minimum time of `repeat_count` runs, after one warm-up run."""
    times = []
    for _ in range(1 + repeat_count):
        start_time = time.perf_counter()
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start_time)
    return min(times[1:])


def require_agreement(job: str, cosine: float) -> None:
    if not cosine >= MIN_COSINE:
        raise SystemExit(f"{job}: the cosine with the reference is {cosine:.4f}, under {MIN_COSINE}.")


def format_comparison(
    job: str, unit: str, count: int, plain_seconds: float, reelray_seconds: float, cosine: float
) -> Row:
    require_agreement(job, cosine)
    return (
        f"{job}, {unit}/s",
        f"{count / plain_seconds:,.0f}",
        f"{count / reelray_seconds:,.0f}",
        f"{plain_seconds / reelray_seconds:.2f}x",
        f"{cosine:.4f}",
    )


def compute_mean_cosine(actual: object, expected: object) -> float:
    return float(torch.cosine_similarity(torch.as_tensor(actual), torch.as_tensor(expected), dim=-1).mean())


def encode_with_torch(encode: Callable, batch: torch.Tensor, device: str) -> torch.Tensor:
    with torch.inference_mode():
        return encode(batch.to(device)).cpu()


def benchmark_backbone(
    name: str, backbone: Backbone, encode: Callable, transform: Callable, frames: list, device: str
) -> Row:
    """Time the path from preprocessed frames to vectors in host memory."""
    crops = np.concatenate([backbone.prepare_frames([frame]) for frame in frames])
    inputs = torch.stack([transform(Image.fromarray(frame)) for frame in frames])
    engine = backbone.start_engine(device, count_usable_cores())
    cosine = compute_mean_cosine(engine(crops), encode_with_torch(encode, inputs, device))
    plain_seconds = measure_seconds(lambda: encode_with_torch(encode, inputs, device), device, 5)
    reelray_seconds = measure_seconds(lambda: engine(crops), device, 5)
    return format_comparison(name, "frames", len(frames), plain_seconds, reelray_seconds, cosine)


def benchmark_text(directory: str, clip: torch.nn.Module, count: int, device: str) -> Row:
    words = np.array(["a", "dog", "runs", "across", "the", "quiet", "street", "at", "night", "and", "waits"])
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(words, rng.integers(6, 20))) for _ in range(count)]
    tokenizer = open_clip.get_tokenizer("ViT-B-32")
    encoder = TextEncoder(directory, device=device)

    def encode_texts() -> torch.Tensor:
        batches = tokenizer(texts).split(BATCH_SIZE)
        return torch.cat([encode_with_torch(clip.encode_text, batch, device) for batch in batches])

    cosine = compute_mean_cosine(encoder.encode(texts), encode_texts())
    reelray_seconds = measure_seconds(lambda: encoder.encode(texts), device, 2)
    plain_seconds = measure_seconds(encode_texts, device, 2)
    return format_comparison("CLIP's text tower", "sentences", count, plain_seconds, reelray_seconds, cosine)


class SampledClips(torch.utils.data.Dataset):
    """Decode each clip up to its last requested frame, as a plain PyAV loop does."""

    def __init__(self, files: list[Path], indices: list[int], transform: Callable) -> None:
        self.files, self.indices, self.transform = files, indices, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> torch.Tensor:
        with av.open(str(self.files[row])) as container:
            numbered = zip(range(self.indices[-1] + 1), container.decode(video=0), strict=False)
            images = (frame.to_image() for index, frame in numbered if index in self.indices)
            return torch.stack(list(map(self.transform, images)))


def benchmark_worker(
    backbone: Backbone, encode: Callable, transform: Callable, clips: Path, device: str
) -> Row:
    """Time the path from files to stored vectors, with a decoder on each core and the network preloaded."""
    files = sorted(clips.iterdir())
    names = [file.name for file in files]
    spec = FeatureSpec(backbone.name, backbone.weights, Sampling(SEGMENT_COUNT))
    features = FeatureSet(Location.from_path(clips.parent / "features"), spec)
    write_spec(features)
    destinations = [Destination(features.directory, spec, backbone, "1")]
    config = WorkerConfig(
        destinations, features.directory / "_parts", 600, device, decoder_count=count_usable_cores()
    )
    videos = stat_video_files(names, list(map(Location.from_path, files)))
    tasks = [VideoTask(index, video, (0,)) for index, video in enumerate(videos)]
    with closing(WorkerResources(config)) as resources:
        worker = Worker(config, resources)
        resources.get_engine(backbone)
        reelray_seconds = time_call(list, worker.run_unit(WorkUnit(0, tasks)))
    stored = features.read_frames(names)

    indices = np.round(stored.seconds[:SEGMENT_COUNT] * FRAME_RATE).astype(int).tolist()
    loader = torch.utils.data.DataLoader(
        SampledClips(files, indices, transform),
        BATCH_SIZE // SEGMENT_COUNT,
        num_workers=count_usable_cores(),
        multiprocessing_context="spawn",  # a forked PyAV waits for threads that it no longer has
        persistent_workers=True,
    )
    list(loader)  # so that starting its workers is not timed
    start_time = time.perf_counter()
    expected = torch.cat([encode_with_torch(encode, batch.flatten(0, 1), device) for batch in loader])
    plain_seconds = time.perf_counter() - start_time
    job, cosine = "The worker on 720p clips, CLIP", compute_mean_cosine(stored.vectors, expected)
    return format_comparison(job, "clips", len(files), plain_seconds, reelray_seconds, cosine)


def compute_gradient_cosine(task: Task, device: str) -> float:
    """Return the cosine between the first gradients on `device` and on the CPU."""
    gradients = []
    for candidate_device in (device, "cpu"):
        trainer = Trainer(task, device=candidate_device)
        trainer.train_step()
        parts = (weight.grad for weight in trainer.model.parameters() if weight.grad is not None)
        gradients.append(torch.cat([part.flatten().cpu() for part in parts]))
    return compute_mean_cosine(*gradients)


def benchmark_training(video_count: int, device: str) -> Row:
    frames, plots = semnet_speed.generate_inputs(video_count)
    examples, rows = ArrayExamples(Sequences.from_arrays(frames), plots), np.arange(video_count)

    # Dropout draws different random numbers on each device, and rounding can change which slot is read.
    architecture = replace(semnet_speed.ARCHITECTURE, dropout=0.0)
    check_task = Task(architecture, Recipe(bfloat16=False), examples, rows[:BATCH_SIZE], rows[:4], rows, rows)
    cosine = compute_gradient_cosine(check_task, device)

    task = Task(semnet_speed.ARCHITECTURE, Recipe(), examples, rows, rows[:4], rows, rows)
    trainer = Trainer(task, device=device)
    reelray_seconds = measure_seconds(trainer.train_epoch, device, 3)
    plain_seconds = measure_seconds(semnet_speed.prepare_plain_epoch(frames, plots, device), device, 3)
    return format_comparison("Training `paper`", "videos", len(rows), plain_seconds, reelray_seconds, cosine)


def check_default_variant(device: str) -> None:
    """Check the first gradients of `semnet`, and an epoch after resuming, on texts and each target type."""
    rows = np.arange(BATCH_SIZE)
    rng = np.random.default_rng(0)
    frames, texts = torch.rand(BATCH_SIZE, 8, 64), torch.rand(BATCH_SIZE, 2, 64)
    examples = ArrayExamples(Sequences.from_arrays(frames), Sequences.from_arrays(texts))
    targets = [
        Outputs("one class", csr_array(np.eye(4, dtype=bool)[rows % 4])),
        Outputs("several classes", csr_array(rng.random((BATCH_SIZE, 3)) < 0.5)),
        Outputs("number", rng.normal(size=(BATCH_SIZE, 1))),
    ]
    text_model = Architecture(64, sentence_size=64, joint=True, dropout=0.0)
    target_model = Architecture.for_targets(64, "semnet", 8, sentence_size=64, dropout=0.0)
    for job, architecture, outputs in (("texts", text_model, []), ("targets", target_model, targets)):
        task = Task(
            architecture, Recipe(epochs=2), examples, rows[32:], rows[:32], rows, rows, targets=outputs
        )
        float32_task = replace(task, recipe=Recipe(bfloat16=False))
        require_agreement(f"Training `semnet` on {job}", compute_gradient_cosine(float32_task, device))
        trainer = Trainer(task, device=device)
        trainer.train_epoch()
        Trainer(task, device=device, checkpoint=trainer.serialize_checkpoint()).fit()


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not quick:
        raise SystemExit("torch finds no CUDA device. --quick runs the same code on the CPU.")
    torch.manual_seed(0)
    size, scene_count = ((320, 240), 1) if quick else ((1280, 720), 4)
    scenes = [create_scene(size, 50, seed=seed) for seed in range(scene_count)]
    with av.open(str(scenes[0])) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    frames = frames[:2] if quick else (frames * 3)[:BATCH_SIZE]

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # keeps these random networks out of the user's cache
        root_directory = Path(scratch)
        directories = [
            create_timm_model(root_directory / "resnet", "resnet18" if quick else "resnet50"),
            create_clip_model(root_directory / "clip"),
        ]
        resnet_backbone, clip_backbone = map(find_backbone, directories)
        resnet_name, clip_name = (f"local-dir:{directory}" for directory in directories)
        resnet = timm.create_model(resnet_name, pretrained=True, num_classes=0).eval().to(device)
        resnet_transform = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet))
        clip, clip_transform = open_clip.create_model_from_pretrained(clip_name, device=device)
        encode_image = clip.eval().encode_image
        clips = link_videos(scenes, 2 if quick else 2048, root_directory / "clips")
        rows = [
            benchmark_backbone("ResNet-50", resnet_backbone, resnet, resnet_transform, frames, device),
            benchmark_backbone("CLIP ViT-B/32", clip_backbone, encode_image, clip_transform, frames, device),
            benchmark_text(directories[1], clip, 4 if quick else 8192, device),
            benchmark_worker(clip_backbone, encode_image, clip_transform, clips, device),
            benchmark_training(8 if quick else semnet_speed.VIDEO_COUNT, device),
        ]
    check_default_variant(device)
    header = ("Job", "Plain PyTorch", "reelray", "Speed-up", "Cosine")
    gpu = torch.cuda.get_device_name() if device == "cuda" else None
    publish_table("cuda", header, rows, quick=quick, gpu=gpu)


if __name__ == "__main__":
    main()
