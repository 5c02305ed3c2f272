"""Tuning on MediaEval's ground truth, captions and features, without videos."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import reelray
from tests.support.mediaeval import PEOPLE, SCENERY, write_mediaeval_set
from tests.support.processes import run_cli

SHORT, LONG = "short-term_memorability", "long-term_memorability"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mediaeval")
    dev = write_mediaeval_set(directory / "dev", range(80))
    test = write_mediaeval_set(directory / "test", range(100, 130))
    run_cli("import", dev / "features", test / "features", "-w", directory / "first")
    run_cli(
        "tune",
        dev / "truth.csv",
        "--table",
        dev / "captions.txt",
        "--preset",
        "paper",
        "-w",
        directory / "first",
    )
    shutil.move(directory / "first", directory / "ws")
    return directory


@pytest.fixture(scope="module")
def metrics(directory):
    return json.loads((directory / "ws/metrics.json").read_text())["tune"]


def test_both_scores_are_tuned_with_the_papers_models_on_every_feature(metrics):
    assert all(f["value"] > 0.8 for f in metrics["figures"] if f["metric"] == "Spearman")
    scores = metrics["details"]["scores"]
    features = {"C3D", "HMP", "LBP", "InceptionV3", "ColorHistogram", "caption words"}
    expected = {
        (feature, model) for feature in features for model in ("lasso-logistic", "svr", "elastic-net")
    }
    assert {(row["feature"], row["model"]) for row in scores[SHORT]["models"]} == expected
    by_weight = {
        name: sorted(details["models"], key=lambda row: -row["weight"]) for name, details in scores.items()
    }
    assert {row["feature"] for row in by_weight[SHORT][:2]} == {"C3D", "caption words"}
    assert by_weight[LONG][0]["feature"] == "HMP"
    assert metrics["details"]["failed_trials"] == {}


def test_the_papers_ensembles_report_the_missing_member(metrics):
    assert sum("is not reported, as it lacks ResNet (" in note for note in metrics["notes"]) == 4


def test_caption_terms_and_extreme_videos_are_explained(metrics):
    details = metrics["details"]["scores"][SHORT]
    assert {row["term"] for row in details["positive_terms"][:3]} == set(PEOPLE)
    assert {row["term"] for row in details["negative_terms"][:3]} == set(SCENERY)
    assert min(row["score"] for row in details["highest"]) > max(row["score"] for row in details["lowest"])


def test_each_grid_point_and_held_out_video_is_saved_once(directory):
    (model_directory,) = (directory / "ws/models/tune").iterdir()
    grid, held_out = (
        pd.read_parquet(model_directory / "grid.parquet"),
        pd.read_parquet(model_directory / "held-out.parquet"),
    )
    assert not grid.duplicated(["target", "feature", "model", "settings", "alpha"]).any()
    assert grid.groupby(["target", "feature", "model", "settings"]).size().min() >= 7
    assert len(held_out) == len(held_out.drop_duplicates(["video", "target"])) == 160


def test_run_files_rank_the_test_videos(directory):
    test = directory / "test"
    options = "--table", test / "captions.txt", "--format", "mediaeval", "-o", directory / "run.csv"
    run_cli("predict", test / "ids.txt", "-w", directory / "ws", *options)
    truth = pd.read_csv(test / "truth.csv")
    for score in (SHORT, LONG):
        run = pd.read_csv(directory / f"run-{score}.csv", names=["video", "score", "confidence"])
        assert list(run["video"]) == list(truth["video"])
        assert set(run["confidence"]) == {1}
        assert spearmanr(run["score"], truth[score])[0] > 0.8


def test_a_video_with_no_caption_gets_other_weights_a_wider_interval_and_a_note(directory, capsys):
    test = directory / "test"
    (directory / "some.txt").write_text("".join((test / "captions.txt").read_text().splitlines(True)[:20]))
    complete = reelray.predict(
        test / "ids.txt", workspace=directory / "ws", table=test / "captions.txt"
    ).table
    partial = reelray.predict(
        test / "ids.txt", workspace=directory / "ws", table=directory / "some.txt"
    ).table
    assert f"{SHORT}: 10 of the videos lack a caption" in capsys.readouterr().err
    assert list(partial[f"{SHORT}_lacks"]) == [""] * 20 + ["caption words"] * 10
    np.testing.assert_allclose(partial[SHORT][:20], complete[SHORT][:20])
    action = [np.loadtxt(test / f"features/C3D/video{number}.txt")[0] for number in range(120, 130)]
    assert spearmanr(partial[SHORT][20:], action)[0] > 0.7
    widths = partial[f"{SHORT}_high"] - partial[f"{SHORT}_low"]
    assert widths[20:].median() > 1.5 * widths[:20].median()


def test_a_video_with_no_input_gets_no_score(directory, capsys):
    (directory / "unknown.txt").write_text("video100.webm\nvideo999.webm\n")
    table = reelray.predict(directory / "unknown.txt", workspace=directory / "ws").table
    assert list(table[LONG].isna()) == list(table[f"{LONG}_rank"].isna()) == [False, True]
    assert "they have no score" in capsys.readouterr().err


def test_evaluate_and_the_report_work_without_videos(directory):
    test = directory / "test"
    results = reelray.evaluate(
        test / "truth.csv", workspace=directory / "ws", table=test / "captions.txt"
    ).figures
    assert [result.rows for result in results] == [30] * 4
    assert all(f.value > 0.8 if f.metric == "Spearman" else f.value < f.baseline / 2 for f in results)
    reelray.report(workspace=directory / "ws")
    assert "The most positive caption terms" in (directory / "ws/report.html").read_text()


def test_predicting_from_complete_features_loads_no_heavy_library(directory):
    code = "import sys, reelray.commands.predict; "
    code += "print(*{'ray', 'scipy', 'sklearn', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
