"""Measure search latency, recall and memory on 5 million frames, or compare FAISS with other indexes.

Targets: a warm search in 100 ms, 95% of the exact top 10, and 4 GB.

Frames are synthetic. Each shot mixes three frames of the `--like` workspace, or of a few photographs, and
adds noise. The vectors thus lie in the region of real frame embeddings, away from all text embeddings.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import reelray
from benchmarks.corpus import create_scene, link_videos
from benchmarks.harness import REELRAY, create_parser, measure_process, publish_table, read_peak_gb, time_call
from footage.features.shards import VideoFeatures
from footage.features.writing import add_videos, compact_shards
from footage.io.inventory import VideoFile
from footage.io.storage import Location
from linear.pooling import normalize_rows
from reelray.retrieval import vectors
from reelray.retrieval.searcher import open_searcher
from reelray.retrieval.visual import REFERENCE_TEXTS
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace

FRAMES_PER_FILM = 2500
FRAMES_PER_SHOT = 4
SUBJECTS = "a dog", "an old man", "a girl in red", "two players", "a cartoon rabbit"
ACTIONS = "runs on a beach", "cooks dinner", "sings on a stage"
ACTIONS += "drives at night", "reads the news", "falls over"
QUERIES = [f"{subject} {action}" for subject in SUBJECTS for action in ACTIONS]


def generate_films(
    sources: np.ndarray, count: int, frame_count: int, first_index: int = 0
) -> Iterator[VideoFeatures]:
    rng = np.random.default_rng(first_index)
    noise = rng.standard_normal((100_003, sources.shape[1]), np.float32) * sources.std(axis=0)
    for index in range(first_index, first_index + count):
        weights = rng.dirichlet([0.5] * 3, frame_count // FRAMES_PER_SHOT).astype(np.float32)
        shots = np.einsum("sk,skd->sd", weights, sources[rng.integers(len(sources), size=weights.shape)])
        shots += 0.6 * noise[rng.integers(len(noise), size=len(shots))]
        rows = shots.repeat(FRAMES_PER_SHOT, 0) + 0.35 * noise[rng.integers(len(noise), size=frame_count)]
        file = VideoFile(f"{index}.mp4", f"/films/{index}.mp4")
        yield VideoFeatures(file, 1 + 2.0 * np.arange(frame_count), rows)


def measure_searches(workspace: Path) -> tuple[float, list[float], float, list[set[str]]]:
    """Return the cold search's seconds, each warm one's seconds without text encoding, peak GB, and hits."""
    cold_seconds = time_call(lambda: reelray.search("a cat", workspace=workspace))
    warm_seconds, hits = [], []
    for query in QUERIES:
        start_time = time.perf_counter()
        reelray.embed_texts(query, workspace=workspace)
        encoded_time = time.perf_counter()
        hits.append({hit.video for hit in reelray.search(query, workspace=workspace).hits})
        warm_seconds.append(time.perf_counter() - encoded_time - (encoded_time - start_time))
    return cold_seconds, warm_seconds, read_peak_gb(), hits


def find_exact_hits(workspace: Path) -> list[set[str]]:
    """Return each query's top 10 videos by brute force."""
    searcher = open_searcher(Workspace(workspace))
    queries = np.pad(reelray.embed_texts(QUERIES, workspace=workspace), ((0, 0), (0, 1)), constant_values=1)
    index = searcher.load_indexes("cpu")[0].index
    max_scores = []
    for video in range(len(index.ids)):
        segment, position = index.locate_video(video)
        row_scores = segment.tables["rows"].score_rows(queries.T, segment.get_rows(position))
        max_scores.append(row_scores.max(axis=0))
    return [{index.ids[video] for video in np.argsort(-scores)[:10]} for scores in np.transpose(max_scores)]


def compute_recall(actual_hits: list, expected_hits: list) -> float:
    pairs = zip(actual_hits, expected_hits, strict=True)
    return float(np.mean([len(set(actual) & set(expected)) / 10 for actual, expected in pairs]))


def benchmark_search(directory: Path, sources: np.ndarray, quick: bool) -> None:
    film_count, frame_count = (30, 4000) if quick else (2000, FRAMES_PER_FILM)
    workspace = directory / "ws"
    features = open_feature_set(Workspace(workspace), "siglip2")
    add_videos(compact_shards(features, drop=features.ids), generate_films(sources, film_count, frame_count))
    build = measure_process([*REELRAY, "search", "a cat", "-w", workspace])
    add_videos(features.reopen(), generate_films(sources, 1, frame_count, first_index=film_count))
    update = measure_process([*REELRAY, "search", "a cat", "-w", workspace])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        cold_seconds, warm_seconds, peak_gb, hits = pool.apply(measure_searches, [workspace])
    rows = [
        ["A warm search, beyond encoding its text: the median", f"{1000 * np.median(warm_seconds):.0f} ms"],
        ["The exact top 10 that it finds", f"{compute_recall(hits, find_exact_hits(workspace)):.1%}"],
        ["Peak memory of the process", f"{peak_gb:.1f} GB"],
        ["The first search of a process", f"{cold_seconds:.1f} s"],
        ["`search` after one more film", f"{update.seconds:.1f} s"],
        ["`search` that builds the whole index", f"{build.seconds:.0f} s, {build.largest_gb:.1f} GB"],
    ]
    publish_table("search-speed", (f"{film_count * frame_count:,} frames", "Result"), rows, quick=quick)


def compare_indexes(directory: Path, sources: np.ndarray, quick: bool) -> None:
    """Compare the `build_*` functions, which each return a search function and the index size in bytes."""
    import lancedb
    import pyarrow as pa
    from usearch.index import Index

    films = generate_films(sources, 2 if quick else 40, FRAMES_PER_FILM)
    frames = normalize_rows(np.concatenate([film.vectors for film in films]))
    queries = reelray.embed_texts(QUERIES, workspace=directory / "ws")
    exact_hits = list(np.argsort(-queries @ frames.T, axis=1)[:, :10])

    def build_faiss():
        file = Location.from_path(directory / "rows")
        typical_queries = reelray.embed_texts(REFERENCE_TEXTS, workspace=directory / "ws")
        arrays = vectors.save_table(frames, file, is_exact=False, queries=typical_queries)
        table = vectors.open_table(arrays, file)

        def search(query):
            candidates = table.rescore_rows(query, table.find_top_rows(query, 625, None))
            return candidates.rows[np.argsort(-candidates.scores)[:10]]

        return search, arrays["codes"].nbytes

    def build_usearch():
        index = Index(ndim=frames.shape[1], metric="cos", dtype="i8", expansion_search=256)
        index.add(np.arange(len(frames)), frames)

        def search(query):
            candidates = index.search(query, 625).keys.astype(int)
            return candidates[np.argsort(-frames[candidates] @ query)[:10]]

        return search, index.serialized_length

    def build_lancedb():
        column = pa.FixedSizeListArray.from_arrays(frames.ravel(), frames.shape[1])
        database = lancedb.connect(directory / "lance")
        table = database.create_table("rows", pa.table({"row": range(len(frames)), "vector": column}))
        table.create_index(metric="dot", index_type="IVF_RQ")

        def search(query):
            request = table.search(query).distance_type("dot").nprobes(64).refine_factor(62)
            return request.select(["row", "_distance"]).limit(10).to_arrow()["row"].to_numpy()

        return search, sum(file.stat().st_size for file in directory.glob("lance/*/_indices/*/*"))

    rows = []
    builders = {
        "FAISS, RaBitQ scan": build_faiss,
        "USearch, HNSW of int8": build_usearch,
        "LanceDB, IVF of RaBitQ": build_lancedb,
    }
    for name, build_index in builders.items():
        start_time = time.perf_counter()
        search, byte_count = build_index()
        build_seconds = time.perf_counter() - start_time
        search(queries[0])
        start_time = time.perf_counter()
        hits = list(map(search, queries))
        query_ms = 1000 * (time.perf_counter() - start_time) / len(queries)
        recall, frame_bytes = compute_recall(hits, exact_hits), byte_count / len(frames)
        rows.append([name, f"{build_seconds:.1f}", f"{query_ms:.1f}", f"{recall:.1%}", f"{frame_bytes:.0f}"])
    header = f"{len(frames):,} frames", "Building, s", "A query, ms", "Of the top 10", "Bytes a frame"
    publish_table("search-indexes", header, rows, quick=quick)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--like", type=Path, help="a workspace with siglip2 features of real videos")
    parser.add_argument("--peers", action="store_true", help="compare indexes; needs usearch and lancedb")
    arguments = parser.parse_args()
    benchmark = compare_indexes if arguments.peers else benchmark_search
    with tempfile.TemporaryDirectory() as scratch:
        directory, scenes = Path(scratch), [create_scene((320, 240), 8, seed=seed) for seed in range(3)]
        reelray.extract(link_videos(scenes, 3, directory / "clips"), workspace=directory / "ws")
        sources = reelray.load_features(arguments.like or directory / "ws", "siglip2")["vector"]
        benchmark(directory, np.stack(sources.to_numpy()), arguments.quick)


if __name__ == "__main__":
    main()
