"""Fitting and predicting in chunks equals doing so on one array."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet, Ridge

import reelray
from cluster.session import open_ray_session
from footage.features import imported, store
from linear import KernelRidge
from linear.models import Candidate
from linear.moments import Basis, compute_moments, fit_from_moments
from reelray.models import execution, scores


@pytest.mark.parametrize("model", ["ridge", "elastic-net", "kernel-ridge"])
def test_a_fit_from_chunk_moments_equals_the_fit_on_all_rows(model):
    random = np.random.default_rng(0)
    X = (random.normal(size=(3000, 12)) + 5).astype(np.float32)
    y, weights = np.sin(X[:, 0]) + X[:, 1] / 2 + random.normal(size=3000), random.integers(0, 3, 3000) * 1.0
    if model == "kernel-ridge":
        oracle = KernelRidge(0.001, max_centres=200).fit(X, y, weights)
        expected, basis, alpha = oracle.predict(X), Basis.from_path(oracle.path_, X[:50]), 0.001
    else:
        scale = np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0)).mean())
        spread, alpha = np.sqrt(np.cov(y, aweights=weights, ddof=0)), 0.05
        oracle = Ridge(alpha * weights.sum()) if model == "ridge" else ElasticNet(alpha, tol=1e-8)
        expected = oracle.fit(X / scale, y / spread, weights).predict(X / scale) * spread
        basis = Basis(X[:50].mean(axis=0))
    total = sum(
        compute_moments(basis, X[rows], y[rows, None], weights[rows]) for rows in np.split(np.arange(3000), 3)
    )
    path = fit_from_moments(Candidate("x", model, 0.5), alpha, basis, total)
    assert expected.std() > 0.3
    np.testing.assert_allclose(path.predict(X)[:, 0], expected, atol=0.02)


@pytest.fixture
def library(tmp_path):
    """Videos of two frames whose rows are scattered through the file, and a catalog in another order."""
    random = np.random.default_rng(0)
    frames = random.normal(size=(2400, 10)).astype(np.float32)
    video_indices = random.permutation(2400) // 2
    table = pd.DataFrame(
        {
            "video": [f"v{index}" for index in video_indices],
            "seconds": np.arange(2400),
            "vector": list(frames),
        }
    )
    table.to_parquet(tmp_path / "set.parquet")
    means = pd.DataFrame(frames).groupby(video_indices).mean()
    columns = {"kind": means[[0, 1, 2]].idxmax(axis=1), "score": means[3] + random.normal(size=1200) / 4}
    pd.DataFrame({"video": "v" + means.index.astype(str), **columns}).to_csv(
        tmp_path / "catalog.csv", index=False
    )
    return tmp_path / "set.parquet", tmp_path / "catalog.csv", means


def test_chunks_on_a_cluster_match_one_local_array(library, tmp_path, monkeypatch):
    file, catalog, _ = library

    def train_and_predict(workspace):
        reelray.import_features(file, workspace=workspace)
        metrics = reelray.train(catalog, workspace=workspace, label="kind", epochs=0).figures
        return metrics[0].value, reelray.predict(catalog, workspace=workspace).table

    f1, unchunked = train_and_predict(tmp_path / "whole")
    monkeypatch.setattr(imported, "_PARQUET_ROWS", 100)
    monkeypatch.setattr(store, "CHUNK_VIDEOS", 250)
    monkeypatch.setattr(execution, "MAX_PRELOADED_BYTES", 0)
    cluster_checks = []
    monkeypatch.setattr("cluster.chunks.is_on_cluster", lambda: cluster_checks.append(1) or True)
    with open_ray_session():
        chunked_f1, chunked = train_and_predict(tmp_path / "chunked")
    assert len(cluster_checks) >= 3 and f1 > 0.85 and chunked_f1 == pytest.approx(f1, abs=0.01)
    pd.testing.assert_frame_equal(unchunked.filter(like="_p_"), chunked.filter(like="_p_"), atol=0.01)


def test_a_score_that_is_tuned_on_a_sample_is_fitted_on_every_row(library, tmp_path, monkeypatch):
    file, catalog, means = library
    monkeypatch.setattr(scores, "MAX_TUNED_ROWS", 60)
    monkeypatch.setattr(store, "CHUNK_VIDEOS", 250)
    reelray.import_features(file, workspace=tmp_path / "ws")
    result = reelray.tune(catalog, workspace=tmp_path / "ws", score="score", model="ridge", nested=True)
    assert result.figures[0].rows == 60 and any("from 60 of the videos" in note for note in result.notes)
    predicted = reelray.predict(catalog, workspace=tmp_path / "ws").table["score"]
    assert np.corrcoef(predicted, means[3])[0, 1] > 0.998  # 60 rows alone give about 0.99
