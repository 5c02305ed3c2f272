import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import reelray
from cluster.session import open_ray_session
from footage.features.spec import get_default_pooling
from footage.io.arrays import unpack_arrays
from footage.io.storage import Location
from linear.pooling import pool_frames
from linear.validation import cross_validate
from reelray.workspace.layout import Workspace
from tests.support.libraries import write_catalog_csv
from tests.support.videos import write_video


@pytest.fixture(scope="module", autouse=True)
def ray_session(s3_server):
    """Started after the S3 server, so that workers inherit its address."""
    with open_ray_session():
        yield


def import_feature_sets(directory, workspace, rows, names=("a", "b")):
    """Import the sets `names`, and return a catalog whose score is their first columns' sum plus noise."""
    rng = np.random.default_rng(0)
    ids, y = [f"v{row}" for row in range(rows)], rng.normal(size=rows)
    for name in names:
        X = rng.normal(size=(rows, 20))
        y += X[:, 0]
        np.savez(directory / f"{name}.npz", video=ids, vector=X)
        reelray.import_features(directory / f"{name}.npz", workspace=workspace)
    return pd.DataFrame({"video": ids, "score": 5000 + 300 * y})


def read_held_out(workspace):
    (directory,) = (Location.from_path(workspace) / "models/tune").list_directories()
    with (directory / "held-out.parquet").open() as file:
        return pd.read_parquet(file)


@pytest.fixture(scope="module")
def large_run(tmp_path_factory):
    """Unstandardized scores: some missing, and some noisy with a low annotation count."""
    directory = tmp_path_factory.mktemp("large")
    catalog, rng = import_feature_sets(directory, directory / "ws", 2000), np.random.default_rng(1)
    train = catalog[:1500].assign(shuffled=rng.permutation(catalog["score"][:1500]), people=40.0, all=1)
    train.loc[:49, "score"] = np.nan
    train["careless"] = train["score"]
    train.loc[50:149, ["careless", "people"]] = np.column_stack(
        [rng.normal(5000, 30_000, 100), [0.001] * 100]
    )
    options = {"score": ["score", "shuffled", "careless"], "annotations": ["all", "all", "people"]}
    result = reelray.tune(
        write_catalog_csv(train, directory / "train.csv"),
        workspace=directory / "ws",
        model="ridge",
        **options,
    )
    return directory, result, catalog[1500:].reset_index(drop=True)


def test_a_large_catalog_is_evaluated_on_the_saved_test_split_and_counts_its_empty_scores(large_run):
    directory, result, _ = large_run
    split = pd.read_parquet(directory / "ws/split.parquet")[50:]
    rows = read_held_out(directory / "ws").query("target == 'score'")
    assert list(rows["video"]) == list(split["video"][split["part"] == "test"])
    metric = result.figures[0]
    assert metric.value == pytest.approx(spearmanr(rows["score"], rows["predicted"])[0])
    assert metric.baseline < metric.low < metric.value < metric.high
    assert "score: 50 videos have no usable score and were left out." in result.notes


def test_new_videos_get_calibrated_scores_intervals_and_ranks(large_run):
    directory, _, new_catalog = large_run
    table = reelray.predict(
        write_catalog_csv(new_catalog[["video"]], directory / "new.csv"), workspace=directory / "ws"
    ).table
    assert np.polyfit(table["score"], new_catalog["score"], 1)[0] == pytest.approx(1, abs=0.1)
    assert np.std(table["score"] - new_catalog["score"]) == pytest.approx(300, rel=0.12)
    assert new_catalog["score"].between(table["score_low"], table["score_high"]).mean() == pytest.approx(
        0.9, abs=0.05
    )
    ranked = table.sort_values("score_rank")
    assert ranked["score"].is_monotonic_decreasing
    assert ranked["score_rank"].iloc[0] == 1
    assert ranked["score_beats_next"].median() == pytest.approx(0.5, abs=0.01)

    ends = reelray.predict(
        write_catalog_csv(ranked.iloc[[0, -1], :1], directory / "ends.csv"), workspace=directory / "ws"
    ).table
    assert ends["score_beats_next"][0] > 0.99


def test_annotation_counts_weight_the_rows(large_run):
    directory, _, new_catalog = large_run
    table = reelray.predict(
        write_catalog_csv(new_catalog[["video"]], directory / "new.csv"), workspace=directory / "ws"
    ).table
    assert spearmanr(table["careless"], new_catalog["score"])[0] > 0.75
    assert np.std(table["careless"] - new_catalog["score"]) < 400


def test_a_column_that_is_both_a_rating_and_a_score_is_predicted_twice(tmp_path):
    catalog = write_catalog_csv(
        import_feature_sets(tmp_path, tmp_path / "ws", 60, names="a"), tmp_path / "catalog.csv"
    )
    reelray.train(catalog, workspace=tmp_path / "ws", rating="score")
    reelray.tune(catalog, workspace=tmp_path / "ws", score="score", model="ridge")
    reelray.predict(catalog, workspace=tmp_path / "ws", output=tmp_path / "out.parquet")
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert list(table.columns[:3]) == ["video", "score", "score_score"]
    assert 0.5 < table["score"].corr(table["score_score"]) < 1


def test_shuffled_scores_give_a_held_out_spearman_near_zero(large_run, tmp_path):
    (metric,) = (f for f in large_run[1].figures if (f.target, f.metric) == ("shuffled", "Spearman"))
    assert metric.low < 0 < metric.high

    catalog = import_feature_sets(tmp_path, tmp_path / "ws", 600, names="abc")
    catalog["score"] = np.random.default_rng(2).permutation(catalog["score"])
    metric = reelray.tune(
        write_catalog_csv(catalog, tmp_path / "c.csv"), workspace=tmp_path / "ws", score="score"
    ).figures[0]
    assert metric.rows == 600
    assert abs(metric.value) < 2.5 / 600**0.5


def test_results_are_the_same_on_one_worker_on_a_disk_as_on_two_in_a_bucket(tmp_path, bucket):
    tables = []
    for workspace, workers in [(tmp_path / "ws", 1), (f"{bucket}/ws", 2)]:
        catalog = write_catalog_csv(import_feature_sets(tmp_path, workspace, 60), tmp_path / "c.csv")
        models = ["lasso-logistic", "svr"]
        reelray.tune(catalog, workspace=workspace, score="score", model=models, workers=workers)
        tables.append(reelray.predict(catalog, workspace=workspace).table)
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_the_papers_ensembles_use_its_fixed_weights(tmp_path):
    catalog = import_feature_sets(tmp_path, tmp_path / "ws", 100, names=("resnet50", "HMP"))
    catalog["text"] = np.where(catalog["score"] > 5000, "smiling woman", "empty field")
    options = {"score": "score", "text": "text", "preset": "paper", "model": "svr"}
    result = reelray.tune(
        write_catalog_csv(catalog, tmp_path / "c.csv"), workspace=tmp_path / "ws", **options
    )

    fold = pd.read_parquet(tmp_path / "ws/split.parquet")["fold"]
    results = next((tmp_path / "ws/runs/tune").iterdir()) / "results/regularisation"
    resnet, hmp, words = (
        unpack_arrays(next(results.glob(f"score-{name}-*")).read_bytes())[0]["deviations"][fold, range(100)]
        for name in ("resnet50", "HMP", "caption-words")
    )
    metrics = {metric.metric: metric.value for metric in result.figures}
    for name, blend in [("1", 0.25 * words + 0.75 * resnet), ("2", 0.1 * hmp + 0.1 * words + 0.8 * resnet)]:
        assert metrics[f"Ensemble{name} Spearman"] == pytest.approx(spearmanr(blend, catalog["score"])[0])


def test_failed_trials_and_unconverged_solvers_are_reported(tmp_path, monkeypatch):
    def validate_with_faults(problem, candidate):  # local, so that Ray sends it to the workers by value
        import linear.svr

        if candidate.model == "ridge":
            raise MemoryError("too big")
        linear.svr.MAX_STEPS = 5
        return cross_validate(problem, candidate)

    monkeypatch.setattr("tuning.regularization.cross_validate", validate_with_faults)
    monkeypatch.setattr("tuning.grid._MAX_RETRIES", 0)
    catalog = write_catalog_csv(
        import_feature_sets(tmp_path, tmp_path / "ws", 40, names="a"), tmp_path / "c.csv"
    )
    notes = reelray.tune(catalog, workspace=tmp_path / "ws", score="score", model=["ridge", "svr"]).notes
    assert "The trial 'score: a ridge' failed: MemoryError: too big" in notes
    assert "score: the solver did not converge at some alphas of a svr epsilon=0.1." in notes
    monkeypatch.undo()
    repeated = reelray.tune(catalog, workspace=tmp_path / "ws", score="score", model=["ridge", "svr"])
    assert not any("failed" in note for note in repeated.notes)


@pytest.mark.parametrize(
    ("name", "backbone", "expected"),
    [
        ("paper-resnet50", "resnet50", [0.6, 0.8]),
        ("ResNet", None, [0.6, 0.8]),
        ("paper-lbp", "lbp", [1, 2, 3, 4, 5, 6]),
        ("paper-motion", "motion", [3, 4]),
        ("C3D", None, [3, 4]),
    ],
)
def test_frames_are_pooled_by_the_papers_rules(name, backbone, expected):
    np.testing.assert_allclose(
        pool_frames(np.arange(1.0, 7).reshape(3, 2), get_default_pooling(backbone, name)), expected
    )


def test_a_timeline_follows_the_frames_and_sentences_are_a_member(tmp_path):
    def write_clip(name, *levels):
        write_video(
            tmp_path / name, [np.full((32, 32, 3), level, np.uint8) for level in levels for _ in range(8)]
        )

    for number in range(20):
        write_clip(f"{number}.mp4", *[200 if number % 2 else 40] * 2, 100 + number)
    write_clip("cut.mp4", 40, 200)
    catalog = pd.DataFrame({"video": [f"{n}.mp4" for n in range(20)], "<b>$score": [0, 1] * 10})
    catalog["text"] = ["A dark cave.", "A sunny beach. It is noon."] * 10
    write_catalog_csv(catalog, tmp_path / "c.csv")
    reelray.extract(tmp_path / "c.csv", workspace=tmp_path / "ws", backbone="colour", segments=8)
    reelray.tune(tmp_path / "c.csv", workspace=tmp_path / "ws", score="<b>$score", text="text", model="ridge")
    details = json.loads((tmp_path / "ws/metrics.json").read_text())["tune"]["details"]["scores"]["<b>$score"]
    members = {row["feature"]: row["held_out_spearman"] for row in details["models"]}
    assert min(members[name] for name in ("colour", "caption words", "caption sentences")) > 0.8

    timeline = reelray.predict(tmp_path / "cut.mp4", workspace=tmp_path / "ws", timeline=True).timeline
    assert timeline["seconds"].is_monotonic_increasing
    assert list(timeline["<b>$score_indicative"] > 0.5) == [False] * 4 + [True] * 4
    reelray.report(workspace=tmp_path / "ws")
    page = (tmp_path / "ws/report.html").read_text()
    assert "Indicative only" in page
    assert "<b>$score" not in page


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"score": 3}, {}, "Every score in 'score' is 3"),
        ({"score": [1, 2] + [None] * 38}, {}, "Only 2 videos have a score"),
        ({"n": [None] + [5] * 39}, {"annotations": "n"}, "v0 has a score in 'score' but no count"),
        ({"g": [1, 2] * 20}, {"group": "g"}, "too few groups"),
        ({"s": ["test"] + ["train"] * 39}, {"split": "s"}, "Under 3 test videos"),
        ({}, {"score": ()}, "Name the column to predict"),
        ({}, {"model": "forest"}, "--model cannot be 'forest'"),
    ],
)
def test_invalid_scores_are_rejected_before_any_search(tmp_path, change, options, message):
    catalog = write_catalog_csv(
        import_feature_sets(tmp_path, tmp_path / "ws", 40).assign(**change), tmp_path / "c.csv"
    )
    with pytest.raises(reelray.InputError, match=message):
        reelray.tune(catalog, workspace=tmp_path / "ws", **{"score": "score"} | options)
    assert not Workspace(tmp_path / "ws").runs.exists()
