"""`reelray train` and `reelray sweep`."""

from collections.abc import Sequence

import numpy as np

from cluster.session import share_ray_session
from footage.io.storage import PathLike
from reelray.api import expose_command
from reelray.models.columns import ModelSettings, check_columns
from reelray.models.job import plan_job
from reelray.models.publishing import make_requests, update_model, update_models
from reelray.results import ScoredResult
from reelray.settings.train import SweepSettings, TrainSettings
from reelray.workspace.dataset import choose_dataset
from reelray.workspace.models import SavedModel
from reelray.workspace.opening import lock_workspace, open_workspace


@expose_command
def train(catalog: PathLike | None = None, *, workspace: PathLike, settings: TrainSettings) -> ScoredResult:
    return fit_catalog(catalog, workspace, settings)


@expose_command
def sweep(catalog: PathLike | None = None, *, workspace: PathLike, settings: SweepSettings) -> ScoredResult:
    with lock_workspace(open_workspace(workspace).root if catalog is None else workspace) as opened:
        dataset = choose_dataset(opened, catalog, settings)
        check_columns(settings, dataset.catalog)
        job = plan_job(opened, dataset, settings)
        model = update_model(job)
        training_ids = [job.catalog.ids[row] for row in np.flatnonzero(~job.split.test).tolist()]
        opened.sweep_settings.write_json(
            model.evaluation.details["best_settings"] | {"chosen_on": training_ids}
        )
    return summarize_models([model])


def fit_catalog(catalog: PathLike | None, workspace: PathLike, settings: ModelSettings) -> ScoredResult:
    """Bring the models that `settings` names up to date with `catalog`, or with the saved catalog."""
    with (
        lock_workspace(open_workspace(workspace).root if catalog is None else workspace) as opened,
        share_ray_session(),
    ):
        dataset = choose_dataset(opened, catalog, settings)
        requests = make_requests(opened, dataset.catalog, [settings])
        return summarize_models(update_models(opened, dataset, requests))


def summarize_models(models: Sequence[SavedModel]) -> ScoredResult:
    metrics = [metric for model in models for metric in model.figures]
    return ScoredResult(figures=metrics, notes=[note for model in models for note in model.notes])
