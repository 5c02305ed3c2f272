"""The train stage on imported features: stories whose class is only the order of their two scenes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import f1_score, precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

import reelray
from footage.io.arrays import unpack_arrays
from linear.targets import RatingBands
from reelray import InputError
from semnet.plot_encoder import build_vocabulary
from tests.support.libraries import write_catalog_csv
from tests.support.processes import kill_processes, list_descendants, start_process
from tests.support.stories import ORDER_LABELS, PLOTS, VIDEO_COUNT, import_stories

COLUMNS = {"text": "plot", "label": "order", "rating": "stars", "split": "part"}
SMALL = {"epochs": 12, "patience": 3, "batch_size": 32, "memory_slots": 32}


def get_model_directory(workspace):
    (directory,) = (workspace / "models/train").iterdir()
    return directory


def get_metric(result, target, metric):
    (match,) = [m for m in result.figures if (m.target, m.metric) == (target, metric)]
    return match


@pytest.fixture(scope="module")
def comparison_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("compared")
    catalog = import_stories(directory, directory / "ws")
    catalog.loc[:9, "plot"], catalog.loc[10:19, "order"] = "", ""
    vectors = np.random.default_rng(0).normal(size=(len(words := build_vocabulary(PLOTS)), 20))
    (directory / "glove.txt").write_text(
        "".join(f"{w} {' '.join(map(str, v))}\n" for w, v in zip(words, vectors, strict=True))
    )
    options = COLUMNS | SMALL | {"compare": True, "workers": 2, "word_vectors": directory / "glove.txt"}
    file = write_catalog_csv(catalog, directory / "films.csv")
    return directory, catalog, options, reelray.train(file, workspace=directory / "ws", **options)


@pytest.fixture
def no_ray(monkeypatch):
    monkeypatch.setattr("reelray.embedding.training.open_ray_session", None)


def test_the_comparison_shows_which_variants_encode_order(comparison_run):
    directory, *_, result = comparison_run
    table = json.loads((directory / "ws/metrics.json").read_text())["train"]["details"]["comparison"]
    f1 = {model: metrics[0]["value"] for model, metrics in table.items()}
    assert list(f1) == ["untrained mean", "mean and change", "ssm", "slm", "paper", "semnet", "blend"]
    assert max(f1["untrained mean"], f1["ssm"]) < 0.6 and min(f1["paper"], f1["semnet"], f1["blend"]) >= 0.9
    assert any(f"paper            {f1['paper']:.3f} (" in note for note in result.notes)


def test_metrics_match_the_saved_held_out_predictions(comparison_run):
    directory, catalog, _, result = comparison_run
    held_out = pd.read_parquet(get_model_directory(directory / "ws") / "held-out.parquet")
    test = catalog.query("part == 'test'")
    order, stars = (held_out[held_out["target"] == name] for name in ("order", "stars"))
    assert list(order["video"]) == list(test["video"][test["order"] != ""])
    assert list(stars["truth"].astype(int)) == list(np.floor(test["stars"] + 0.5))

    f1 = get_metric(result, "stars", "weighted F1")
    assert f1.value == pytest.approx(f1_score(stars["truth"], stars["predicted"], average="weighted"))
    assert f1.baseline == pytest.approx(f1_score(stars["truth"], stars["mean frame"], average="weighted"))
    assert get_metric(result, "stars", "accuracy").value == (stars["truth"] == stars["predicted"]).mean()
    assert f1.low < f1.value < f1.high
    assert get_metric(result, "stars", "MAE").value == pytest.approx(
        np.abs(stars["estimate"] - stars["rating"]).mean()
    )
    assert get_metric(result, "stars", "Spearman").value == pytest.approx(
        spearmanr(stars["estimate"], test["stars"])[0]
    )
    recall = get_metric(result, "plot", "video-to-text R@1")
    assert (recall.baseline_name, round(recall.baseline, 1), recall.rows) == ("chance", 0.5, 195)
    assert "plot: each search was of a gallery of 195 held-out videos and their texts." in result.notes


def test_a_moved_workspace_predicts_and_evaluates_as_it_scored(comparison_run, tmp_path):
    directory, catalog, _, result = comparison_run
    moved = shutil.copytree(
        directory / "ws", tmp_path / "moved", ignore=shutil.ignore_patterns("cache", "runs")
    )
    test = write_catalog_csv(catalog.query("part == 'test'"), tmp_path / "test.csv")
    evaluated = reelray.evaluate(test, workspace=moved).figures
    assert [m.value for m in evaluated] == pytest.approx([m.value for m in result.figures])

    table = reelray.predict(
        write_catalog_csv(pd.DataFrame({"video": ["v21", "unknown", "v23"]}), test), workspace=moved
    ).table
    assert list(table.columns[:3]) == ["video", "order", "stars"]
    assert table.iloc[1, 1:-1].isna().all() and table["failure"][1].startswith("no features")
    probabilities = table.drop(1)[[f"order_p_{name}" for name in ORDER_LABELS]].to_numpy()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
    assert (
        list(table["order"].drop(1))
        == list(ORDER_LABELS[probabilities.argmax(axis=1)])
        == list(catalog["order"][[21, 23]])
    )


def test_the_report_escapes_class_names(comparison_run):
    reelray.report(workspace=comparison_run[0] / "ws")
    page = (comparison_run[0] / "ws/report.html").read_text()
    assert "&lt;b&gt;forest&lt;/b&gt; first" in page and "<b>forest" not in page
    for part in (
        "Confusion matrix of order",
        "The variants compared",
        "Descriptors",
        "Validation loss by epoch",
    ):
        assert part in page


def test_each_variant_writes_a_tensorboard_curve(comparison_run):
    (curve,) = json.loads((get_model_directory(comparison_run[0] / "ws") / "exhibits.json").read_text())[
        "curves"
    ]
    (directory,) = (comparison_run[0] / "ws/runs").glob("train/*/curves")
    assert {child.name for child in directory.iterdir()} == {
        "semnet-saved",
        "semnet-targets-saved",
        "ssm-round-1",
        "slm-round-1",
        "paper-round-1",
    }
    events = b"".join(
        file.read_bytes() for file in (directory / "semnet-saved").glob("events.out.tfevents.*")
    )
    assert events.count(b"validation_loss") == len(curve)
    assert all(np.float32(epoch[1]).tobytes() in events for epoch in curve)


def test_new_test_labels_need_no_ray_and_change_no_model(comparison_run, tmp_path, no_ray):
    directory, catalog, options, _ = comparison_run
    workspace, edited = shutil.copytree(directory / "ws", tmp_path / "ws"), catalog.copy()
    edited.loc[edited["part"] == "test", ["order", "stars"]] = "never seen", 10
    result = reelray.train(
        write_catalog_csv(edited, tmp_path / "edited.csv"),
        workspace=workspace,
        **options | {"compare": False, "workers": None, "word_vectors": None},
    )
    assert get_metric(result, "order", "weighted F1").value == 0
    before, after = (
        (get_model_directory(root) / "model.safetensors").read_bytes()
        for root in (directory / "ws", workspace)
    )
    np.testing.assert_equal(unpack_arrays(before), unpack_arrays(after))


def test_labels_alone_are_cross_validated(tmp_path, no_ray):
    catalog = import_stories(tmp_path, tmp_path / "ws")
    catalog.loc[0, "look"] = "Unique"
    result = reelray.train(
        write_catalog_csv(catalog, tmp_path / "films.csv"), workspace=tmp_path / "ws", label="look", epochs=0
    )
    held_out = pd.read_parquet(get_model_directory(tmp_path / "ws") / "held-out.parquet")
    assert sorted(held_out["video"]) == sorted(catalog["video"])

    binarizer = MultiLabelBinarizer().fit(held_out["truth"].str.split("|"))
    truth, predicted = (binarizer.transform(held_out[side].str.split("|")) for side in ("truth", "predicted"))
    assert 0.85 < result.figures[0].value == pytest.approx(f1_score(truth, predicted, average="weighted"))
    details = json.loads((tmp_path / "ws/metrics.json").read_text())["train"]["details"]["targets"]["look"]
    actual = [
        [row[name] or 0 for row in details["classes"]] for name in ("precision", "recall", "f1", "videos")
    ]
    np.testing.assert_allclose(actual, precision_recall_fscore_support(truth, predicted, zero_division=0))
    assert result.notes == ["look: a class with one video cannot be both learned and tested: Unique."]


def test_labels_alone_train_semnet_and_a_reversed_video_changes_its_answer(tmp_path, no_ray):
    catalog, workspace = import_stories(tmp_path, tmp_path / "ws"), tmp_path / "ws"
    options = {"label": "order", "split": "part", "compare": True} | SMALL | {"epochs": 20}
    result = reelray.train(write_catalog_csv(catalog, tmp_path / "films.csv"), workspace=workspace, **options)
    table = json.loads((workspace / "metrics.json").read_text())["train"]["details"]["comparison"]
    f1 = {model: metrics[0]["value"] for model, metrics in table.items()}
    assert max(f1["untrained mean"], f1["ssm"]) < 0.65 and min(f1["semnet"], f1["blend"]) > 0.85
    assert result.figures[0].lead_low > 0.2

    forwards = reelray.predict(tmp_path / "films.csv", workspace=workspace).table["order"]
    with np.load(tmp_path / "scenes.npz") as stored:
        np.savez(tmp_path / "scenes.npz", **{**stored, "seconds": 100 - stored["seconds"]})
    reelray.import_features(tmp_path / "scenes.npz", workspace=workspace)
    assert (
        reelray.predict(tmp_path / "films.csv", workspace=workspace).table["order"] != forwards
    ).mean() > 0.9


def test_a_killed_job_resumes_from_its_checkpoint_with_another_worker_count(tmp_path, pause):
    workspace = tmp_path / "ws"
    catalog = import_stories(tmp_path, workspace)
    catalog["plot"] = [f"word{row % 7} word{row % 11}" for row in range(VIDEO_COUNT)]
    options = {
        "text": "plot",
        "split": "part",
        "variant": "paper",
        "epochs": 12,
        "patience": 25,
        "checkpoint_seconds": 0,
        "workers": 2,
    }
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    pause.block_training(after_checkpoints=3)
    with start_process(
        "train", write_catalog_csv(catalog, tmp_path / "films.csv"), "-w", workspace, *flags
    ) as job:
        pause.wait_for_process()
        kill_processes([job, *list_descendants(job)])
    pause.release()
    (checkpoint,) = workspace.glob("cache/train/*/checkpoint-2.safetensors")
    history = unpack_arrays(checkpoint.read_bytes())[1]["history"]

    reelray.train(tmp_path / "films.csv", workspace=workspace, **options | {"workers": 1})
    (curve,) = json.loads((get_model_directory(workspace) / "exhibits.json").read_text())["curves"]
    assert curve[: len(history)] == history and 1 < len(history) < len(curve) == 13
    with pytest.raises(InputError, match="knows none of those words"):
        reelray.search("zebra", workspace=workspace)
    np.testing.assert_allclose(
        np.linalg.norm(reelray.embed_texts(["word3", "zebra"], workspace=workspace), axis=1), 1, rtol=1e-5
    )
    assert reelray.search("word3", workspace=workspace, top=1000).searched == VIDEO_COUNT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--text, --label or --rating"),
        ({"label": "video"}, "400 classes for 400 videos"),
        ({"label": "same"}, "Every label"),
        ({"rating": "same"}, "Every rating"),
        ({"text": "same"}, "Every text"),
        ({"text": "marks", "variant": "ssm"}, "have no words"),
        ({"text": "rare"}, "Only 3 videos"),
        ({"text": "plot", "group": "order", "variant": "ssm"}, "finer --group"),
        ({"text": "plot", "variant": "slm", "word_vectors": "absent.txt"}, "no file at absent.txt"),
        ({"text": "plot", "word_vectors": "absent.txt"}, "Add --variant"),
        ({"label": "order", "variant": "slm", "word_vectors": "absent.txt"}, "Add --text"),
        ({"label": "stars", "rating": "stars"}, "given twice"),
    ],
)
def test_invalid_targets_are_rejected_before_ray_starts(tmp_path, no_ray, options, message):
    catalog = import_stories(tmp_path, tmp_path / "ws").assign(
        same=5, marks=["!", "?"] * (VIDEO_COUNT // 2), rare=["text"] * 3 + [""] * (VIDEO_COUNT - 3)
    )
    with pytest.raises(InputError, match=message):
        reelray.train(
            write_catalog_csv(catalog, tmp_path / "films.csv"), workspace=tmp_path / "ws", **options
        )


@pytest.mark.parametrize(
    ("ratings", "classes"),
    [
        ([0.2, 6.5, 7.49, 7.5, 10], [1, 7, 7, 8, 10]),
        ([1, 2.5, 5], [1, 3, 5]),
        ([0.05, 0.3, 0.99, 1], [1, 4, 10, 10]),
        ([12, 70, 100], [2, 8, 10]),
        ([-50, 0, 150], [1, 3, 10]),
    ],
)
def test_ratings_are_rounded_or_cut_into_ten_bands(ratings, classes):
    ratings = np.array(ratings, dtype=float)
    assert RatingBands.fit(ratings).get_classes(ratings) == [(str(band),) for band in classes]
