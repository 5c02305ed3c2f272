"""Run each trial of a grid once on Ray Tune, and record every point that it scores in an Optuna study.

A trial is finished when its result file exists. An interrupted search resumes from those files, not from
Tune's or Optuna's state, so it unpickles nothing.

    DIRECTORY/optuna.log                          a study for each search
    DIRECTORY/results/SEARCH/TRIAL.safetensors    every point that the trial scored
    DIRECTORY/SEARCH-ATTEMPT/                     Tune's experiment, with TensorBoard events
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from ray import tune

from cluster.capacity import get_capacity
from cluster.session import open_ray_session
from footage.errors import ReelrayError
from footage.io.arrays import read_cached_arrays
from footage.io.storage import Location
from footage.progress import show_progress
from tuning.experiments import build_run_config, configure_tune_output, to_file_name
from tuning.journal import open_journal
from tuning.studies import GridSearcher, GridStudy, Point
from tuning.trial import GridTrainable, GridTrial, TrialResult, to_params_key

type ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

_MAX_RETRIES = 2  # for lost nodes


@dataclass(frozen=True)
class GridResults[R: TrialResult]:
    """Each trial's result or failure, by name, in the grid's order."""

    results: dict[str, R]
    failures: dict[str, str]  # the last line of the error


class SerialSearch:
    """Runs a grid's trials one by one in this process, with no Ray and no files. An error propagates."""

    def run_trials[R: TrialResult](
        self, name: str, trials: Sequence[GridTrial], result_type: type[R], to_points: object
    ) -> GridResults[R]:
        return GridResults({trial.name: cast(R, trial.run()) for trial in trials}, {})


@dataclass(frozen=True)
class GridSearch:
    """Runs a grid's trials on Ray Tune. Every node must have access to `directory`."""

    directory: Location
    max_workers: int | None = None  # concurrent trials, one CPU each; by default the cluster's capacity
    verbose: bool = False
    progress: ProgressBar = field(default_factory=lambda: partial(show_progress, unit="trials"))

    def run_trials[R: TrialResult](
        self,
        name: str,
        trials: Sequence[GridTrial],
        result_type: type[R],
        to_points: Callable[[GridTrial, R], list[Point]],
    ) -> GridResults[R]:
        """Run the unfinished `trials`. Arrays that they share are sent to each node once."""

        def read_result(trial: GridTrial) -> R | None:
            saved = read_cached_arrays(self._get_result_file(name, trial))
            return result_type(**saved[0]) if saved else None

        def read_points(trial: GridTrial) -> list[Point]:
            result = read_result(trial)
            return to_points(trial, result) if result else []

        errors: dict[str, str] = {}
        # When a node is lost, Tune may end a trial with neither a result nor an error.
        for attempt in range(_MAX_RETRIES + 2):
            results = {trial.name: result for trial in trials if (result := read_result(trial))}
            pending = [trial for trial in trials if trial.name not in results and trial.name not in errors]
            if not pending:
                return GridResults(results, {t.name: errors[t.name] for t in trials if t.name not in results})
            if attempt > _MAX_RETRIES:
                break
            with (
                open_ray_session(verbose=self.verbose),
                self.progress(f"Searching {name.replace('-', ' ')}", len(pending)) as advance,
                configure_tune_output(self.verbose),
                open_journal(self.directory) as storage,
            ):
                study = GridStudy(storage, name, trials)
                for trial in trials:
                    if trial.name in results:
                        study.add_points(trial.params, to_points(trial, results[trial.name]))
                errors |= self._run_tuner(name, pending, GridSearcher(study, pending, read_points), advance)
        raise ReelrayError(f"Ray Tune keeps losing trial {pending[0].name!r}. Run the same command again.")

    def _get_result_file(self, name: str, trial: GridTrial) -> Location:
        return self.directory / "results" / name / f"{to_file_name(trial.name)}.safetensors"

    def _run_tuner(
        self, name: str, trials: Sequence[GridTrial], searcher: GridSearcher, advance: Callable[[int], None]
    ) -> dict[str, str]:
        """Run `trials`, and return the error of each failed trial by name."""
        names = {trial.key: trial.name for trial in trials}
        trials_by_key = {trial.key: (trial, self._get_result_file(name, trial)) for trial in trials}
        cpus = int(sum(group.count * group.cpus for group in get_capacity()))
        grid = tune.Tuner(
            tune.with_parameters(GridTrainable, trials=trials_by_key),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=len(trials),
                # Tune keeps this many pending, and the autoscaler sees only pending trials.
                max_concurrent_trials=min(self.max_workers or len(trials), max(cpus, 1), len(trials)),
                reuse_actors=True,
                trial_name_creator=lambda trial: names[to_params_key(trial.config)],
                trial_dirname_creator=lambda trial: to_file_name(names[to_params_key(trial.config)]),
            ),
            run_config=build_run_config(self.directory, name, advance, self.verbose, _MAX_RETRIES),
        ).fit()
        return {
            names[to_params_key(result.config)]: str(result.error).strip().splitlines()[-1]
            for result in (grid[index] for index in range(len(grid)))
            if result.error and result.config
        }
