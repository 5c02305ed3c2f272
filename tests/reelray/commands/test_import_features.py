import numpy as np
import pandas as pd
import pytest

import reelray
from reelray.workspace.feature_sets import open_feature_set, open_feature_sets
from reelray.workspace.layout import Workspace
from tests.support.mediaeval import write_mediaeval_set
from tests.support.processes import run_cli
from tests.support.videos import write_clips

IDS = ["007", "b.mp4", "c/d.mp4"]
VECTORS = np.arange(12.0).reshape(3, 4)


def read_mean_vectors(workspace, name, ids):
    features = open_feature_set(Workspace(workspace), name)
    return np.stack([features.read_frames([video]).vectors.mean(axis=0) for video in ids])


def test_mediaeval_directories_are_parsed_by_layout_and_accumulate(tmp_path):
    dev, test = write_mediaeval_set(tmp_path / "dev", [10, 11]), write_mediaeval_set(tmp_path / "test", [12])
    (dev / "features/InceptionV3/video10-112.txt").unlink()
    assert set(reelray.import_features(dev, workspace=tmp_path / "ws").videos.values()) == {2}
    reelray.import_features([test / "features/HMP"], workspace=tmp_path / "ws")

    sets = open_feature_sets(Workspace(tmp_path / "ws"))
    widths = {"C3D": 101, "HMP": 6075, "LBP": 366, "InceptionV3": 3000, "ColorHistogram": 2304}
    assert {name: features.width for name, features in sets.items()} == widths
    assert sorted(sets["HMP"].ids) == ["video10.webm", "video11.webm", "video12.webm"]
    vector = {name: features.read_frames(["video10.webm"]).vectors[0] for name, features in sets.items()}
    np.testing.assert_allclose(vector["C3D"], np.loadtxt(dev / "features/C3D/video10.txt"), rtol=1e-6)
    assert list(np.flatnonzero(vector["HMP"])) == [0, 6074]
    assert list(np.flatnonzero(vector["LBP"] == 0)) == [243, 364, 365]
    assert vector["InceptionV3"][999::1000] == pytest.approx([0, 0.28, 0.28])  # frame 56 replaces 112
    assert list(vector["ColorHistogram"][255::256]) == [1, 2, 3] * 3


@pytest.mark.parametrize(
    ("file", "write"),
    [
        ("f.parquet", lambda f: pd.DataFrame({"video": IDS, "vector": list(VECTORS)}).to_parquet(f)),
        ("f.parquet", lambda f: pd.DataFrame({"id": IDS, "e": list(VECTORS), "n": 1}).to_parquet(f)),
        (
            "f.parquet",
            lambda f: pd.DataFrame(VECTORS, pd.Index(IDS, name="Video"), list("abcd")).to_parquet(f),
        ),
        ("f.npz", lambda f: np.savez(f, ids=IDS, features=VECTORS)),
        ("f.npz", lambda f: np.savez(f, video=np.array(IDS, "S"), x=np.stack([VECTORS - 1, VECTORS + 1], 1))),
        ("f.npz", lambda f: np.savez(f, **dict(zip(IDS, VECTORS, strict=True)))),
    ],
)
def test_parquet_and_npz_layouts_give_the_same_vectors(tmp_path, file, write):
    write(tmp_path / file)
    reelray.import_features(tmp_path / file, workspace=tmp_path / "ws")
    np.testing.assert_array_equal(read_mean_vectors(tmp_path / "ws", "f", IDS), VECTORS)


def test_a_stored_set_can_be_imported_elsewhere_with_its_frames(tmp_path):
    frames = pd.DataFrame({"video": ["a", "b", "a"], "seconds": [2.0, 0, 1], "vector": list(VECTORS)})
    frames.to_parquet(tmp_path / "f.parquet")
    reelray.import_features(tmp_path / "f.parquet", workspace=tmp_path / "one")
    reelray.import_features(tmp_path / "one/features/f", workspace=tmp_path / "two", name="g")
    table = reelray.load_features(tmp_path / "two", "g").to_pydict()
    assert table == {"video": ["a", "a", "b"], "seconds": [1, 2, 0], "vector": VECTORS[[2, 0, 1]].tolist()}


@pytest.mark.parametrize(
    ("file", "write", "message"),
    [
        ("f.npz", lambda f: np.savez(f, video=IDS, x=VECTORS * [1, 1, 1, np.nan]), "007 holds text, NaN"),
        ("f.npz", lambda f: np.savez(f, video=np.array(IDS, object), x=VECTORS), "dtype=str"),
        ("f.npz", lambda f: np.savez(f, video=IDS, x=VECTORS[:2]), "each of its 3 ids"),
        ("f.npz", lambda f: np.savez(f, names=IDS, x=VECTORS), "--video"),
        ("f.npz", lambda f: np.savez(f, video=["z"], x=VECTORS[:1, :3]), "has 3 numbers"),
        ("f.npz", lambda f: f.write_text("no"), "Cannot read"),
        ("f.parquet", lambda f: f.write_text("no"), "not a Parquet"),
        (
            "f.parquet",
            lambda f: pd.DataFrame({"video": IDS, "v": [[1], [1, 2], [3]]}).to_parquet(f),
            "length",
        ),
        ("f.parquet", lambda f: pd.DataFrame({"video": IDS, "title": IDS}).to_parquet(f), "holds text"),
        ("f.csv", lambda f: f.write_text("video"), "holds no features"),
    ],
)
def test_invalid_files_are_rejected_and_leave_the_set_unchanged(tmp_path, file, write, message):
    np.savez(tmp_path / "good.npz", video=IDS, x=VECTORS)
    reelray.import_features(tmp_path / "good.npz", workspace=tmp_path / "ws", name="f")
    write(tmp_path / file)
    with pytest.raises(reelray.InputError, match=message):
        reelray.import_features(tmp_path / file, workspace=tmp_path / "ws")
    np.testing.assert_array_equal(read_mean_vectors(tmp_path / "ws", "f", IDS), VECTORS)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("HMP/video1.txt", "0:0.5", "outside 1 to 6075"),
        ("HMP/video1.txt", "0.5 0.1", "index:value"),
        ("HMP/video1.txt", "", "index:value"),
        ("C3D/video1.txt", "0.5 0.1", "2 numbers, not 101"),
        ("ColorHistogram/video1-0.txt", "0:5", "1 lines"),
    ],
)
def test_invalid_mediaeval_file_is_named_in_the_error(tmp_path, file, text, message):
    (write_mediaeval_set(tmp_path / "dev", [1]) / "features" / file).write_text(text)
    with pytest.raises(reelray.InputError, match=f"{file}.*{message}"):
        reelray.import_features(tmp_path / "dev", workspace=tmp_path / "ws")


def test_usage_errors_with_imported_features_give_accurate_messages(tmp_path):
    ids = [f"v{number}" for number in range(60)]
    vectors = np.random.default_rng(0).normal(size=(60, 4))
    np.savez(tmp_path / "f.npz", ids=ids, features=vectors)
    workspace = tmp_path / "ws"
    reelray.import_features(tmp_path / "f.npz", workspace=workspace)
    column = "kind [/x]"
    pd.DataFrame({"video": ids, column: np.where(vectors[:, 0] > 0, "a", "b")}).to_csv(tmp_path / "c.csv")
    assert column in run_cli("train", tmp_path / "c.csv", "-w", workspace, "--label", column).stdout

    (tmp_path / "new.csv").write_text("video\nv1\nunknown\n")
    assert "unknown" in run_cli("predict", tmp_path / "new.csv", "-w", workspace, status=3).stdout

    videos = write_clips(tmp_path / "videos", 2)
    assert "one of ." not in run_cli("tune", videos, "-w", workspace, status=2).stderr
    (tmp_path / "list.txt").write_text("clip000.mp4 jump\nclip001.mp4 sit\n")
    result = run_cli(
        "train", videos, "-w", workspace, "--table", tmp_path / "list.txt", "--label", "class", status=2
    )
    assert "same ids" not in result.stderr


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".npy", np.save),
        (".npz", np.savez),
        (".npz", lambda file, vector: np.savez(file, features=vector[None], fps=25, title="a")),
        (".npz", lambda file, vector: np.savez(file, resnet50=[vector - 1, vector + 1], seconds=[0, 1])),
        (".npz", lambda file, vector: np.savez(file, flow=-vector, i3d=vector)),
    ],
)
def test_directory_with_one_file_per_video(tmp_path, suffix, write):
    (tmp_path / "C3D/c").mkdir(parents=True)
    for stem, vector in zip(["_007", "b.mp4", "c/d"], VECTORS, strict=True):
        write(tmp_path / "C3D" / f"{stem}{suffix}", vector)
    result = reelray.import_features(
        tmp_path / "C3D", workspace=tmp_path / "ws", name="i3d", extension=".mp4"
    )
    assert result.videos == {"i3d": 3}
    np.testing.assert_array_equal(read_mean_vectors(tmp_path / "ws", "i3d", ["_007.mp4", *IDS[1:]]), VECTORS)


def test_npy_file_beside_a_set_is_not_a_video(tmp_path):
    np.savez(tmp_path / "f.npz", ids=IDS, features=VECTORS)
    np.save(tmp_path / "mean.npy", VECTORS.mean(axis=0))
    assert reelray.import_features(tmp_path, workspace=tmp_path / "ws", name="f").videos == {"f": 3}


def test_per_video_file_may_store_its_id(tmp_path):
    for index, video_id in enumerate(IDS):
        np.savez(tmp_path / f"{index}.npz", video=video_id, features=VECTORS[index, None])
    reelray.import_features(tmp_path, workspace=tmp_path / "ws", name="f")
    np.testing.assert_array_equal(read_mean_vectors(tmp_path / "ws", "f", IDS), VECTORS)


def test_file_list_separates_per_video_files_from_sets(tmp_path):
    directory = tmp_path / "clip"
    directory.mkdir()
    for name in "ab":
        np.savez(directory / f"set_{name}.npz", v1=VECTORS[0], v2=VECTORS[1], v3=VECTORS[2])
        np.savez(directory / f"{name}.npz", resnet50=VECTORS)
    result = reelray.import_features(list(directory.iterdir()), workspace=tmp_path / "ws")
    assert result.videos == {"set_a": 3, "set_b": 3, "clip": 2}
    assert sorted(open_feature_set(Workspace(tmp_path / "ws"), "clip").ids) == ["a", "b"]


@pytest.mark.parametrize("shape", [(1, 12, 1, 1), (12, 1, 1), (1, 12, 1, 1, 1), (3, 4, 1, 1), (1, 3, 4)])
@pytest.mark.parametrize("has_ids", [False, True])
def test_axes_of_length_one_are_dropped(tmp_path, shape, has_ids):
    array = VECTORS.reshape(shape)
    np.savez(tmp_path / "f.npz", **({"ids": ["a"], "x": array[None]} if has_ids else {"a": array}))
    reelray.import_features(tmp_path / "f.npz", workspace=tmp_path / "ws")
    vectors = open_feature_set(Workspace(tmp_path / "ws"), "f").read_frames(["a"]).vectors
    np.testing.assert_array_equal(vectors, VECTORS.reshape(1, 12) if 12 in shape else VECTORS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones((4, 1))}, r"shape \(4, 1\)"),
        ({"a": np.ones((4, 7, 7))}, r"shape \(4, 7, 7\)"),
        ({"a": np.ones((1, 4, 3, 1, 1))}, r"shape \(1, 4, 3, 1, 1\)"),
        ({"features": VECTORS}, r"\(3, 4\) and no ids"),
        ({"rgb": VECTORS, "flow": VECTORS}, "several arrays: flow, rgb"),
    ],
)
def test_ambiguous_arrays_are_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "f.npz", **arrays)
    with pytest.raises(reelray.InputError, match=message):
        reelray.import_features(tmp_path / "f.npz", workspace=tmp_path / "ws")
