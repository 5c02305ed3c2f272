"""Run each command on a million videos of 512 features. Target: a driver process under 3 GB."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import REELRAY, create_parser, measure_process, publish_table
from footage.features.shards import build_feature_table

WIDTH = 512
CLASS_COUNT = 20
_CHUNK_ROWS = 50_000


def write_inputs(directory: Path, video_count: int) -> None:
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(CLASS_COUNT, WIDTH)).astype(np.float32) / 8
    catalog = pd.DataFrame({"video": [f"clips/{row:07d}.mp4" for row in range(video_count)]})
    catalog["kind"] = rng.integers(CLASS_COUNT, size=video_count)
    scores = []
    schema = build_feature_table([], np.zeros(0, int), np.zeros(0), np.zeros((0, WIDTH), np.float32)).schema
    with pq.ParquetWriter(directory / "vectors.parquet", pa.schema(schema), use_dictionary=False) as writer:
        for start in range(0, video_count, _CHUNK_ROWS):
            rows = catalog[start : start + _CHUNK_ROWS]
            vectors = rng.standard_normal((len(rows), WIDTH), np.float32) + centers[rows["kind"]]
            scores.append(vectors[:, :16].sum(axis=1) + 4 * rng.normal(size=len(rows)))
            writer.write_table(build_feature_table(rows["video"].tolist(), 1, np.zeros(len(rows)), vectors))
    catalog.assign(score=np.concatenate(scores)).to_csv(directory / "catalog.csv", index=False)


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        write_inputs(directory, 200 if quick else 1_000_000)
        catalog = directory / "catalog.csv"
        commands = {
            "import": ["import", directory / "vectors.parquet"],
            "train --label": ["train", catalog, "--label", "kind"],
            "tune": ["tune", catalog, "--score", "score", *(["--model", "ridge"] if quick else [])],
            "predict": ["predict", catalog, "-o", directory / "predicted.parquet"],
        }
        rows = []
        for name, arguments in commands.items():
            usage = measure_process([*REELRAY, *arguments, "-w", directory / "ws"])
            cells = f"{usage.seconds:.0f}", f"{usage.driver_gb:.1f}", f"{usage.largest_gb:.1f}"
            rows.append([f"`{name}`", *cells])
            print(rows[-1], flush=True)
    publish_table("million", ("Command", "Seconds", "Driver, GB", "Largest process, GB"), rows, quick=quick)


if __name__ == "__main__":
    main()
