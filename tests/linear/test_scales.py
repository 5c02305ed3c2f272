import numpy as np
import pytest
from scipy import stats

from linear.scales import ScoreScale, find_outliers
from linear.targets import RatingBands

DISTRIBUTIONS = {
    "shares": lambda random, count: random.beta(8, 3, count).round(2),
    "near one": lambda random, count: random.beta(12, 1.5, count),
    "near zero": lambda random, count: random.beta(1, 20, count),
    "stars": lambda random, count: random.choice(5, count, p=[0.1, 0.1, 0.1, 0.3, 0.4]) + 1.0,
    "views": lambda random, count: np.exp(random.normal(8, 2.5, count)).round(),
    "mostly zero": lambda random, count: (
        np.exp(random.normal(3, 2, count)) * (random.random(count) < 0.3)
    ).round(),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [60, 3000])
@pytest.mark.parametrize("kind", DISTRIBUTIONS)
def test_a_scale_keeps_order_and_range_and_finds_no_outlier_in_clean_scores(kind, count, seed):
    scores = DISTRIBUTIONS[kind](np.random.default_rng(seed), count)
    scale = ScoreScale.fit(scores)
    assert not find_outliers(scores).any()
    assert stats.spearmanr(scale.transform(scores), scores)[0] == pytest.approx(1)
    np.testing.assert_allclose(scale.inverse_transform(scale.transform(scores)), scores, atol=1e-6)
    assert scale.inverse_transform(np.array([-1e12, 1e12])).tolist() == [scores.min(), scores.max()]


def test_transformed_view_counts_approximate_their_logarithm():
    views = DISTRIBUTIONS["views"](np.random.default_rng(0), 2000)
    assert np.corrcoef(ScoreScale.fit(views).transform(views), np.log1p(views))[0, 1] > 0.995


@pytest.mark.parametrize("count", [30, 3000])
@pytest.mark.parametrize("kind", ["shares", "near one", "near zero", "stars"])
def test_a_misplaced_decimal_point_is_an_outlier(kind, count):
    scores = DISTRIBUTIONS[kind](np.random.default_rng(0), count)
    scores[[3, 5]] = 100 * scores.mean(), np.nan
    assert np.flatnonzero(find_outliers(scores)).tolist() == [3]


def test_skewed_ratings_fill_their_bands_evenly():
    views = DISTRIBUTIONS["views"](np.random.default_rng(0), 1000)
    _, sizes = np.unique(RatingBands.fit(views).get_classes(views), return_counts=True)
    assert len(sizes) == 10 and 95 <= sizes.min() <= sizes.max() <= 105

    sparse = DISTRIBUTIONS["mostly zero"](np.random.default_rng(0), 1000)
    bands = np.array(RatingBands.fit(sparse).get_classes(sparse), int)[:, 0]
    assert set(bands[sparse == 0]) == {1} and len(set(bands)) >= 3
