"""No target's name can collide with another column of the prediction table."""

import numpy as np
import pandas as pd
import pytest

import reelray
from reelray.reporting.predictions import build_prediction_table, compare_top_videos, summarize_predictions


def test_labels_named_like_generated_columns_keep_their_names_and_values(tmp_path):
    ids, is_high = [f"v{row}" for row in range(40)], np.arange(40) % 2 == 1
    np.savez(tmp_path / "set.npz", video=ids, vector=is_high[:, None] + np.linspace(0, 0.1, 40)[:, None])
    reelray.import_features(tmp_path / "set.npz", workspace=tmp_path / "ws")
    labels = {name: np.where(is_high, "yes", "no") for name in ("failure", "y_low", "failure_p_yes")}
    catalog = pd.DataFrame({"video": ids, "y": 2 + 6 * is_high, **labels})
    catalog.to_csv(tmp_path / "catalog.csv", index=False)
    reelray.train(tmp_path / "catalog.csv", workspace=tmp_path / "ws", label=list(labels), rating="y")

    (tmp_path / "new.txt").write_text("v0\nv1\nunknown\n")
    options = {"workspace": tmp_path / "ws", "output": tmp_path / "out.parquet"}
    result = reelray.predict(tmp_path / "new.txt", **options)
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert all(list(table[name][:2]) == ["no", "yes"] for name in labels)
    assert table["failure_2"][2].startswith("no features")
    _, high, unknown = summarize_predictions(result.table, result.targets)
    assert high.estimates["y"].low == table["y_low_2"][1] == pytest.approx(8, abs=0.5)
    assert high.classes["failure"].probabilities["yes"] == table["failure_p_yes_2"][1] > 0.9
    assert (high.failure, unknown.failure) == ("", table["failure_2"][2])


def test_a_rating_and_a_score_of_one_column_each_keep_their_own_interval():
    rating = pd.DataFrame({"estimate": [5.0, 6], "low": [4.0, 5], "high": [6.0, 7]}, ["a", "b"])
    score = (rating + 10).assign(beats_next=[np.nan, 0.9])
    predictions = [("y", rating), ("video", rating + 20), ("y", score), ("y_score", rating + 30)]
    table, targets = build_prediction_table(["a", "b"], predictions, {})
    assert targets == ["y", "video_2", "y_score_2", "y_score"]
    estimates = summarize_predictions(table, targets)[0].estimates
    assert [estimates[target].low for target in targets] == [4, 24, 14, 34]
    assert compare_top_videos(table, targets) == ["b probably has a higher y_score_2 than a (90% likely)."]
