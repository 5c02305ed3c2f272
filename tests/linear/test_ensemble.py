from itertools import product

import numpy as np
import pytest
from scipy.stats import norm, spearmanr

from linear.ensemble import Ensemble
from linear.uncertainty import compute_interval_offsets, compute_win_probability
from linear.weights import MAX_MEMBERS, PENALTY_ROWS, WEIGHT_RANGES, search_range, select_weights


def make_members(count, row_count=200, seed=0):
    """Return `count` noisy predictions of one score, each in its own units, and the score."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=row_count)
    predictions = y + rng.uniform(0.5, 2, (count, 1)) * rng.normal(size=(count, row_count))
    return predictions * 10 ** rng.uniform(-2, 2, (count, 1)), 50 + 20 * y


def tune_ensemble(deviations, y):
    return Ensemble(
        deviations,
        y,
        select_weights([search_range(deviations, y, weight_range) for weight_range in WEIGHT_RANGES], len(y)),
    )


def test_weight_ranges_partition_the_grid_and_match_brute_force():
    deviations, y = make_members(3)
    scaled = deviations / np.sqrt((deviations**2).mean(axis=1, keepdims=True))
    grid = [point for point in product(range(21), repeat=3) if sum(point) == 20]
    ranges = [search_range(deviations, y, weight_range) for weight_range in WEIGHT_RANGES]
    assert sorted(tuple(np.rint(20 * w)) for weight_range in ranges for w in weight_range.weights) == grid
    scores = np.array([spearmanr(np.array(point) @ scaled, y)[0] for point in grid])
    weights, penalty = np.array(grid) / 20, PENALTY_ROWS * (1 - scores.max() ** 2) / len(y)
    best = weights[(scores - penalty * (weights**2).sum(axis=1)).argmax()]
    assert select_weights(ranges, len(y)) == pytest.approx(best)


def test_an_exact_member_gets_all_the_weight_on_few_rows():
    deviations, y = make_members(3, row_count=40)
    deviations[1] = y - y.mean()
    assert tune_ensemble(deviations, y).weights.tolist() == [0, 1, 0]


def test_the_weight_penalty_reduces_overfitting_on_few_rows():
    rng, penalized, unpenalized = np.random.default_rng(0), [], []
    for _ in range(20):
        y = rng.normal(size=2040)
        predictions = y + 2 * rng.normal(size=(3, len(y)))
        ranges = [search_range(predictions[:, :40], y[:40], weight_range) for weight_range in WEIGHT_RANGES]
        for correlations, row_count in ((penalized, 40), (unpenalized, np.inf)):
            correlations.append(spearmanr(select_weights(ranges, row_count) @ predictions[:, 40:], y[40:])[0])
    assert np.mean(penalized) > np.mean(unpenalized) + 0.01


@pytest.mark.parametrize("seed", range(3))
def test_many_members_are_capped_and_searched_from_coarse_to_fine(seed):
    deviations, y = make_members(10, seed=seed)
    ranges = [search_range(deviations, y, weight_range) for weight_range in WEIGHT_RANGES]
    points = [tuple(weights) for weight_range in ranges for weights in weight_range.weights]
    assert len(set(points)) == len(points) < 2000
    ensemble = tune_ensemble(deviations, y)
    assert ensemble.weights.sum() == pytest.approx(1)
    assert 1 < np.count_nonzero(ensemble.weights) <= MAX_MEMBERS
    assert spearmanr(ensemble.predict(deviations), y)[0] > max(spearmanr(row, y)[0] for row in deviations)


def test_predictions_are_on_the_scores_scale():
    deviations, y = make_members(3)
    slope, intercept = np.polyfit(tune_ensemble(deviations, y).predict(deviations), y, 1)
    assert (slope, intercept) == pytest.approx((1, 0), abs=0.05)


def test_a_row_that_lacks_a_member_gets_the_ensemble_tuned_without_it():
    deviations, y = make_members(3)
    ensemble, new_deviations = tune_ensemble(deviations, y), make_members(3)[0][:, :3]
    assert ensemble.weights[0] > 0
    complete = ensemble.predict(new_deviations)
    new_deviations[0, 1] = new_deviations[:, 2] = np.nan
    expected = tune_ensemble(deviations[1:], y).predict(new_deviations[1:, 1:2])
    np.testing.assert_allclose(ensemble.predict(new_deviations), [complete[0], expected[0], np.nan])


def test_an_all_zero_member_gets_no_weight():
    deviations, y = make_members(2)
    deviations[1] = 0
    assert list(tune_ensemble(deviations, y).weights) == [1, 0]
    assert spearmanr(tune_ensemble(deviations, y).predict(deviations), deviations[0])[0] > 0.999


@pytest.mark.parametrize("count", [20, 400])
def test_intervals_have_90_percent_coverage(count):
    rng = np.random.default_rng(0)
    ends = np.array([compute_interval_offsets(rng.normal(size=count)) for _ in range(300)])
    assert np.diff(norm.cdf(ends)).mean() == pytest.approx(0.9, abs=0.015)


def test_win_probability_matches_the_normal_cdf():
    margins, errors = np.array([0, 0.5, 2, np.nan]), np.random.default_rng(0).normal(size=20_000)
    np.testing.assert_allclose(
        compute_win_probability(margins, errors), norm.cdf(margins / 2**0.5), atol=0.01
    )
