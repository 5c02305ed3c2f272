"""An Optuna study of a grid, with a trial for every point that was scored."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import BaseStorage
from optuna.trial import TrialState

from tuning.experiments import NanSafeOptunaSearch
from tuning.trial import METRIC, GridTrial, Params, to_params_key

_LOG_SCALE = {"alpha"}


class Point(NamedTuple):
    params: dict[str, float]  # in addition to its trial's
    value: float


class GridStudy:
    def __init__(self, storage: BaseStorage, name: str, trials: Sequence[GridTrial]) -> None:
        """Replace any study called `name`, since an interrupted study has trials that stay RUNNING."""
        with suppress(KeyError):
            optuna.delete_study(study_name=name, storage=storage)
        self.storage = storage
        self.study = optuna.create_study(study_name=name, storage=storage, direction="maximize")
        self.space = _infer_space([trial.params for trial in trials])

    def add_points(self, params: Params, points: Sequence[Point]) -> None:
        space = self.space | _infer_space([point.params for point in points])
        self.study.add_trials(
            optuna.create_trial(params=params | point.params, distributions=space, value=point.value)
            for point in points
            if not math.isnan(point.value)
        )

    def finish_trial(self, params: Params, points: Sequence[Point]) -> None:
        """Record the best of `points` in the running trial with `params`, and the others as new trials."""
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        running = self.storage.get_all_trials(study_id, deepcopy=False, states=[TrialState.RUNNING])
        number = next(trial.number for trial in running if trial.params == params)
        trial_id = self.storage.get_trial_id_from_study_id_trial_number(study_id, number)
        best = max(points, key=lambda point: (not math.isnan(point.value), point.value))
        for name, distribution in _infer_space([point.params for point in points]).items():
            self.storage.set_trial_param(trial_id, name, best.params[name], distribution)
        self.add_points(params, [point for point in points if point is not best])


class GridSearcher(NanSafeOptunaSearch):
    """Suggests each trial of a grid in order."""

    def __init__(
        self, study: GridStudy, trials: Sequence[GridTrial], read_points: Callable[[GridTrial], list[Point]]
    ) -> None:
        super().__init__(
            study.space,
            METRIC,
            "max",
            points_to_evaluate=[trial.params for trial in trials],
            sampler=optuna.samplers.RandomSampler(0),  # unused, since every trial is queued
            study_name=study.study.study_name,
            storage=study.storage,
        )
        self._grid_study = study
        self._trials = {trial.key: trial for trial in trials}
        self._started: dict[str, GridTrial] = {}  # by Tune's id
        self._read_points = read_points

    def __getstate__(self) -> dict[str, Any]:
        """Save no state. Tune saves its searcher for `Tuner.restore`, which is never called."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        """Write an empty checkpoint, for the same reason."""
        open(checkpoint_path, "wb").close()

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        params = super().suggest(trial_id)
        if params:
            self._started[trial_id] = self._trials[to_params_key(params)]
        return params

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and METRIC in result:
            trial = self._started[trial_id]
            if points := self._read_points(trial):
                self._grid_study.finish_trial(trial.params, points)
        super().on_trial_complete(trial_id, result, error)


def _infer_space(points: Sequence[Mapping[str, Any]]) -> dict[str, BaseDistribution]:
    space: dict[str, BaseDistribution] = {}
    for name in points[0] if points else ():
        values = [point[name] for point in points]
        if isinstance(values[0], str):
            space[name] = CategoricalDistribution(list(dict.fromkeys(values)))
        elif isinstance(values[0], int):
            space[name] = IntDistribution(min(values), max(values))
        else:
            space[name] = FloatDistribution(min(values), max(values), log=name in _LOG_SCALE)
    return space
