"""The Optuna searcher that Tune experiments share."""

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

from tuning.experiments import NanSafeOptunaSearch


@pytest.mark.parametrize(("loss", "expected"), [(float("nan"), TrialState.FAIL), (0.5, TrialState.COMPLETE)])
def test_a_finished_trial_is_never_left_running(loss, expected):
    storage = optuna.storages.InMemoryStorage()
    space = {"rate": FloatDistribution(0, 1)}
    searcher = NanSafeOptunaSearch(space, "loss", "min", study_name="study", storage=storage)
    searcher.suggest("trial")
    searcher.on_trial_complete("trial", {"loss": loss})
    assert optuna.load_study(study_name="study", storage=storage).trials[0].state == expected
