"""The verdicts, mistakes and intervals that results and reports show."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from rich.console import Console

import reelray
from reelray.metrics import Baseline, measure_statistic
from reelray.verdicts import describe_metrics


def render_text(result):
    console = Console(width=300, record=True)
    console.print(result)
    return console.export_text()


@pytest.mark.parametrize(
    ("difference", "phrase"),
    [(0.05, "which beats"), (0.0, "which is within chance of"), (-0.05, "which falls behind")],
)
def test_a_paired_bootstrap_detects_a_small_difference(difference, phrase):
    random = np.random.default_rng(0)
    baseline_scores = random.random(400)
    scores = (
        baseline_scores
        + difference
        + random.normal(0, 0.01, 400) * (-1) ** np.arange(400) * (difference != 0)
    )
    baseline = Baseline(lambda rows: baseline_scores[rows].mean(), "mean frame")
    metric = measure_statistic(
        "kind", "weighted F1", lambda rows: scores[rows].mean(), np.arange(400) // 2, baseline
    )
    assert metric.lead_high - metric.lead_low < (metric.high - metric.low) / 10
    assert phrase in dict(describe_metrics([metric]))["kind"]


def test_subdirectories_are_classes_and_a_wrong_label_is_the_first_mistake(tmp_path):
    random = np.random.default_rng(0)
    for index in range(40):
        is_red = index % 2 == 0
        directory = tmp_path / "photos" / ("red, warm" if is_red != (index == 7) else "blue")
        directory.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 60, (24, 24, 3)) + np.array([180, 0, 0] if is_red else [0, 0, 180])
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.png")
    result = reelray.run(tmp_path / "photos", workspace=tmp_path / "ws", backbone="colour", label="folder")
    assert [metric.value for metric in result.figures if metric.metric == "accuracy"] == [39 / 40]

    held_out = pd.read_parquet(tmp_path / "ws/held-out/train/folder.parquet")
    assert list(held_out) == ["video", "truth", "predicted", "confidence", "p_blue", "p_red, warm"]
    assert held_out.query("truth != predicted")["video"].tolist() == ["red, warm/7.png"]
    page = (tmp_path / "ws/report.html").read_text()
    assert page.index("It is right for 98% of held-out videos") < page.index("Results")
    mistakes = page.partition("The most confident mistakes")[2].partition("</section>")[0]
    assert "Labelled red, warm, predicted blue" in mistakes and mistakes.count("data:image/jpeg") == 1


@pytest.fixture(scope="module")
def tuned_scores(tmp_path_factory):
    """Skewed view counts, fractions with a misplaced decimal point, and a score that depends on order."""
    directory = tmp_path_factory.mktemp("scored")
    random = np.random.default_rng(0)
    frames = random.normal(size=(1500, 1, 8)) + random.normal(size=(1500, 3, 8)) / 2
    signal = frames.mean(axis=1)[:, 0] + random.normal(0, 0.5, 1500)
    ids = [f"v{row}" for row in range(1500)]
    np.savez(
        directory / "set.npz",
        video=np.repeat(ids, 3),
        seconds=np.tile([0, 1, 2], 1500),
        vector=frames.reshape(-1, 8),
    )
    reelray.import_features(directory / "set.npz", workspace=directory / "ws")
    columns = {"views": np.exp(8 + 2 * signal).round(), "share": (0.7 + signal / 15).round(3)}
    catalog = pd.DataFrame({"video": ids, **columns, "rise": frames[:, 2, 1] - frames[:, 0, 1]})
    train = catalog[:700].copy()
    train.loc[10, "share"] = 81
    train.to_csv(directory / "train.csv", index=False)
    catalog[700:].to_csv(directory / "new.csv", index=False)
    result = reelray.tune(
        directory / "train.csv", workspace=directory / "ws", score=["views", "share", "rise"], model="ridge"
    )
    return (
        directory,
        catalog[700:],
        result,
        reelray.predict(directory / "new.csv", workspace=directory / "ws"),
    )


@pytest.mark.parametrize("name", ["views", "share"])
def test_intervals_stay_in_range_and_cover_90_percent_of_each_half(tuned_scores, name):
    _, new_catalog, _, predicted = tuned_scores
    truth, table = new_catalog[name].to_numpy(), predicted.table
    is_covered = (table[f"{name}_low"] <= truth) & (truth <= table[f"{name}_high"])
    for half in (table[name] < table[name].median(), table[name] >= table[name].median()):
        assert is_covered[half].mean() == pytest.approx(0.9, abs=0.04)
    assert table[f"{name}_low"].min() >= 0 and table["share_high"].max() <= 1
    assert table[name].median() == pytest.approx(np.median(truth), rel=0.2)


def test_an_outlier_is_reported_and_excluded(tuned_scores):
    _, new_catalog, result, predicted = tuned_scores
    assert any("81 for v10 (row 12)" in note for note in result.notes)
    assert np.abs(predicted.table["share"] - new_catalog["share"].to_numpy()).mean() < 0.03


def test_a_score_reads_order_only_if_it_helps(tuned_scores):
    directory, new_catalog, result, predicted = tuned_scores
    mixtures = {note.partition(":")[0]: note for note in result.notes if "judged by" in note}
    assert "set order" in mixtures["rise"] and "1.00 set (ridge)" in mixtures["share"]
    assert np.corrcoef(predicted.table["rise"], new_catalog["rise"])[0, 1] > 0.9
    assert len(pd.read_parquet(directory / "ws/held-out/tune/rise.parquet")) == 700


def test_a_skewed_rating_has_even_bands_and_a_calibrated_interval(tuned_scores):
    directory, new_catalog, *_ = tuned_scores
    reelray.import_features(directory / "set.npz", workspace=directory / "rated")
    reelray.train(directory / "train.csv", workspace=directory / "rated", rating="views", epochs=0)
    table, truth = (
        reelray.predict(directory / "new.csv", workspace=directory / "rated").table,
        new_catalog["views"].to_numpy(),
    )
    assert table["views"].median() == pytest.approx(np.median(truth), rel=0.2)
    assert ((table["views_low"] <= truth) & (truth <= table["views_high"])).mean() == pytest.approx(
        0.9, abs=0.04
    )
    assert table["views_class"].nunique() >= 6


def test_the_terminal_shows_intervals_and_uncertain_comparisons(tuned_scores):
    directory, _, _, predicted = tuned_scores
    order = predicted.table.sort_values("share", ascending=False)["video"].tolist()
    pd.DataFrame({"video": [order[0], order[400], order[401]]}).to_csv(directory / "three.csv", index=False)
    result = reelray.predict(directory / "three.csv", workspace=directory / "ws")
    text, first = render_text(result), result.table.iloc[0]
    assert f"{first['share']:.3f} ({first['share_low']:.3f} to {first['share_high']:.3f})" in text
    assert f"{order[0]} probably has a higher share than {order[400]}" in text
    assert f"{order[400]} and {order[401]} are too close to call on share" in text


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_many_classes_cause_no_pandas_warning(tmp_path):
    kinds, ids = np.arange(720) % 120, [f"v{row}" for row in range(720)]
    np.savez(tmp_path / "set.npz", video=ids, vector=np.eye(120)[kinds])
    reelray.import_features(tmp_path / "set.npz", workspace=tmp_path / "ws")
    pd.DataFrame({"video": ids, "kind": kinds}).to_csv(tmp_path / "all.csv", index=False)
    reelray.train(tmp_path / "all.csv", workspace=tmp_path / "ws", label="kind")
    reelray.evaluate(tmp_path / "all.csv", workspace=tmp_path / "ws")
    assert list(reelray.predict(tmp_path / "all.csv", workspace=tmp_path / "ws").table["kind"]) == list(
        map(str, kinds)
    )
