"""`reelray tune`."""

from footage.io.storage import PathLike
from reelray.api import expose_command
from reelray.commands.train import fit_catalog
from reelray.models.publishing import FitRequest, restore_settings, update_models
from reelray.results import ScoredResult
from reelray.settings.base import DeviceSettings
from reelray.settings.train import TrainSettings
from reelray.settings.tune import TuneSettings
from reelray.workspace.dataset import Dataset
from reelray.workspace.layout import Workspace
from reelray.workspace.models import SavedModel


@expose_command
def tune(catalog: PathLike | None = None, *, workspace: PathLike, settings: TuneSettings) -> ScoredResult:
    return fit_catalog(catalog, workspace, settings)


def refit_model(workspace: Workspace, dataset: Dataset, model: SavedModel, settings: DeviceSettings) -> None:
    """Fit `model` again on `dataset` with its saved settings. `settings` gives only the compute options."""
    overrides = settings.to_stage(TuneSettings) if model.stage == "tune" else settings.to_stage(TrainSettings)
    request = FitRequest(restore_settings(model, overrides), model.targets)
    update_models(workspace, dataset, [request], model.features)
