"""Catalog values that were edited or mistyped."""

import numpy as np
import pandas as pd

import reelray


def test_labels_that_were_edited_in_the_catalog_file_are_trained_on(tmp_path):
    ids, signs = [f"v{row}" for row in range(40)], np.arange(40) % 2
    np.savez(tmp_path / "set.npz", video=ids, vector=signs[:, None] + np.linspace(0, 0.1, 40)[:, None])
    workspace, catalog = tmp_path / "ws", tmp_path / "catalog.csv"
    reelray.import_features(tmp_path / "set.npz", workspace=workspace)
    pd.DataFrame({"video": ids, "kind": np.where(signs, "a", "b")}).to_csv(catalog, index=False)
    reelray.train(catalog, workspace=workspace, label="kind")

    edited = pd.DataFrame({"video": ids, "kind": np.where(signs, "b", "a")})
    edited.to_csv(catalog, index=False)
    reelray.train(workspace=workspace)
    assert list(reelray.predict(catalog, workspace=workspace).table["kind"]) == list(edited["kind"])


def test_an_outlier_is_left_out_of_training_but_counts_in_an_evaluation(tmp_path):
    ids, ratings = [f"v{row}" for row in range(40)], np.linspace(1, 5, 40)
    np.savez(tmp_path / "set.npz", video=ids, vector=ratings[:, None])
    workspace, catalog = tmp_path / "ws", tmp_path / "catalog.csv"
    reelray.import_features(tmp_path / "set.npz", workspace=workspace)
    pd.DataFrame({"video": ids, "stars": [401, *ratings[1:]]}).to_csv(catalog, index=False)
    trained = reelray.train(catalog, workspace=workspace, rating="stars")
    evaluated = reelray.evaluate(catalog, workspace=workspace)
    errors = [metric for metric in trained.figures + evaluated.figures if metric.metric == "MAE"]
    assert [(error.rows, round(error.value)) for error in errors] == [(39, 0), (40, 10)]
    assert all("401 for v0 (row 2)" in result.notes[0] for result in (trained, evaluated))
