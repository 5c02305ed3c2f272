"""Search each feature's models and their regularization. A trial scores one regularization path."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from linear.models import Candidate
from linear.problem import Problem
from linear.selection import Selection
from linear.validation import Validation, cross_validate
from tuning.grid import GridSearch, SerialSearch
from tuning.studies import Point
from tuning.trial import GridTrial, Params


def search_regularization(
    search: GridSearch | SerialSearch,
    problems: Mapping[str, Mapping[str, Problem]],
    grid: Mapping[Candidate, list[Candidate]],
) -> tuple[dict[str, Selection], dict[str, str]]:
    """Search `grid` on `problems[target][feature]`. Return each target's selection, and the failed trials.

    If the best gamma or vocabulary size is at the edge of the grid, a second search extends it by one step.
    """
    validations: dict[str, dict[Candidate, Validation]] = {target: {} for target in problems}
    failures: dict[str, str] = {}

    def run_candidates(name: str, pairs: list[tuple[str, Candidate]]) -> None:
        trials = []
        for target, candidate in pairs:
            run = partial(cross_validate, problems[target][candidate.feature], candidate)
            trials.append(GridTrial(f"{target}: {candidate}", build_trial_params(target, candidate), run))
        outcome = search.run_trials(name, trials, Validation, build_path_points)
        failures.update(outcome.failures)
        for (target, candidate), trial in zip(pairs, trials, strict=True):
            if trial.name in outcome.results:
                validations[target][candidate] = outcome.results[trial.name]

    initial_pairs = [(target, c) for target in problems for c in grid if c.feature in problems[target]]
    run_candidates("regularisation", initial_pairs)
    extensions = {target: Selection(grid, validations[target]).list_all_extensions() for target in problems}
    run_candidates("wider-grid", [(target, c) for target in problems for c in extensions[target]])
    return {target: Selection(grid, validations[target]) for target in problems}, failures


def build_trial_params(target: str, candidate: Candidate) -> Params:
    """Return all parameters, used or not: a parallel-coordinate plot drops a trial that lacks one."""
    l1_ratio = {"elastic-net": candidate.shape, "lasso-logistic": 1.0}.get(candidate.model, 0.0)
    return {
        "score": target,
        "feature": candidate.feature,
        "model": candidate.model,
        "l1_ratio": float(l1_ratio),
        "gamma": float(candidate.shape) if candidate.model == "kernel-ridge" else 0.0,
        "terms": int(candidate.vocabulary_size),
    }


def build_path_points(trial: GridTrial, validation: Validation) -> list[Point]:
    """Return the path's points as scored in the saved model's fold."""
    curve = zip(validation.alphas.tolist(), validation.spearman[-1].tolist(), strict=True)
    return [Point({"alpha": alpha}, spearman) for alpha, spearman in curve if np.isfinite(spearman)]
