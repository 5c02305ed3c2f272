"""Search SemNet's settings: Optuna proposes them, and Tune runs the trials with early stopping.

DIRECTORY/optuna.log        the study, from which an interrupted sweep resumes
DIRECTORY/sweep-ATTEMPT/    Tune's experiment, with TensorBoard events
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler

from cluster.placement import Placement
from cluster.runs import TrainingRun
from footage.errors import ReelrayError
from footage.io.storage import Location
from semnet.config import Architecture
from tuning.experiments import NanSafeOptunaSearch, build_run_config, configure_tune_output, to_file_name
from tuning.journal import open_journal
from tuning.sweep_trial import METRIC, SweepTrainable, round_settings

_STUDY = "sweep"
_GRACE_EPOCHS = 3  # the worse half of the trials stop at this epoch and at each doubling of it
_RANDOM_TRIALS = 6


@dataclass(frozen=True)
class SweepTrialResult:
    settings: dict[str, Any]
    loss: float  # on the validation rows
    finished: bool  # False if it was stopped, and left no model


def build_search_space(architecture: Architecture) -> dict[str, BaseDistribution]:
    """Return the distribution of each tunable setting of `architecture`."""
    space: dict[str, BaseDistribution] = {"learning_rate": FloatDistribution(1e-4, 5e-3, log=True)}
    if architecture.is_pretrained:
        space["temperature"] = FloatDistribution(0.02, 0.1, log=True)
    else:
        space["margin"] = FloatDistribution(0.05, 0.6, log=True)
    if architecture.has_descriptors:
        space["descriptors"] = CategoricalDistribution([8, 16, 32, 64, 128])
    if architecture.has_memory:
        space["memory_slots"] = CategoricalDistribution([64, 128, 256, 512])
    return space | {"max_segments": CategoricalDistribution([2, 4, 8, 16, 32, 64])}


@dataclass(frozen=True)
class Sweep:
    """A search over `space`. Ray must be running, and every node must have access to `directory`."""

    base: TrainingRun  # the first trial, of which the others are variations
    space: Mapping[str, BaseDistribution]
    directory: Location
    placement: Placement  # of one trial
    max_concurrent_trials: int = 1
    checkpoint_seconds: float = 10
    verbose: bool = False

    def run_trials(
        self, trial_count: int, advance: Callable[[int], None] = lambda count: None
    ) -> list[SweepTrialResult]:
        """Run until `trial_count` trials are complete. Return them by loss, with finished trials first."""
        with configure_tune_output(self.verbose), open_journal(self.directory) as storage:
            study = optuna.create_study(
                study_name=_STUDY, storage=storage, direction="minimize", load_if_exists=True
            )
            done_count = len(study.get_trials(states=[TrialState.COMPLETE]))
            advance(done_count)
            errors = []
            if done_count < trial_count:
                searcher = self._create_searcher(study, storage)
                errors = self._run_tuner(searcher, trial_count - done_count, advance)
        results = [self._get_result(trial) for trial in study.get_trials(states=[TrialState.COMPLETE])]
        if not results:
            cause = errors[0] if errors else "Every validation loss was NaN."
            raise ReelrayError(f"No trial finished. {cause}")
        return sorted(results, key=lambda trial: (not trial.finished, trial.loss))

    def _get_result(self, trial: FrozenTrial) -> SweepTrialResult:
        settings = round_settings(trial.params)
        return SweepTrialResult(settings, trial.values[0], self.base.with_settings(**settings).is_finished())

    def _run_tuner(
        self, searcher: NanSafeOptunaSearch, trial_count: int, advance: Callable[[int], None]
    ) -> list[str]:
        """Run `trial_count` trials, and return the errors of the failed ones."""
        task = self.base.task
        trainable = tune.with_parameters(
            SweepTrainable,
            base=self.base,
            directory=self.directory / "trials",
            placement=self.placement,
            checkpoint_seconds=self.checkpoint_seconds,
        )
        results = tune.Tuner(
            # A trial only waits for its run. If it reserved a CPU, it could starve the run.
            tune.with_resources(trainable, tune.PlacementGroupFactory([{"node:__internal_head__": 0.001}])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=ASHAScheduler(
                    metric=METRIC,
                    mode="min",
                    max_t=max(task.recipe.epochs, _GRACE_EPOCHS) + 1,
                    grace_period=_GRACE_EPOCHS,
                    reduction_factor=2,
                ),
                num_samples=trial_count,
                max_concurrent_trials=self.max_concurrent_trials,
                reuse_actors=True,
                trial_name_creator=_format_name,
                trial_dirname_creator=lambda trial: (
                    f"{to_file_name(_format_name(trial))}-{trial.trial_id[:4]}"
                ),
            ),
            run_config=build_run_config(self.directory, _STUDY, advance, self.verbose),
        ).fit()
        return [str(getattr(error, "cause", error)) for error in results.errors]

    def _create_searcher(self, study: optuna.Study, storage: BaseStorage) -> NanSafeOptunaSearch:
        """Create a searcher that first suggests the interrupted trials, which resume from checkpoints."""
        task = self.base.task
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.enqueue_trial(trial.params)
            study.tell(trial.number, state=TrialState.FAIL)
        if not study.trials:
            settings = vars(task.architecture) | vars(task.recipe)
            study.enqueue_trial({name: settings[name] for name in self.space})
        seed = task.recipe.seed + len(study.trials)
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        return NanSafeOptunaSearch(
            dict(self.space), METRIC, "min", sampler=sampler, study_name=_STUDY, storage=storage
        )


def _format_name(trial: Trial) -> str:
    return " ".join(f"{name}={value}" for name, value in round_settings(trial.config).items())
