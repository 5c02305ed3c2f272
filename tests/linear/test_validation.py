from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import linear
from linear.bag_of_words import collect_terms, count_terms
from linear.design import CenteredFeature, Design
from linear.folds import Folds
from linear.models import Candidate, list_candidates
from linear.problem import Problem, select_frequent_terms
from linear.ranks import compute_spearman
from linear.selection import Selection
from linear.terms import compute_term_weights
from linear.validation import MAX_EXTENSIONS, cross_validate

MODELS = ("lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge")
WORDS = "dog cat beach woman tree road house sky red field kitchen smiling the of".split()  # noqa: SIM905


def make_data(rows=150, columns=12, noise=1.0):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(rows, columns)) + 100).astype(np.float32)
    return X, X[:, 0] - X[:, 1].astype(float) + noise * rng.normal(size=rows), np.arange(rows) % 5


def make_problem(X, y, folds, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    return Problem(
        CenteredFeature.from_matrix(X, weights).with_moments(weights, folds.parts), y, weights, folds
    )


def make_captions(count=200):
    rng = np.random.default_rng(1)
    return [" ".join(rng.choice(WORDS, 5)) for _ in range(count)]


def test_spearman_matches_scipy_with_ties_and_is_zero_for_a_constant():
    rng = np.random.default_rng(0)
    predictions, y = rng.integers(5, size=(3, 40)), rng.integers(9, size=40)
    np.testing.assert_allclose(
        compute_spearman(predictions, y), [spearmanr(row, y)[0] for row in predictions]
    )
    assert compute_spearman(np.ones((1, 40)), y) == 0


def test_a_gram_matrix_summed_from_parts_equals_the_direct_one():
    X, _, parts = make_data()
    weights = np.random.default_rng(1).uniform(1, 3, len(X))
    feature = CenteredFeature.from_matrix(X, weights).with_moments(weights, parts)
    expected = np.cov(X[parts > 1].T.astype(float), aweights=weights[parts > 1], ddof=0)
    gram = Design(feature.X, weights * (parts > 1), feature.moments[2:]).gram
    np.testing.assert_allclose(gram, expected / expected.diagonal().mean(), atol=1e-5)


@pytest.mark.parametrize(
    ("candidate", "estimator"),
    [
        (Candidate("x", "elastic-net", 0.5), linear.ElasticNet(l1_ratio=0.5)),
        (Candidate("x", "svr", 0.1), linear.LinearSVR(epsilon=0.1)),
        (Candidate("x", "ridge"), linear.Ridge()),
        (Candidate("x", "kernel-ridge", 2), linear.KernelRidge(gamma=2)),
    ],
    ids=str,
)
def test_cross_validating_a_path_equals_refitting_an_estimator_on_each_fold(candidate, estimator):
    X, y, parts = make_data()
    validation = cross_validate(make_problem(X, y, Folds.from_test_mask(parts, parts < 0)), candidate)
    means = np.array([y[parts != part].mean() for part in range(5)])[parts]
    expected = cross_val_predict(
        estimator.set_params(alpha=validation.get_alpha()), X, y, cv=PredefinedSplit(parts)
    )
    assert validation.get_score() > 0.6
    assert validation.converged.all()
    assert validation.get_score() == pytest.approx(spearmanr(expected - means, y)[0], abs=0.005)
    np.testing.assert_allclose(validation.deviations[0], expected - means, atol=0.1)


def test_a_shared_nystrom_map_matches_the_estimator_without_leakage():
    X, y, parts = make_data(rows=2700)
    folds, candidate = Folds.from_test_mask(parts, test := parts == 0), Candidate("x", "kernel-ridge", 1)
    validation = cross_validate(make_problem(X, y, folds), candidate, np.array([0.001]))
    expected = linear.KernelRidge(0.001).fit(X[~test], y[~test]).predict(X[test]) - y[~test].mean()
    assert validation.get_score() > 0.7
    np.testing.assert_allclose(validation.deviations[0, test], expected, atol=0.01)
    X[test], y[test] = X[test] + 3, -y[test]
    other = cross_validate(make_problem(X, y, folds), candidate, np.array([0.001]))
    np.testing.assert_allclose(other.deviations[0, ~test], validation.deviations[0, ~test], atol=0.01)


@pytest.mark.parametrize("candidate", list_candidates("x", MODELS), ids=str)
def test_an_outer_fold_is_independent_of_its_held_out_scores(candidate):
    X, y, parts = make_data(rows=60, noise=3)
    folds, held_out = Folds.from_nested(parts), parts == 2
    before = cross_validate(make_problem(X, y, folds), candidate)
    after = cross_validate(make_problem(X, np.where(held_out, 9 - 5 * y, y), folds), candidate)
    assert after.get_alpha(2) == before.get_alpha(2)
    np.testing.assert_array_equal(after.deviations[2], before.deviations[2])
    assert not np.array_equal(after.deviations[1], before.deviations[1])


def test_rows_of_no_weight_are_ignored():
    X, y, parts = make_data()
    mask, ridge = np.arange(len(y)) % 7 > 0, Candidate("x", "ridge")
    weighted = cross_validate(
        make_problem(X, np.where(mask, y, np.nan), Folds.from_nested(parts), 1.0 * mask), ridge
    )
    subset = cross_validate(make_problem(X[mask], y[mask], Folds.from_nested(parts[mask])), ridge)
    np.testing.assert_allclose(weighted.deviations[:, mask], subset.deviations, atol=1e-4)
    assert np.isnan(weighted.deviations[:, ~mask]).all()


def test_a_best_alpha_on_the_edge_extends_the_grid_a_bounded_number_of_times():
    X, _, parts = make_data()
    X[:, 1] = X[:, 0] + (X[:, 1] - 100) / 20  # the score is this small difference, which any shrinkage hides
    y = X[:, 1].astype(float) - X[:, 0]
    validation = cross_validate(
        make_problem(X, y, Folds.from_test_mask(parts, parts < 0)), ridge := Candidate("x", "ridge")
    )
    assert len(validation.alphas) == len(set(validation.alphas)) == 7 + 2 * MAX_EXTENSIONS
    assert validation.get_alpha() == validation.alphas.min() < ridge.make_alphas(150, 12).min()
    assert validation.on_edge.all()


def test_a_solver_that_stops_early_is_flagged(monkeypatch):
    monkeypatch.setattr("linear.elastic_net.MAX_SWEEPS", 1)
    X, y, parts = make_data()
    assert not cross_validate(
        make_problem(X, y, Folds.from_nested(parts)), Candidate("x", "elastic-net", 0.5)
    ).converged.all()


def test_an_outer_fold_extends_the_grid_only_if_its_own_winner_is_on_the_edge():
    X, y, parts = make_data(rows=40)
    validation = cross_validate(make_problem(X, y, Folds.from_nested(parts)), Candidate("x", "ridge"))
    middle, edge, extension = (Candidate("x", "kernel-ridge", gamma) for gamma in (1, 2, 4))
    scores = {middle: np.full(6, 0.5), edge: np.array([0.6, 0, 0, 0, 0, 0]), extension: np.full(6, 0.9)}
    validations = {
        c: replace(validation, spearman=s[:, None], best=np.zeros(6, int)) for c, s in scores.items()
    }
    selection = Selection({c: c.extend_grid(0) for c in (middle, edge)}, validations)
    assert (selection.select_winners(0), selection.select_winners(1)) == ([extension], [middle])


def test_a_folds_vocabulary_is_the_one_that_count_vectorizer_fits_on_its_rows():
    texts, rows = [*make_captions(), "zebra zebra " * 200], np.arange(201) < 150
    terms = collect_terms(texts)
    reference = CountVectorizer(stop_words="english", ngram_range=(1, 2), max_features=12).fit(texts[:150])
    columns = select_frequent_terms(count_terms(texts, terms), rows, 12)
    assert [terms[column] for column in columns] == list(reference.get_feature_names_out())


def test_word_pairs_skip_stop_words_and_do_not_span_captions():
    terms = collect_terms(["A dog on the beach\nred-sky"])
    assert terms == ["beach", "dog", "dog beach", "red", "red sky", "sky"]


def test_term_weights_recover_planted_terms():
    texts = make_captions()
    terms = collect_terms(texts)
    y = np.array([3 * text.count("woman") - 2 * text.count("field") for text in texts], float)
    words = make_problem(count_terms(texts, terms), y, Folds.from_nested(np.arange(200) % 5))
    weights = compute_term_weights(
        words, Candidate("x", "elastic-net", 1, vocabulary_size=50), 0.02, np.arange(200)
    )
    assert (terms[weights.argmax()], terms[weights.argmin()]) == ("woman", "field")
    assert (weights.max(), weights.min()) == pytest.approx((3, -2), abs=0.1)
