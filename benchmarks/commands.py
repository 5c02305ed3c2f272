"""Time each command at a typical input size and at ten times that. None should scale worse than linearly."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from skimage import data

from benchmarks import synthetic
from benchmarks.corpus import create_scene, link_videos
from benchmarks.harness import REELRAY, create_parser, fetch_models, measure_process, publish_table

type Jobs = Iterator[tuple[str, list[object]]]  # a row label and the command's arguments
type Scale = Callable[[int], int]  # maps the count in a row label to the count that is used


def generate_file_jobs(directory: Path, scale: Scale, quick: bool) -> Jobs:
    def create_clip(size: tuple[int, int], codec: str = "libx264") -> Path:
        return create_scene((192, 128) if quick else size, 50, codec=codec, gop=50, seed=3)

    def create_job(name: str, files: list[Path], count: int, backbones: tuple = ("clip",)) -> list[object]:
        videos = link_videos(files, 4 if quick else scale(count), directory / name)
        flags = [f"--backbone={backbone}" for backbone in backbones]
        return ["extract", videos, "-w", directory / f"{name}-ws", "--segments=8", *flags]

    Image.fromarray(data.coffee()).resize((2000, 3000)).save(directory / "poster.jpg")
    codecs = "libx265", "libvpx-vp9", "libsvtav1", "mpeg2video"
    mixed = [create_clip((1280, 720), codec) for codec in codecs]
    descriptors = "colour", "lbp", "motion"
    yield "`extract`: 20 clips at 720p, in HEVC, VP9, AV1 and MPEG-2", create_job("mixed", mixed, 20)
    yield "The same, with the three hand-made descriptors", create_job("plain", mixed, 20, descriptors)
    yield "`extract`: 2 clips at 4K", create_job("4k", [create_clip((3840, 2160))], 2)
    yield "`extract`: 50 JPEGs of 6 megapixels", create_job("stills", [directory / "poster.jpg"], 50)

    scenes = [create_scene((320, 240), 8, seed=seed) for seed in range(5)]
    clips = link_videos(scenes, scale(30), directory / "run")
    names = sorted(path.name for path in clips.iterdir())
    pd.DataFrame({"video": names, "kind": np.arange(len(names)) % 5}).to_csv(clips / "all.csv", index=False)
    flags = ["--label=kind", "--group=video", "--backbone=clip", "--segments=8"]
    yield "`run --label`: 30 small clips", ["run", clips / "all.csv", "-w", directory / "run-ws", *flags]
    new_clips = link_videos(scenes[:1], 4 if quick else scale(30), directory / "new")
    yield "`predict`: as many new ones", ["predict", new_clips, "-w", directory / "run-ws"]


def generate_feature_jobs(directory: Path, scale: Scale, quick: bool) -> Jobs:
    catalog, workspace = synthetic.create_workspace(directory, scale(5000), 1, 3 if quick else scale(20))
    inputs, ids = [catalog, "-w", workspace], pd.read_csv(catalog).video.to_numpy(str)
    yield "`train --label`: 5,000 videos, 20 classes", ["train", *inputs, "--label=kind"]
    yield "`tune`: 5,000 videos", ["tune", *inputs, "--score=score"]
    yield "`report` of both", ["report", "-w", workspace]
    yield "`predict` of both, from stored features", ["predict", *inputs, "-o", directory / "out.csv"]
    yield "`evaluate` of both", ["evaluate", *inputs]
    yield "`status`", ["status", "-w", workspace]
    yield "`search`, which first builds its index", ["search", "a dog", "-w", workspace]
    np.savez(directory / "one.npz", video=ids, vector=np.random.default_rng(0).random((len(ids), 512)))
    yield "`import`: 5,000 x 512", ["import", directory / "one.npz", "-w", workspace]
    flags = ["--text=text", "--sentence-encoder=none", "--score=score"]
    yield "`tune` on the words of 5,000 captions", ["tune", catalog, "-w", directory / "words", *flags]


def generate_text_jobs(directory: Path, scale: Scale, quick: bool) -> Jobs:
    flags = ["--text=text", "--epochs=2"]
    catalog, workspace = synthetic.create_workspace(directory / "captions", scale(1000), sentence_count=5)
    yield "`train`, two epochs: 5,000 captions of 1,000 videos", ["train", catalog, "-w", workspace, *flags]
    yield "`sweep`, two such trials", ["sweep", catalog, "-w", workspace, *flags, "--trials=2"]
    catalog, workspace = synthetic.create_workspace(directory / "plots", scale(100), sentence_count=50)
    job = ["train", catalog, "-w", workspace, *flags, "--variant=paper"]
    yield "`train --variant paper`, two epochs: 100 plots of 50 sentences", job


GROUPS = {
    "on_files": generate_file_jobs,
    "on_features": generate_feature_jobs,
    "on_texts": generate_text_jobs,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=GROUPS, action="append")
    arguments = parser.parse_args()
    quick = arguments.quick
    scales = [partial(min, 40)] if quick else [lambda count: count, lambda count: 10 * count]
    fetch_models("clip")
    for group in arguments.only or GROUPS:
        rows: dict[str, list[str]] = {}
        for scale in scales:
            with tempfile.TemporaryDirectory() as scratch:
                for name, job in GROUPS[group](Path(scratch), scale, quick):
                    usage = measure_process([*REELRAY, *job])
                    rows.setdefault(name, [name]).append(f"{usage.seconds:.1f} s, {usage.largest_gb:.2f} GB")
        header = "Job", "As given", "Ten times that"
        publish_table(group.replace("_", "-"), header, rows.values(), quick=quick)


if __name__ == "__main__":
    main()
