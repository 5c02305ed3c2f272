import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.special import expit
from sklearn import kernel_ridge, linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import linear
from linear.logistic import draw_labels, draw_row_uniforms

ESTIMATORS = [getattr(linear, name)() for name in linear.__all__]
SHAPES = pytest.mark.parametrize("shape", [(120, 15), (50, 90), (25, 300)], ids=["tall", "square", "wide"])


def make_data(row_count, width, seed=0):
    """Return correlated columns far from the origin, an unstandardized target, and uneven weights."""
    rng = np.random.default_rng(seed)
    X = 7 * (rng.normal(size=(row_count, width)) + rng.normal(size=(row_count, 1))) + 40
    y = 300 + X[:, :3] @ [2.0, -1.0, 1.0] + 5 * rng.normal(size=row_count)
    return X, y, rng.uniform(0.2, 3, row_count)


def standardize(X, y, weights):
    X = X - np.average(X, axis=0, weights=weights)
    mean = np.average(y, weights=weights)
    deviation = np.average((y - mean) ** 2, weights=weights) ** 0.5
    return (
        X / np.average(X**2, axis=0, weights=weights).mean() ** 0.5,
        (y - mean) / deviation,
        mean,
        deviation,
    )


def assert_matches(estimator, reference, X, y, weights, atol):
    Z, target, mean, deviation = standardize(X, y, weights)
    expected = reference.fit(Z, target, sample_weight=weights / weights.sum()).predict(Z)
    assert expected.std() > 0.2
    predicted = estimator.fit(X, y, sample_weight=weights).predict(X)
    np.testing.assert_allclose((predicted - mean) / deviation, expected, atol=atol)


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@SHAPES
@pytest.mark.parametrize("l1_ratio", [0.1, 1.0])
def test_elastic_net_matches_scikit_learn(shape, l1_ratio):
    reference = linear_model.ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-10, max_iter=100_000)
    assert_matches(
        linear.ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-6), reference, *make_data(*shape), atol=1e-3
    )


@pytest.mark.parametrize("l1_ratio", [0.1, 1.0])
def test_a_sparse_design_with_many_active_columns_matches_scikit_learn(l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.02, (900, 1200)).astype(float)
    y, weights = X @ rng.normal(size=1200), rng.uniform(1, 2, 900)
    reference = linear_model.ElasticNet(0.005, l1_ratio=l1_ratio, tol=1e-8, max_iter=100_000)
    Z, target, mean, deviation = standardize(X, y, weights)
    expected = reference.fit(Z, target, sample_weight=weights).predict(Z)
    estimator = linear.ElasticNet(0.005, l1_ratio=l1_ratio).fit(sparse.csr_array(X), y, sample_weight=weights)
    assert np.count_nonzero(estimator.coef_) > 500
    np.testing.assert_allclose((estimator.predict(X) - mean) / deviation, expected, atol=2e-3)


@pytest.mark.parametrize("estimator", [linear.Ridge(0.3), linear.LinearSVR(0.3)], ids=str)
def test_a_large_sparse_design_matches_its_dense_equivalent(estimator):
    rng = np.random.default_rng(0)
    X = rng.poisson(1 / np.arange(1, 1701), (1600, 1700)).astype(float)  # words, by Zipf's law
    y, weights = X @ rng.normal(size=1700) + rng.normal(size=1600), rng.uniform(1, 2, 1600)
    expected = estimator.fit(X, y, weights).predict(X)
    assert expected.std() > y.std() / 2
    actual = estimator.fit(sparse.csr_array(X), y, weights).predict(X)
    np.testing.assert_allclose(actual, expected, atol=0.01 * y.std())


@SHAPES
def test_ridge_matches_scikit_learn(shape):
    assert_matches(linear.Ridge(0.7), linear_model.Ridge(0.7), *make_data(*shape), atol=1e-8)


@SHAPES
def test_svr_matches_libsvm(shape):
    reference = svm.SVR(kernel="linear", C=1 / 0.5, epsilon=0.1, tol=1e-8)
    assert_matches(linear.LinearSVR(0.5, epsilon=0.1, tol=1e-6), reference, *make_data(*shape), atol=5e-3)


@SHAPES
def test_kernel_ridge_matches_scikit_learn(shape):
    reference = kernel_ridge.KernelRidge(0.01, kernel="rbf", gamma=1.5 / (2 * shape[1]))
    assert_matches(linear.KernelRidge(0.01, gamma=1.5), reference, *make_data(*shape), atol=1e-8)


def test_nystrom_map_is_close_to_the_exact_kernel_even_with_duplicate_rows():
    X, y, _ = make_data(500, 4)
    X, y = np.tile(X, (2, 1)).astype(np.float32), np.tile(y, 2)
    exact = linear.KernelRidge(0.001).fit(X, y).predict(X)
    mapped = linear.KernelRidge(0.001, max_centres=400).fit(X, y)
    assert len(mapped.path_.centres) == 400
    assert np.std(mapped.predict(X) - exact) < 0.05 * exact.std()


@SHAPES
@pytest.mark.parametrize("draws", [1, 32])
def test_lasso_logistic_matches_a_general_optimizer(shape, draws):
    X, y, weights = make_data(*shape)
    estimator = linear.LassoLogistic(0.02, draws=draws, tol=1e-6).fit(X, y, sample_weight=weights)
    labels = draw_labels((y - y.min()) / np.ptp(y), estimator._uniforms, draws)
    Z = standardize(X, y, weights)[0]
    signed_design = np.column_stack([np.ones(len(Z)), Z, -Z])  # w = positive part - negative part
    penalty = np.r_[0, np.full(2 * shape[1], 0.02)]

    def objective(w):
        margin, fractions = signed_design @ w, weights / weights.sum()
        loss = fractions @ (np.logaddexp(0, margin) - labels * margin) + penalty @ w
        return loss, signed_design.T @ (fractions * (expit(margin) - labels)) + penalty

    bounds = [(None, None)] + [(0, None)] * 2 * shape[1]
    best = optimize.minimize(objective, 0 * penalty, jac=True, bounds=bounds, tol=1e-14)
    expected = expit(signed_design @ best.x)
    assert expected.std() > 0.05
    np.testing.assert_allclose((estimator.predict(X) - y.min()) / np.ptp(y), expected, atol=1e-3)


def test_drawn_labels_are_binomial():
    rows = np.arange(4000.0)[:, None]
    labels = draw_labels(np.full(4000, 0.8), draw_row_uniforms(rows, np.zeros(4000), seed=1), draws=1)
    assert set(labels) == {0, 1}
    assert labels.mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
@SHAPES
def test_units_precision_and_sparsity_do_not_change_the_fit(estimator, shape):
    X, y, _ = make_data(*shape)
    X[X < 45] = 0
    expected = estimator.fit(X, y).predict(X)
    noise = 0.5 if isinstance(estimator, linear.LassoLogistic) else 0.02  # other rows draw other labels
    for other in [sparse.csr_array(X), (X / 1000 + 5).astype(np.float32)]:
        predicted = estimator.fit(other, y / 50 - 3).predict(other)
        assert np.std((predicted + 3) * 50 - expected) < noise * expected.std()


def test_coefficients_are_in_the_units_of_the_data():
    X, y, _ = make_data(400, 5)
    model = linear.Ridge(1e-6).fit(X, y)
    np.testing.assert_allclose(model.coef_, [2, -1, 1, 0, 0], atol=0.15)
    np.testing.assert_allclose(X @ model.coef_ + model.intercept_, model.predict(X))


def test_a_solver_that_stops_early_warns(monkeypatch):
    monkeypatch.setattr("linear.svr.MAX_STEPS", 5)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        linear.LinearSVR(0.001).fit(*make_data(60, 20)[:2])
