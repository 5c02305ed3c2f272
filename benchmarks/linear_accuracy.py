"""Evaluate the default score predictor by nested cross-validation on the LNSIM scenes. Target: 0.66."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import reelray
from benchmarks.harness import create_parser, publish_table
from benchmarks.linear_data import create_score_workspace
from cluster.session import share_ray_session
from reelray.workspace.layout import Workspace


def benchmark_learning_curve(catalog: Path, workspace: Path, sizes: Sequence[int], quick: bool) -> None:
    """Tune a copy of `workspace` at each of the training `sizes`, and test on a fixed quarter of the rows."""
    table = pd.read_csv(catalog).sample(frac=1, random_state=0)
    if not quick:
        table["video"] = [str(catalog.parent / video) for video in table["video"]]
    test_rows, train_rows = table[: len(table) // 4], table[len(table) // 4 :]
    rows = []
    with tempfile.TemporaryDirectory() as scratch, share_ray_session():
        copy = shutil.copytree(workspace, Path(scratch, "workspace"))
        for size in sizes:
            values = []
            for draw in range(3 if size < 400 and not quick else 1):
                sample = train_rows.sample(size, random_state=draw)
                parts = sample.assign(part="train"), test_rows.assign(part="test")
                pd.concat(parts).to_csv(file := Path(scratch, "catalog.csv"), index=False)
                result = reelray.tune(file, workspace=copy, score="memorability", split="part")
                values.append(result.figures[0].value)
            rows.append((f"{size:,}", f"{np.mean(values):.2f}", len(values)))
    publish_table("learning-curve", ("Scored videos", "Spearman", "Draws"), rows, quick=quick)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data", type=Path, help="a directory with scenes/catalog.csv")
    parser.add_argument("--workspace", type=Path, help="a workspace that caches the features between runs")
    arguments = parser.parse_args()
    if not (arguments.data or arguments.quick):
        parser.error("give --data, or --quick")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.quick:
            command, (catalog, workspace) = reelray.tune, create_score_workspace(Path(scratch), 100, 16)
        else:
            command, catalog = reelray.run, arguments.data / "scenes/catalog.csv"
            workspace = arguments.workspace or Path(scratch)
            command = reelray.tune if (workspace / "features").exists() else command
        metric = command(catalog, workspace=workspace, score="memorability", nested=True).figures[0]
        details = Workspace(workspace).metrics.read_json()["tune"]["details"]["scores"]["memorability"]
        sizes = [40] if arguments.quick else [50, 100, 200, 400, 800, 1599]
        benchmark_learning_curve(catalog, workspace, sizes, arguments.quick)
    rows = [
        (feature, *(f"{value:.3f}" for value in group["held_out_spearman"]), f"{group['weight'].sum():.2f}")
        for feature, group in pd.DataFrame(details["models"]).groupby("feature")
    ]
    models = list(dict.fromkeys(row["model"] for row in details["models"]))
    ensemble = f"**Ensemble: {metric.value:.4f}** ({metric.low:.3f} to {metric.high:.3f})"
    rows.append((ensemble, *[""] * (len(models) + 1)))
    publish_table("linear-accuracy", ("Feature", *models, "Weight"), rows, quick=arguments.quick)


if __name__ == "__main__":
    main()
