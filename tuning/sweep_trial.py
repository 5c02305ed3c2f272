"""One trial of a sweep: a Ray Train run, reported to Tune an epoch at a time."""

import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from ray import tune

from cluster.placement import Placement
from cluster.runs import TrainingRun
from cluster.training import train_on_ray
from footage.io.storage import Location
from semnet.history import Epoch, find_best_epoch

METRIC = "best_validation_loss"


def round_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Round floats to two significant digits, so that a trial's name and flags are short and exact."""
    return {
        name: float(f"{value:.2g}") if isinstance(value, float) else value
        for name, value in sorted(settings.items())
    }


class SweepTrainable(tune.Trainable):
    """Stops its run with a stop file and waits for it, since a killed run would keep its workers."""

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        base: TrainingRun,
        directory: Location,
        placement: Placement,
        checkpoint_seconds: float,
    ) -> None:
        self._base = base
        self._directory = directory
        self._placement = placement
        self._checkpoint_seconds = checkpoint_seconds
        self._executor = ThreadPoolExecutor(1)
        self._start_training(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._start_training(new_config)
        return True

    def step(self) -> dict[str, Any]:
        epoch = self.iteration + 1
        # An epoch is reported after the next one ends, so that `done` is known for the last epoch.
        while len(self._history) <= epoch + 1 and not self._training.done():
            wait([self._training], timeout=0.1)
        history = self._training.result() if self._training.done() else self._history
        reported = history[: epoch + 1]
        best = reported[find_best_epoch(reported)].validation_loss
        return {METRIC: best, **reported[-1]._asdict(), "done": epoch + 1 >= len(history)}

    def cleanup(self) -> None:
        if not self._training.done():
            self._stop_file.write_bytes(b"")
            wait([self._training])
            self._stop_file.delete()

    def _start_training(self, config: dict[str, Any]) -> None:
        self._history: list[Epoch] = []
        self._stop_file = self._directory / f"stop-{uuid.uuid4().hex}"
        self._training = self._executor.submit(
            self._complete_run, self._base.with_settings(**round_settings(config))
        )

    def _complete_run(self, run: TrainingRun) -> list[Epoch]:
        if not run.is_finished():
            train_on_ray(
                [run],
                self._directory / run.directory.name,
                self._placement,
                checkpoint_seconds=self._checkpoint_seconds,
                listener=lambda _, history: setattr(self, "_history", history),
                stop_file=self._stop_file,
            )
        return run.read_result().history
