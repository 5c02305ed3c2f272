"""Fitting is a plain function of features, targets and groups."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from linear.interface import Features
from linear.targets import TargetColumn
from reelray.models.fit import fit_targets
from reelray.models.metrics import compute_metrics
from reelray.settings.tune import TuneSettings

RIDGE = TuneSettings.from_options({"model": "ridge"})


def test_a_label_a_rating_and_a_score_are_fitted_with_no_workspace_and_no_ray(monkeypatch):
    monkeypatch.setattr("ray.init", None)
    random = np.random.default_rng(0)
    X, new_X = random.normal(size=(2, 200, 4)) + 3
    original = X.copy()
    targets = [
        TargetColumn.from_labels("side", np.where(X[:, 0] > 3, "right", "left").tolist()),
        TargetColumn("stars", "rating", X[:, 1] + 2),
        TargetColumn("appeal", "score", 10 * X[:, 2] + random.normal(size=200)),
    ]
    groups = np.arange(200) // 2
    side, stars, appeal = fit_targets(X, targets, groups, settings=RIDGE)

    np.testing.assert_array_equal(X, original)
    features = Features.from_arrays({"appearance": new_X})
    expected_sides = np.where(new_X[:, 0] > 3, "right", "left")
    assert np.mean(side.estimator.predict(features)["predicted"] == expected_sides) > 0.9
    assert np.abs(stars.estimator.predict(features)["estimate"] - new_X[:, 1] - 2).mean() < 0.2
    assert np.abs(appeal.estimator.predict(features)["estimate"] - 10 * new_X[:, 2]).mean() < 1
    correlation = compute_metrics("appeal", appeal.held_out, groups)[0]
    assert correlation.value == pytest.approx(spearmanr(targets[2].values, appeal.held_out["predicted"])[0])


def test_no_fold_separates_a_group():
    """Each group has its own features and a random label, which only a leak could reveal."""
    random = np.random.default_rng(0)
    groups = np.arange(240) // 3
    X, labels = random.normal(size=(80, 30))[groups], random.choice(["a", "b"], 80)[groups].tolist()

    def measure_accuracy(groups):
        (fitted,) = fit_targets(X, [TargetColumn.from_labels("coin", labels)], groups)
        return (fitted.held_out["predicted"] == labels).mean()

    assert measure_accuracy(groups) < 0.65 < 0.9 < measure_accuracy(range(240))


def test_every_row_of_a_rare_label_is_held_out_beside_a_common_one(monkeypatch):
    monkeypatch.setattr("footage.catalog.splits.MIN_HOLDOUT_ROWS", 100)
    X = np.random.default_rng(0).normal(size=(150, 2))
    labels = np.where(X[:, 0] > 0, "a", "b").tolist()
    common, rare = (TargetColumn.from_labels(str(n), labels[:n] + [()] * (150 - n)) for n in (150, 40))
    assert len(fit_targets(X, [common], range(150))[0].held_out) < 50
    assert list(fit_targets(X, [common, rare], range(150))[1].held_out.index) == list(range(40))
