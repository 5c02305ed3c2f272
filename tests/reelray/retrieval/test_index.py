"""The search index against brute force, as videos are added and removed."""

import sys

import numpy as np
import pytest

import reelray
from footage.features import writing
from footage.features.shards import VideoFeatures
from footage.features.spec import FeatureSpec
from footage.features.store import FeatureSet
from footage.io.arrays import pack_arrays, unpack_arrays
from footage.io.inventory import VideoFile
from footage.io.storage import Location
from linear.pooling import normalize_rows
from reelray.retrieval import index, vectors
from reelray.retrieval.index import Index, SegmentContents
from reelray.retrieval.moments import find_shots
from tests.support.libraries import write_library, write_vectors


@pytest.fixture(params=["exact", "quantized", "without_faiss"])
def table_kind(request, monkeypatch):
    monkeypatch.setattr(index, "SEGMENT_ROWS", 4000)
    monkeypatch.setattr(index, "MIN_MERGE_COUNT", 3)
    if request.param == "without_faiss":
        monkeypatch.setattr(vectors, "USE_FAISS", False)
        monkeypatch.setitem(sys.modules, "faiss", None)  # importing it fails
    if request.param != "exact":
        monkeypatch.setattr(index, "MAX_EXACT_ROWS", 0)
        monkeypatch.setattr(index, "MIN_QUANTIZED_ROWS", 100)
    return request.param


@pytest.mark.parametrize("seed", range(3))
def test_incremental_updates_match_brute_force(tmp_path, table_kind, seed):
    rng, indexed_ids, recalled = np.random.default_rng(seed), [], []
    features = FeatureSet(Location.from_path(tmp_path / "set"), FeatureSpec(None))

    def build_contents(ids):
        indexed_ids.extend(ids)
        return SegmentContents({"rows": features.read_frames(ids).vectors}, {})

    for step in range(8):
        counts = rng.integers(1, 200, 80 if step == 0 else 2)
        names = map(str, rng.choice(120, len(counts), replace=False))
        new_rows = [
            VideoFeatures(VideoFile(v), np.arange(n), normalize_rows(rng.normal(size=(n, 64))))
            for v, n in zip(names, counts, strict=True)
        ]
        features = writing.compact_shards(
            writing.add_videos(features, new_rows), drop=set(map(str, rng.choice(120, 3)))
        )
        indexed_ids.clear()
        video_index = Index(Location.from_path(tmp_path / "index"), features, build_contents)
        assert step == 0 or len(indexed_ids) < len(features.ids) / 2
        assert len(video_index.segments) <= 6

        query = normalize_rows(rng.normal(size=64)).astype(np.float32)
        max_scores = np.array(
            [(features.read_frames([video]).vectors @ query).max() for video in features.ids]
        )
        for mask in (None, rng.random(len(max_scores)) < 0.7, np.arange(len(max_scores)) < 3):
            expected = [v for v in np.argsort(-max_scores) if mask is None or mask[v]][:5]
            actual = video_index.find_top_videos("rows", query, 5, mask)
            scores = [row.score for row in actual.values()]
            assert scores == pytest.approx(max_scores[list(actual)].tolist(), abs=1e-3)
            assert len(actual) == len(expected) and (mask is None or mask[list(actual)].all())
            recalled += [video in actual for video in expected]
    assert np.mean(recalled) >= (0.95 if table_kind == "quantized" else 1)


@pytest.mark.parametrize("table_kind", ["quantized"], indirect=True)
def test_a_corrupt_vector_file_is_rebuilt(tmp_path, table_kind):
    values = np.random.default_rng(0).normal(size=(300, 32))
    file = write_vectors(tmp_path / "f.npz", list(map(str, range(300))), values)
    reelray.import_features(file, workspace=tmp_path / "ws")
    expected = reelray.search(like="7", workspace=tmp_path / "ws").hits
    (rows,) = tmp_path.glob("ws/cache/search/*/*.rows")
    with rows.open("r+b") as stream:
        stream.write(bytes(5000))
    assert reelray.search(like="7", workspace=tmp_path / "ws").hits == expected
    assert not rows.exists()


@pytest.mark.parametrize("table_kind", ["quantized"], indirect=True)
def test_codes_that_faiss_cannot_read_are_rebuilt(tmp_path, table_kind):
    rows = normalize_rows(np.random.default_rng(0).normal(size=(300, 32))).astype(np.float32)
    features = FeatureSet(Location.from_path(tmp_path / "set"), FeatureSpec(None))
    features = writing.add_videos(
        features, [VideoFeatures(VideoFile(str(i)), np.zeros(1), rows[[i]]) for i in range(300)]
    )

    def find_best_video():
        contents = SegmentContents({"rows": rows}, {})
        video_index = Index(Location.from_path(tmp_path / "index"), features, lambda _: contents)
        return list(video_index.find_top_videos("rows", rows[7], 1, None))

    assert find_best_video() == [7]
    (segment_file,) = tmp_path.glob("index/*.safetensors")
    arrays, metadata = unpack_arrays(segment_file.read_bytes())
    unknown_type_code = np.frombuffer(b"Next", np.uint8)
    arrays["rows.codes"] = np.append(unknown_type_code, arrays["rows.codes"][4:])
    segment_file.write_bytes(pack_arrays(arrays, **metadata))
    assert find_best_video() == [7] and not segment_file.exists()


@pytest.mark.parametrize(("duration_seconds", "expected"), [(5.5, 5.5), (12, 12), (60, 6), (None, 6)])
def test_the_last_shot_ends_with_the_video_unless_the_ending_is_blank(duration_seconds, expected):
    assert find_shots(np.eye(3), np.array([1.0, 3, 5]), 2, duration_seconds).ends[-1] == expected


def test_a_filter_uses_the_catalogs_label_and_else_the_predicted_one(tmp_path):
    catalog = write_library(tmp_path / "videos", 24)
    lines = catalog.read_text().splitlines()
    catalog.write_text("\n".join([lines[0], lines[1].replace("dark", "light"), *lines[2:21]]))
    reelray.extract(catalog.parent, workspace=tmp_path / "ws", backbone="colour")
    reelray.train(catalog, workspace=tmp_path / "ws", label="tone")
    hits = reelray.search(like="00.mp4", workspace=tmp_path / "ws", where="tone=light", top=99).hits
    assert {hit.video for hit in hits} == {f"{row:02d}.mp4" for row in (0, *range(1, 24, 2))}


@pytest.mark.parametrize("seed", range(10))
def test_shots_follow_the_cuts_and_cover_the_video(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 9, rng.integers(4, 30))
    frames = rng.normal(size=(len(lengths), 256)).repeat(lengths, axis=0) + 1
    frames += 0.3 * rng.normal(size=frames.shape)
    shots = find_shots(frames, 1 + 2.0 * np.arange(len(frames)), 2, None)
    assert shots.ends.tolist() == (2 * np.cumsum(lengths)).tolist()
    assert shots.starts.tolist() == [0, *shots.ends[:-1]]
