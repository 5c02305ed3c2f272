"""Compare whole-process extraction with torchcodec plus timm or open_clip, and with Ray Data's video reader.

Target speed-ups over the float32 peer, on AVX2 and with VNNI and bf16: the default backbone, 2x and 4x;
films, 8x and 15x; clips through two CNNs, 1.5x and 2.5x. Planning 100,000 videos: 30 s and 1 GB.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import reelray
from benchmarks.corpus import create_film, create_scene, link_videos
from benchmarks.harness import REELRAY, create_parser, fetch_models, measure_process, publish_table
from footage.encoders.engines import cpu_has_bfloat16
from footage.features.shards import VideoFeatures, write_shard
from footage.io.inventory import stat_video_files
from footage.io.storage import Location
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace

# These variables limit oneDNN, MKL and torch's kernels to AVX2 in child processes.
AVX2_LIMITS = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
VIDEOS_PER_SHARD = 60  # as in a real run


class Job(NamedTuple):
    name: str
    videos: Path
    backbones: list[str]
    sampling: list[object]
    has_same_frames: bool = True  # whether reelray and the peer sample identical frames

    @property
    def flags(self) -> list[object]:
        return [*(part for name in self.backbones for part in ("--backbone", name)), *self.sampling]


class Runner:
    """Each `run_*` method returns the elapsed seconds and the output path."""

    def __init__(self, directory: Path, quick: bool, data_directory: Path | None) -> None:
        self.quick, self.data_directory = quick, data_directory
        self.new_paths = (directory / str(index) for index in count())

    def create_videos(self, files: list[Path], video_count: int) -> Path:
        return link_videos(files, 2 if self.quick else video_count, next(self.new_paths))

    def run_reelray(self, job: Job, *flags: object) -> tuple[float, Path]:
        command = [*REELRAY, "extract", job.videos, "-w", workspace := next(self.new_paths)]
        return measure_process([*command, *job.flags, *flags]).seconds, workspace

    def run_peer(self, name: str, job: Job, *tuning_flags: str) -> tuple[float, Path]:
        """Run the peer `name` with the batch size and memory format that are fastest on this machine."""
        command = [sys.executable, "-m", "benchmarks.extraction_peers", *job.flags]
        settings, output = next(self.new_paths), next(self.new_paths)
        if self.quick:
            settings.write_text("[1, false, false]")
        else:
            measure_process([*command, "best_settings", "--output", settings, *tuning_flags])
        command += [name, "--output", output, "--videos", job.videos, "--settings", settings]
        return measure_process(command).seconds, output


def generate_jobs(runner: Runner) -> Iterator[Job]:
    clips = [create_scene((320, 180) if runner.quick else (1280, 720), 175, seed=seed) for seed in range(3)]
    cnns = ["resnet50", "densenet121"]
    yield Job("720p clips, two CNNs", runner.create_videos(clips, 120), cnns, ["--frames", "0,56,112"])
    if runner.quick:
        return
    if runner.data_directory:
        actions = sorted((runner.data_directory / "actions/videos").iterdir())
        yield Job("J-HMDB clips, SigLIP 2", runner.create_videos(actions, 60), ["siglip2"], ["--segments", 4])
    yield Job("720p clips, SigLIP 2", runner.create_videos(clips, 50), ["siglip2"], ["--segments", 4])
    films = runner.create_videos([create_film(create_scene((1920, 1080), 250), 180)], 2)
    yield Job("Films, ResNet-50", films, ["resnet50"], ["--segments", 64], has_same_frames=False)


def format_cosines(workspace: Path, backbones: list[str], peer_output: Path) -> str:
    """Format the mean cosine between reelray's vectors and the peer's, for each of `backbones`."""
    by_video = {video: vectors for file in peer_output.iterdir() for video, vectors in np.load(file).items()}
    remaining_columns, cells = np.concatenate([by_video[video] for video in sorted(by_video)]), []
    for name in backbones:
        actual = np.stack(reelray.load_features(workspace, name)["vector"].to_numpy())
        expected, remaining_columns = np.hsplit(remaining_columns, [actual.shape[1]])
        norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
        cells.append(f"{((actual * expected).sum(1) / norms).mean():.4f}")
    return ", ".join(cells)


def benchmark_cpus(runner: Runner) -> None:
    """Publish a table for this CPU and, if it has bf16, another with it limited to AVX2."""
    has_bfloat16 = cpu_has_bfloat16() and not runner.quick
    environments = {"cpu": {}, "avx2": AVX2_LIMITS} if has_bfloat16 else {"avx2": {}}
    for name, environment in environments.items():
        rows = []
        with patch.dict(os.environ, environment):
            # Models are prepared in a child process, under the same limits as the timed processes.
            subprocess.run([sys.executable, "-m", "benchmarks.extraction", "--only", "models"], check=True)
            use_bfloat16 = cpu_has_bfloat16() and not runner.quick
            for job in generate_jobs(runner):
                seconds, workspace = runner.run_reelray(job)
                peers = [runner.run_peer("torchcodec", job)]
                peers += [runner.run_peer("torchcodec", job, "--bfloat16")] if use_bfloat16 else []
                cells = [f"{baseline:.1f} ({baseline / seconds:.1f}x)" for baseline, _ in peers]
                cosines = format_cosines(workspace, job.backbones, peers[0][1]) if job.has_same_frames else ""
                rows.append([job.name, f"**{seconds:.1f}**", *cells, cosines])
                print(rows[-1], flush=True)
        header = ["Seconds", "reelray", "Peer, float32", *(["Peer, bf16"] if use_bfloat16 else []), "Cosine"]
        publish_table(f"extraction-{name}", header, rows, quick=runner.quick)


def benchmark_ray_data(runner: Runner) -> None:
    job = next(generate_jobs(runner))
    seconds, _ = runner.run_reelray(job, "--workers", 2)
    baseline, _ = runner.run_peer("ray_data", job)
    rows = [[job.name, f"{seconds:.1f}", f"{baseline:.1f} ({baseline / seconds:.1f}x)"]]
    header = "Seconds", "reelray on Ray", "`read_videos` and timm"
    publish_table("ray-data", header, rows, quick=runner.quick)


def benchmark_planning(runner: Runner) -> None:
    videos, workspace = runner.create_videos([create_scene((320, 240), 8)], 100_000), next(runner.new_paths)
    ids = sorted(path.name for path in videos.iterdir())
    (videos / "catalog.csv").write_text("\n".join(["video", *ids]))
    command = [*REELRAY, "extract", videos / "catalog.csv", "-w", workspace, "--backbone", "clip"]
    usages = {"planned": measure_process([*command, "--dry-run"])}
    reelray.extract(videos / ids[0], workspace=workspace, backbone="clip")
    features = open_feature_set(Workspace(workspace), "clip")
    ((_, stored),) = features.scan_videos(ids[:1])
    files = stat_video_files(ids, [Location.from_path(videos / name) for name in ids])
    for start in range(0, len(ids), VIDEOS_PER_SHARD):
        batch = files[start : start + VIDEOS_PER_SHARD]
        shard = [VideoFeatures(file, stored.seconds[:1], stored.vectors[:1]) for file in batch]
        write_shard(features.directory / f"000002-{start:06d}.parquet", features.spec, shard)
    measure_process(command)  # merges the small shards, and checks each video for subtitles
    usages["found complete"] = measure_process(command)
    rows = [[name, f"{usage.seconds:.1f}", f"{usage.driver_gb:.2f}"] for name, usage in usages.items()]
    publish_table("planning", ("100,000 videos", "Seconds", "Driver, GB"), rows, quick=runner.quick)


PARTS = {
    "models": lambda runner: fetch_models("clip", "siglip2", "resnet50", "densenet121"),
    "cpus": benchmark_cpus,
    "ray_data": benchmark_ray_data,
    "planning": benchmark_planning,
}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--data", type=Path, help="a directory with actions/videos/")
    arguments = parser.parse_args()
    for part in arguments.only or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Runner(Path(scratch), arguments.quick, arguments.data))
