"""The callbacks, searcher and configuration that all Tune experiments share."""

import io
import logging
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import optuna
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search.optuna import OptunaSearch

from cluster.session import override_environment
from footage.digest import compute_digest
from footage.io.storage import Location


class ProgressCallback(tune.Callback):
    """Advances a progress bar when a trial ends."""

    def __init__(self, advance: Callable[[int], None]):
        self._advance = advance

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # Tune pickles its callbacks, and a progress bar holds a lock

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._advance(1)

    on_trial_error = on_trial_complete


class NanSafeOptunaSearch(OptunaSearch):
    """Marks a trial whose metric is NaN as failed. `OptunaSearch` would leave it RUNNING."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and math.isnan(result.get(self.metric, 0)):
            result, error = None, True
        super().on_trial_complete(trial_id, result, error)


def build_run_config(
    directory: Location, name: str, advance: Callable[[int], None], verbose: bool, retries: int = 0
) -> tune.RunConfig:
    """Configure a new experiment in `directory`. Attempts are named NAME-1, NAME-2 and so on."""
    attempt = 1 + sum(child.name.rpartition("-")[0] == name for child in directory.list_directories())
    return tune.RunConfig(
        name=f"{name}-{attempt}",
        storage_path=directory.path,
        storage_filesystem=directory.filesystem,
        failure_config=tune.FailureConfig(max_failures=retries),
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        callbacks=[ProgressCallback(advance)],
        verbose=int(verbose),
    )


@contextmanager
def configure_tune_output(verbose: bool) -> Iterator[None]:
    """Keep Tune's and Optuna's output off stdout, and let Ctrl-C raise KeyboardInterrupt."""
    _import_tensorboard_writer()
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(level if verbose else logging.ERROR)
    try:
        # Tune's SIGINT handler would make `fit` return as if it had finished.
        with (
            override_environment({"TUNE_DISABLE_SIGINT_HANDLER": "1"}),
            redirect_stdout(sys.stderr if verbose else io.StringIO()),  # Tune prints even with verbose=0
        ):
            yield
    finally:
        optuna.logging.set_verbosity(level)


def _import_tensorboard_writer() -> None:
    """Import tensorboardX without torch, which it would load for one type hint, at 2 s and 400 MB."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            import tensorboardX  # noqa: F401
        finally:
            del sys.modules["torch"]


def to_file_name(trial_name: str) -> str:
    """Return a readable, unique file name for `trial_name`, which may contain any characters."""
    return (
        re.sub(r"[^A-Za-z0-9=.]+", "-", trial_name).strip("-.")[:100] + "-" + compute_digest(trial_name)[:6]
    )
