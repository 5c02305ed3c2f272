"""Held-out tables of labels, ratings and scores, and their metrics. A table is indexed by row."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from linear.heads import Head
from linear.interface import Estimator
from linear.predictor import ScoreModel
from linear.targets import CLASS_SEPARATOR, TargetColumn, binarize_labels, sort_classes
from reelray.metrics import Baseline, MetricResult, Statistic, compute_spearman, measure_statistic

# Optional columns that hold the predictions of a baseline.
MEAN_FRAME = "mean frame"
MEAN_FRAME_ESTIMATE = "mean frame estimate"
ZERO_SHOT = "zero-shot"
BEST_SINGLE = "best single feature"
PAPER_ENSEMBLES = {
    "Ensemble1": {"captions": 0.25, "ResNet": 0.75},
    "Ensemble2": {"HMP": 0.1, "captions": 0.1, "ResNet": 0.8},
}


@dataclass(frozen=True)
class FittedTarget:
    estimator: Estimator
    held_out: pd.DataFrame  # in the form of `attach_truth`; empty if no held-out row has a value
    # The other fields describe the search for a score's model.
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    grid: pd.DataFrame | None = None
    failed_trials: dict[str, str] = field(default_factory=dict)


def attach_truth(table: pd.DataFrame, estimator: Estimator, target: TargetColumn) -> pd.DataFrame:
    """Return the rows of the predictions in `table` that have a true value, together with that value."""
    table = table[target.labeled_mask[table.index]]
    values = target.values[table.index]
    if isinstance(estimator, ScoreModel):
        table = table.filter(["estimate", "low", "high"]).rename(columns={"estimate": "predicted"})
        table.insert(0, "score", values)
        return table.assign(median=estimator.median).dropna()
    assert isinstance(estimator, Head)
    spellings = {name.casefold(): name for name in estimator.classes}
    labels = target.get_classes(table.index.to_numpy(), estimator.rating)
    columns = {
        "truth": [CLASS_SEPARATOR.join(spellings.get(n.casefold(), n) for n in names) for names in labels],
        "predicted": table["predicted"],
        "confidence": table.filter(regex="^p_").max(axis=1),
    }
    if estimator.rating:
        columns |= {"rating": values, "median": estimator.rating.median}
    return pd.concat([pd.DataFrame(columns, table.index), table.drop(columns="predicted")], axis=1)


@dataclass(frozen=True)
class ClassCounts:
    """The (row, class) index pairs, each of shape (2, pairs), that are true, predicted, and both."""

    row_count: int
    classes: list[str]
    pairs: list[np.ndarray]

    @classmethod
    def from_table(cls, table: pd.DataFrame, column: str = "predicted") -> Self:
        sides = [[cell.split(CLASS_SEPARATOR) for cell in table[name].tolist()] for name in ("truth", column)]
        classes = sort_classes(name for side in sides for names in side for name in names)
        true, predicted = (binarize_labels(side, classes, np.arange(len(side)), len(side)) for side in sides)
        pairs = [np.array(matrix.nonzero()) for matrix in (true, predicted, true.multiply(predicted))]
        return cls(len(table), classes, pairs)

    def count_by_class(self, rows: np.ndarray | None = None) -> list[np.ndarray]:
        """Return each class's true, predicted and true-positive counts. `rows` may repeat."""
        weights = np.ones(self.row_count) if rows is None else np.bincount(rows, minlength=self.row_count)
        return [np.bincount(column, weights[row], len(self.classes)) for row, column in self.pairs]

    def compute_weighted_f1(self, rows: np.ndarray | None = None) -> float:
        true, predicted, both = self.count_by_class(rows)
        return float(np.average(2 * both / np.maximum(true + predicted, 1), weights=true))

    def compute_accuracy(self, rows: np.ndarray) -> float:
        """Return the fraction of `rows` whose classes are all correct."""
        return float(self._is_correct[rows].mean())

    @cached_property
    def _is_correct(self) -> np.ndarray:
        true, predicted, both = (np.bincount(row, minlength=self.row_count) for row, _ in self.pairs)
        return (true == both) & (predicted == both)

    def summarize(self) -> dict[str, Any]:
        """Return per-class metrics and, unless a row has several classes, the confusion matrix."""
        counts = np.transpose(self.count_by_class()).tolist()
        per_class = [
            {
                "class": name,
                "videos": int(true),
                "precision": both / predicted if predicted else None,
                "recall": both / true if true else None,
                "f1": 2 * both / (true + predicted),
            }
            for name, (true, predicted, both) in zip(self.classes, counts, strict=True)
        ]
        (_, truth), (_, predictions), _ = self.pairs
        size, confusion = len(self.classes), None
        if len(truth) == len(predictions) == self.row_count:
            confusion = np.bincount(truth * size + predictions, minlength=size**2).reshape(size, -1).tolist()
        return {"classes": per_class, "confusion": confusion}


def compute_metrics(name: str, table: pd.DataFrame, groups: np.ndarray) -> list[MetricResult]:
    """Measure a table from `attach_truth` against its best baselines. `groups` has a key for every row."""
    groups = groups[table.index]
    metrics = _compute_class_metrics(name, table, groups) if "truth" in table else []
    if "median" not in table:
        return metrics
    kind, column = ("score", "predicted") if "score" in table else ("rating", "estimate")
    truth = table[kind].to_numpy()

    def make_error(column: str) -> Statistic:
        errors = np.abs(truth - table[column].to_numpy())
        return lambda rows: errors[rows].mean()

    def make_correlation(column: str) -> Statistic:
        values = table[column].to_numpy()
        return lambda rows: compute_spearman(truth[rows], values[rows])

    error_baseline = Baseline(make_error("median"), f"median {kind}")
    rank_baseline = chance = Baseline(lambda rows: 0.0, "chance")
    all_rows = np.arange(len(table))
    median_error = error_baseline.statistic(all_rows)
    if BEST_SINGLE in table:
        rank_baseline = Baseline(make_correlation(BEST_SINGLE), BEST_SINGLE)
    elif MEAN_FRAME_ESTIMATE in table and make_error(MEAN_FRAME_ESTIMATE)(all_rows) < median_error:
        error_baseline = Baseline(make_error(MEAN_FRAME_ESTIMATE), MEAN_FRAME)
        rank_baseline = Baseline(make_correlation(MEAN_FRAME_ESTIMATE), MEAN_FRAME)
    error = measure_statistic(name, "MAE", make_error(column), groups, error_baseline)
    correlation = measure_statistic(name, "Spearman", make_correlation(column), groups, rank_baseline)
    if kind == "rating":
        return [*metrics, error, correlation]
    ensembles = filter(table.__contains__, PAPER_ENSEMBLES)
    return [
        correlation,
        error,
        *(measure_statistic(name, f"{e} Spearman", make_correlation(e), groups, chance) for e in ensembles),
    ]


def _compute_class_metrics(name: str, table: pd.DataFrame, groups: np.ndarray) -> list[MetricResult]:
    # Not each fold's own majority: of balanced classes, that is the one which its held-out rows lack.
    majority = table["truth"].str.split(CLASS_SEPARATOR, regex=False).explode().mode()[0]
    baselines = {"majority class": ClassCounts.from_table(table[["truth"]].assign(predicted=majority))}
    baselines |= {c: ClassCounts.from_table(table, c) for c in (MEAN_FRAME, ZERO_SHOT) if c in table}
    best_name, best = max(baselines.items(), key=lambda item: item[1].compute_weighted_f1())
    counts = ClassCounts.from_table(table)
    best_f1 = Baseline(best.compute_weighted_f1, best_name)
    best_accuracy = Baseline(best.compute_accuracy, best_name)
    f1 = measure_statistic(name, "weighted F1", counts.compute_weighted_f1, groups, best_f1)
    return [f1, measure_statistic(name, "accuracy", counts.compute_accuracy, groups, best_accuracy)]
