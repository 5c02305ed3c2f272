"""Search ensemble weights. A trial scores one range of the best member's weight in every outer fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linear.ensemble import Ensemble
from linear.weights import STEPS, WEIGHT_RANGES, ScoredWeights, search_range, select_members, select_weights
from tuning.grid import GridSearch, SerialSearch
from tuning.studies import Point
from tuning.trial import GridTrial

_MAX_RECORDED_POINTS = 50  # per trial, evenly spaced by rank: a dashboard cannot draw thousands


@dataclass(frozen=True)
class ScoredFolds:
    round: np.ndarray  # (points,) outer fold indices
    weights: np.ndarray  # (points, members)
    spearman: np.ndarray  # (points,)
    last_round: np.ndarray  # (), the fold of the saved model

    def select_fold(self, fold_index: int) -> ScoredWeights:
        return ScoredWeights(self.weights[self.round == fold_index], self.spearman[self.round == fold_index])

    def get_score(self) -> float:
        """Return the best Spearman correlation of the last fold, or -1 if it has no point in this range."""
        return float(self.select_fold(int(self.last_round)).spearman.max(initial=-1))


def score_range(folds: Sequence[Ensemble], weight_range: range) -> ScoredFolds:
    scored = [search_range(ensemble.deviations, ensemble.y, weight_range) for ensemble in folds]
    return ScoredFolds(
        np.repeat(range(len(scored)), [len(points.spearman) for points in scored]),
        np.concatenate([points.weights for points in scored]),
        np.concatenate([points.spearman for points in scored]),
        np.array(len(folds) - 1),
    )


def search_weights(
    search: GridSearch | SerialSearch,
    ensembles: Mapping[str, Sequence[Ensemble]],
    members: Mapping[str, Sequence[str]],
) -> tuple[dict[str, list[Ensemble]], dict[str, str]]:
    """Tune the weights of each target's ensemble in each outer fold. Return them, and the failed trials.

    `members` names each target's features. An ensemble keeps its weights if it has one member or if all
    of its trials fail.
    """
    trials = [
        GridTrial(
            f"{target}: best member weighted {steps[0] / STEPS:g} to {steps[-1] / STEPS:g}",
            {"score": target, "best member from": steps[0] / STEPS},
            partial(score_range, folds, steps),
        )
        for target, folds in ensembles.items()
        for steps in WEIGHT_RANGES
        if len(members[target]) > 1 and _has_points(folds, steps)
    ]
    outcome = search.run_trials("ensemble-weights", trials, ScoredFolds, partial(_build_points, members))
    tuned = {}
    for target, folds in ensembles.items():
        names = [trial.name for trial in trials if trial.params["score"] == target]
        results = [outcome.results[name] for name in names if name in outcome.results]
        tuned[target] = [
            _apply_best_weights(fold, [result.select_fold(i) for result in results])
            for i, fold in enumerate(folds)
        ]
    return tuned, outcome.failures


def _has_points(folds: Sequence[Ensemble], steps: range) -> bool:
    """Return whether `steps` has weights to score. A sole member above chance has weight 1."""
    return steps[-1] == STEPS or any(len(select_members(fold.deviations, fold.y)) > 1 for fold in folds)


def _apply_best_weights(ensemble: Ensemble, ranges: Sequence[ScoredWeights]) -> Ensemble:
    if not any(len(scored.spearman) for scored in ranges):
        return ensemble
    return replace(ensemble, weights=select_weights(ranges, len(ensemble.y)))


def _build_points(members: Mapping[str, Sequence[str]], trial: GridTrial, result: ScoredFolds) -> list[Point]:
    scored = result.select_fold(int(result.last_round))
    ranked = np.argsort(-scored.spearman, kind="stable")
    no_weights = {f"weight of {feature}": 0.0 for features in members.values() for feature in features}
    names = [f"weight of {feature}" for feature in members[str(trial.params["score"])]]
    rows = ranked[:: len(ranked) // _MAX_RECORDED_POINTS + 1]
    params = [no_weights | dict(zip(names, row, strict=True)) for row in scored.weights[rows].tolist()]
    return list(map(Point, params, scored.spearman[rows].tolist(), strict=True))
