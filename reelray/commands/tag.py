"""`reelray tag`."""

import numpy as np
import pandas as pd

from footage.catalog.tables import encode_dataframe
from footage.encoders.names import DEFAULT_BACKBONE
from footage.errors import InputError
from footage.io.storage import PathLike
from reelray.api import expose_command
from reelray.commands.extract import extract_catalog
from reelray.commands.predict import PredictResult, resolve_output
from reelray.embedding.zero_shot import predict_zero_shot
from reelray.extraction.requests import RequestedSet, resolve_requested_sets
from reelray.reporting.predictions import build_prediction_table
from reelray.retrieval.searcher import select_default_features
from reelray.settings.extract import ExtractSettings
from reelray.settings.predict import TagSettings
from reelray.workspace.dataset import read_catalog
from reelray.workspace.feature_sets import has_text_encoder, open_feature_set
from reelray.workspace.layout import Workspace
from reelray.workspace.matching import match_features
from reelray.workspace.opening import lock_workspace, plan_workspace


@expose_command
def tag(source: PathLike, *, workspace: PathLike, settings: TagSettings) -> PredictResult:
    """Classify the videos of `source` zero-shot. They are extracted into `workspace`, for later calls.

    Returns:
        A result whose `table` has a row per video, with the columns `video`, `tag` and `tag_p_CLASS`.

    Raises:
        InputError: There are under two `classes`, the backbone has no text encoder, or no video is usable.
    """
    catalog = read_catalog(source, settings)
    output = resolve_output(settings.output, catalog) if settings.output else None
    requested = _select_feature_sets(plan_workspace(workspace), settings)
    with lock_workspace(workspace) as locked_workspace:
        extracted = extract_catalog(locked_workspace, catalog, requested, settings.to_stage(ExtractSettings))
        selected = select_default_features([open_feature_set(locked_workspace, r.name) for r in requested])
    (features,) = match_features(catalog, {selected.name: selected}, for_training=False).sets.values()
    ids = [video for video in catalog.ids if video in features]
    if not ids:
        video, cause = next(iter(extracted.failures.items()))
        raise InputError(f"No video of {catalog.name} can be used. {video}: {cause}")

    probabilities = predict_zero_shot(features, ids, settings.classes, settings.device)
    table = pd.DataFrame(probabilities, ids, [f"p_{name}" for name in settings.classes])
    table.insert(0, "tag", np.array(settings.classes)[probabilities.argmax(axis=1)])
    failures = {video: cause for video, cause in extracted.failures.items() if video not in features}
    table, targets = build_prediction_table(catalog.ids, [("tag", table)], failures)
    if output is not None:
        output.write_bytes(encode_dataframe(table, output.suffix))
    files = [] if output is None else [str(output)]
    return PredictResult(
        table=table, targets=targets, files=files, failures=failures, max_failures=settings.max_failures
    )


def _select_feature_sets(workspace: Workspace, settings: TagSettings) -> list[RequestedSet]:
    """Return the feature sets of `workspace`, plus the default backbone's if none has a text encoder."""
    requested = resolve_requested_sets(workspace, settings.to_stage(ExtractSettings))
    if any(has_text_encoder(request.spec) for request in requested):
        return requested
    if settings.backbones:
        raise InputError(
            f"The backbone {settings.backbones[0]!r} cannot read class names. Use an open_clip model."
        )
    added = resolve_requested_sets(workspace, settings.to_stage(ExtractSettings, backbones=DEFAULT_BACKBONE))
    return list({request.name: request for request in (*requested, *added)}.values())
