"""`reelray evaluate`."""

from footage.catalog.splits import hash_group_names
from footage.errors import InputError
from footage.io.storage import PathLike
from reelray.api import expose_command
from reelray.extraction.inference import InferenceVideos, extract_for_inference
from reelray.models.evaluate import evaluate_model
from reelray.results import ScoredResult
from reelray.settings.predict import EvaluateSettings
from reelray.workspace.dataset import Dataset, read_catalog, with_saved_columns
from reelray.workspace.matching import count_trained_copies
from reelray.workspace.models import TRAINED_ON_FILE, SavedModel, require_current_models
from reelray.workspace.opening import open_workspace
from reelray.workspace.split import get_group_names


@expose_command
def evaluate(source: PathLike, *, workspace: PathLike, settings: EvaluateSettings) -> ScoredResult:
    opened = open_workspace(workspace)
    trained = require_current_models(opened)
    catalog = read_catalog(source, settings)
    models = [model for model in trained if any(map(catalog.has_column, model.columns))]
    if not models:
        columns = ", ".join(column for model in trained for column in model.columns)
        raise InputError(f"{catalog.name} has none of the trained columns. Add one of: {columns}.")
    group = with_saved_columns(opened, Dataset(catalog, settings.group)).group

    metrics = []
    notes = []
    with extract_for_inference(opened, catalog, [model.features for model in models], settings) as new:
        groups = hash_group_names(get_group_names(Dataset(new.catalog, group), new.fingerprints))
        for model in models:
            evaluation = evaluate_model(
                model, new.catalog, new.get_features(model.features), groups, settings.device
            )
            metrics += evaluation.figures
            notes += evaluation.notes
        if trained_count := max(_count_trained_videos(model, new) for model in models):
            notes.append(
                f"{trained_count:,} of these {len(new.catalog):,} videos were trained on, so the figures "
                "are too good. For held-out figures, see `reelray status`."
            )
    return ScoredResult(
        figures=metrics, notes=notes, failures=new.failures, max_failures=settings.max_failures
    )


def _count_trained_videos(model: SavedModel, new: InferenceVideos) -> int:
    """Match by content, so that a renamed copy counts, or by id if the features were imported."""
    trained = model.read_json(TRAINED_ON_FILE)
    if any(spec.backbone for spec in model.features.values()):
        return count_trained_copies(model.workspace, trained["fingerprints"], new.files)
    return len(set(trained["videos"]) & set(new.catalog.ids))
