"""The code that a Tune worker runs for a grid, separate so that workers need not import Optuna."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ray import tune

from footage.io.arrays import pack_arrays
from footage.io.storage import Location

METRIC = "spearman"

type Params = dict[str, str | int | float]


class TrialResult(Protocol):
    """A dataclass of arrays."""

    def get_score(self) -> float: ...


@dataclass(frozen=True)
class GridTrial:
    """A unit of work that scores several points, such as every alpha of a regularization path."""

    name: str
    params: Params  # shared by all of its points
    run: Callable[[], TrialResult]

    @property
    def key(self) -> tuple[Any, ...]:
        return to_params_key(self.params)


def to_params_key(params: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(sorted(params.items()))


class GridTrainable(tune.Trainable):
    """One step that runs the trial with the given parameters, and saves its result."""

    def setup(self, config: Params, trials: Mapping[Any, tuple[GridTrial, Location]]) -> None:  # type: ignore[override]
        self._trials = trials

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        trial, file = self._trials[to_params_key(self.config)]
        result = trial.run()
        file.write_bytes(pack_arrays(vars(result)))
        return {METRIC: result.get_score(), "done": True}
