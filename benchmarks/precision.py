"""Measure the accuracy cost of int8 for each backbone that `--precision auto` quantizes.

The mean cosine must stay at 0.995 or more, and search, classes and scores must each lose under half a point.
`--workspaces` caches the features between runs.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import reelray
from benchmarks.harness import create_parser, publish_table
from cluster.session import share_ray_session
from footage.encoders.text import TextEncoder, split_sentences
from footage.features.store import FeatureSet
from linear.pooling import normalize_rows
from reelray.embedding.model import read_mean_directions
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace

BASELINE_PRECISIONS = {"siglip2": "bfloat16", "resnet50": "float32", "densenet121": "float32"}
SEARCH_CLIP_COUNT = 1000
CAPTIONS_PER_CLIP = 2  # each is a separate query


def extract_features(directory: Path, backbone: str, precision: str, name: str, catalog: Path) -> Path:
    is_default = (backbone, precision) == ("siglip2", "bfloat16")
    workspace = directory / (name if is_default else f"{name}-{backbone}-{precision}")
    reelray.extract(catalog, workspace=workspace, backbone=backbone, precision=precision)
    return workspace


def compute_mean_cosine(first: FeatureSet, second: FeatureSet) -> float:
    ids = [video for video in first.ids if video in second]
    first_rows, second_rows = (normalize_rows(store.read_frames(ids).vectors) for store in (first, second))
    return float((first_rows * second_rows).sum(axis=1).mean())


def compute_recall(features: FeatureSet, clips: pd.DataFrame, precision: str) -> float:
    queries = [split_sentences(text)[:CAPTIONS_PER_CLIP] for text in clips["text"]]
    encoder = TextEncoder(precision=precision)
    texts = normalize_rows(encoder.encode([query for group in queries for query in group]))
    videos = read_mean_directions(features, clips["video"].tolist())
    scores = (texts - texts.mean(axis=0)) @ normalize_rows(videos - videos.mean(axis=0)).T
    return float(np.mean(scores.argmax(axis=1) == np.repeat(range(len(clips)), list(map(len, queries)))))


def measure_accuracy(
    data: Path, directory: Path, backbone: str, precision: str
) -> tuple[dict[str, FeatureSet], list[float]]:
    """Return each data set's features, and the metrics: F1, Spearman and, for siglip2, R@1."""
    catalogs = {name: data / name / "catalog.csv" for name in ("actions", "scenes")}
    extract = partial(extract_features, directory, backbone, precision)
    workspaces = {name: extract(name, catalog) for name, catalog in catalogs.items()}
    options = {"features": backbone, "label": "action", "group": "source", "epochs": 0}
    trained = reelray.train(catalogs["actions"], workspace=workspaces["actions"], **options)
    options = {"features": backbone, "score": "memorability", "model": "kernel-ridge", "nested": True}
    tuned = reelray.tune(catalogs["scenes"], workspace=workspaces["scenes"], **options)
    metrics = [trained.figures[0].value, tuned.figures[0].value]
    sets = {name: open_feature_set(Workspace(workspace), backbone) for name, workspace in workspaces.items()}
    if backbone == "siglip2":
        clips = pd.read_csv(data / "clips/catalog.csv")[:SEARCH_CLIP_COUNT]
        if not (link := directory / "videos").exists():
            link.symlink_to(data / "clips/videos")
        clips.to_csv(directory / "some-clips.csv", index=False)
        workspace = extract("clips", directory / "some-clips.csv")
        sets["clips"] = open_feature_set(Workspace(workspace), backbone)
        metrics.append(compute_recall(sets["clips"], clips, precision))
    return sets, metrics


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="contains actions/, scenes/ and clips/")
    parser.add_argument("--workspaces", type=Path)
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch, share_ray_session():
        directory = arguments.workspaces or Path(scratch)
        for backbone, reference in BASELINE_PRECISIONS.items():
            baseline, before = measure_accuracy(arguments.data, directory, backbone, reference)
            quantized, after = measure_accuracy(arguments.data, directory, backbone, "int8")
            cosines = [f"{compute_mean_cosine(quantized[name], baseline[name]):.4f}" for name in baseline]
            pairs = zip(before, after, strict=True)
            cells = [f"{100 * new:.1f} ({100 * (new - old):+.1f})" for old, new in pairs]
            rows.append([f"`{backbone}`, against {reference}", ", ".join(cosines), *cells, ""][:5])
            print(rows[-1], flush=True)
    header = ("int8", "Cosine on actions, scenes, clips", "Actions, F1", "Scenes, Spearman", "Clips, R@1")
    publish_table("precision", header, rows, quick=False)


if __name__ == "__main__":
    main()
