"""Compare a regularization grid on Ray Tune with scikit-learn, on the same grid, folds and cores.

A peer marked "matched" uses reelray's tolerance and random coordinate order.
"""

import os
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import spearmanr
from sklearn.base import BaseEstimator
from sklearn.linear_model import ElasticNet, ElasticNetCV, LogisticRegression, LogisticRegressionCV
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.svm import LinearSVR

from benchmarks.harness import create_parser, publish_table
from benchmarks.linear_data import generate_features
from cluster.session import open_ray_session
from footage.io.storage import Location
from linear.design import CenteredFeature
from linear.elastic_net import TOLERANCE
from linear.folds import Folds
from linear.logistic import DRAWS, draw_labels
from linear.models import EPSILON, L1_RATIOS, Candidate
from linear.problem import Problem
from linear.validation import Validation, cross_validate
from tuning.grid import GridSearch
from tuning.regularization import build_path_points, build_trial_params
from tuning.trial import GridTrial

CORE_COUNT = len(os.sched_getaffinity(0))
FOLD_COUNT = 5
type Peer = Callable[[], Callable[[], float]]  # searches, then returns an untimed scoring function


def compute_spearman(y: np.ndarray, predicted: np.ndarray) -> float:
    return float(spearmanr(y, predicted)[0]) if np.ptp(predicted) else 0.0


def average_spearman(y: np.ndarray, predicted: np.ndarray) -> float:
    """Average the Spearman correlation over folds, as GridSearchCV scores a setting."""
    folds = (slice(k, None, FOLD_COUNT) for k in range(FOLD_COUNT))
    return float(np.mean([compute_spearman(y[rows], predicted[rows]) for rows in folds]))


def search_with_tune(X: np.ndarray, y: np.ndarray, grid: list[Candidate], alphas: np.ndarray) -> float:
    weights = np.ones(len(y))
    folds = Folds.from_test_mask(np.arange(len(y)) % FOLD_COUNT, np.zeros(len(y), bool))
    feature = CenteredFeature.from_matrix(X, weights).with_moments(weights, folds.parts)
    validate = partial(cross_validate, Problem(feature, y, weights, folds))
    trials = [GridTrial(str(c), build_trial_params("y", c), partial(validate, c, alphas)) for c in grid]
    with tempfile.TemporaryDirectory() as scratch:
        search = GridSearch(Location.from_path(scratch), CORE_COUNT)
        results = search.run_trials("benchmark", trials, Validation, build_path_points).results
    assert len(results) == len(grid) and all(result.converged.all() for result in results.values())
    return average_spearman(y, max(results.values(), key=Validation.get_score).deviations[0])


def fit_grid_search(model: BaseEstimator, grid: dict, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    folds, scoring = PredefinedSplit(np.arange(len(y)) % FOLD_COUNT), make_scorer(compute_spearman)
    search = GridSearchCV(model, grid, scoring=scoring, cv=folds, n_jobs=CORE_COUNT, refit=False).fit(X, y)
    return lambda: search.best_score_


def create_elastic_net_peers(X: np.ndarray, y: np.ndarray, alphas: np.ndarray) -> dict[str, Peer]:
    folds = PredefinedSplit(np.arange(len(y)) % FOLD_COUNT)
    matched = {"tol": TOLERANCE, "selection": "random", "random_state": 0}

    def fit_paths(**options: object) -> Callable[[], float]:
        cv = ElasticNetCV(alphas=alphas, l1_ratio=L1_RATIOS, cv=folds, n_jobs=CORE_COUNT, **options).fit(X, y)
        best_model = ElasticNet(cv.alpha_, l1_ratio=cv.l1_ratio_, **matched)
        return lambda: average_spearman(y, cross_val_predict(best_model, X, y, cv=folds))

    grid = {"alpha": alphas, "l1_ratio": L1_RATIOS}
    return {
        "ElasticNetCV": fit_paths,
        "ElasticNetCV, matched": partial(fit_paths, **matched),
        "GridSearchCV": partial(fit_grid_search, ElasticNet(), grid, X, y),
        "GridSearchCV, matched": partial(fit_grid_search, ElasticNet(**matched), grid, X, y),
    }


def create_logistic_peers(X: np.ndarray, y: np.ndarray, alphas: np.ndarray) -> dict[str, Peer]:
    """Give scikit-learn each fractional label as two weighted rows, one for each class."""
    fractions = draw_labels((y - y.min()) / np.ptp(y), np.random.default_rng(0).uniform(size=len(y)), DRAWS)
    fold_ids = np.arange(len(y)) % FOLD_COUNT
    options = {"solver": "liblinear", "tol": TOLERANCE, "intercept_scaling": 10, "random_state": 0}

    def duplicate_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weights = np.r_[fractions[rows], 1 - fractions[rows]]
        return np.tile(X[rows], (2, 1)), np.repeat([1, 0], rows.sum()), weights

    def fit_paths() -> Callable[[], float]:
        cv = LogisticRegressionCV(
            Cs=1 / (alphas * (fold_ids > 0).sum()),
            l1_ratios=[1],
            cv=PredefinedSplit(np.tile(fold_ids, 2)),
            scoring="neg_log_loss",
            n_jobs=CORE_COUNT,
            refit=False,
            use_legacy_attributes=False,
            **options,
        ).fit(*duplicate_rows(fold_ids >= 0))
        best_model = LogisticRegression(C=cv.Cs_[cv.scores_.mean(axis=0).argmax()], l1_ratio=1, **options)

        def compute_score() -> float:
            predicted = np.empty(len(y))
            for k in range(FOLD_COUNT):
                best_model.fit(*duplicate_rows(fold_ids != k))
                predicted[fold_ids == k] = best_model.decision_function(X[fold_ids == k])
            return average_spearman(y, predicted)

        return compute_score

    return {"LogisticRegressionCV": fit_paths}


def create_svr_peers(X: np.ndarray, y: np.ndarray, alphas: np.ndarray) -> dict[str, Peer]:
    grid = {"C": 1 / (alphas * len(y) * (FOLD_COUNT - 1) / FOLD_COUNT)}
    model = partial(LinearSVR, epsilon=EPSILON, random_state=0)
    return {
        "GridSearchCV": partial(fit_grid_search, model(), grid, X, y),
        "GridSearchCV, tol=0.1": partial(fit_grid_search, model(tol=0.1), grid, X, y),  # liblinear's default
    }


def compare_solvers(model: str, X: np.ndarray, y: np.ndarray, quick: bool) -> None:
    shapes, create_peers = MODELS[model]
    grid = [Candidate("features", model, shape) for shape in shapes]
    alphas = np.geomspace(0.5, 0.005, 12) if len(grid) > 1 else grid[0].make_alphas(*X.shape)
    start_time = time.perf_counter()
    with open_ray_session():
        rows = [("Starting Ray", f"{time.perf_counter() - start_time:.1f}", "", "")]
        start_time = time.perf_counter()
        score = search_with_tune(X, y, grid, alphas)
        reelray_seconds = time.perf_counter() - start_time
    rows.append(("reelray, through Tune", f"{reelray_seconds:.1f}", "1", f"{score:.4f}"))
    for name, peer in create_peers(X, y, alphas).items():
        start_time = time.perf_counter()
        compute_score = peer()
        seconds = time.perf_counter() - start_time
        rows.append((name, f"{seconds:.1f}", f"{seconds / reelray_seconds:.1f}", f"{compute_score():.4f}"))
    header = f"{model}, {len(grid) * len(alphas)} settings", "Seconds", "Times ours", "Best Spearman"
    publish_table(f"linear-{model}", header, rows, quick=quick)


MODELS = {
    "elastic-net": (L1_RATIOS, create_elastic_net_peers),
    "lasso-logistic": ((0.0,), create_logistic_peers),
    "svr": ((EPSILON,), create_svr_peers),
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--model", choices=MODELS, help="by default, all")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    X, y = generate_features(*((400, 32) if arguments.quick else (8000, 2048)))
    X = (X - X.mean(axis=0)) / X.var(axis=0).mean() ** 0.5  # so that alpha means the same on both sides
    for model in [arguments.model] if arguments.model else MODELS:
        compare_solvers(model, X, (y - y.mean()) / y.std(), arguments.quick)


if __name__ == "__main__":
    main()
