"""Keep a workspace's models up to date: fit only when the inputs have changed, then publish atomically."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cluster.session import is_on_cluster, open_ray_session, share_ray_session
from footage.catalog.sources import Catalog
from footage.progress import log_message
from reelray.models.columns import ModelSettings, add_implied_columns, check_columns
from reelray.models.job import FitJob, plan_job
from reelray.settings.tune import TuneSettings
from reelray.workspace.dataset import Dataset
from reelray.workspace.layout import Workspace
from reelray.workspace.models import (
    CATALOG_FILE,
    TRAINED_ON_FILE,
    SavedModel,
    Target,
    load_current_models,
    publish_model,
    save_model,
)
from reelray.workspace.split import save_split


class FitRequest(NamedTuple):
    settings: ModelSettings
    targets: list[Target] | None = None  # that the model will serve; by default all that `settings` names


def make_requests(
    workspace: Workspace, catalog: Catalog, stage_settings: Sequence[ModelSettings], *, required: bool = True
) -> list[FitRequest]:
    """Return validated requests for the targets that are named or, if none is, for the current models.

    With `required`, raises InputError if that leaves nothing to fit.
    """
    named = [settings for settings in stage_settings if settings.has_targets]
    requests = []
    if not named:
        requests = [r for settings in stage_settings for r in _request_refits(workspace, catalog, settings)]
    if named or (required and not requests):
        requests = [FitRequest(add_implied_columns(s, catalog)) for s in named or stage_settings]
    for request in requests:
        check_columns(request.settings, catalog)
    return requests


def _request_refits(workspace: Workspace, catalog: Catalog, settings: ModelSettings) -> Iterator[FitRequest]:
    stage = "tune" if isinstance(settings, TuneSettings) else "train"
    for model in (model for model in load_current_models(workspace) if model.stage == stage):
        columns = {metric.target for metric in model.evaluation.figures} | set(model.columns)
        name = model.columns[0]
        if missing := sorted(column for column in columns if not catalog.has_column(column)):
            log_message(f"{catalog.name} has no column {missing[0]!r}, so the model of {name!r} is kept.")
        else:
            yield FitRequest(restore_settings(model, settings), model.targets)


def restore_settings(model: SavedModel, overrides: ModelSettings) -> ModelSettings:
    """Return the settings that `model` was fitted with, except those given explicitly in `overrides`."""
    settings_class = type(overrides)
    defaults = settings_class.model_construct().model_dump(mode="json")
    saved = {
        name: value
        for name, value in model.settings.items()
        if name in defaults and name not in settings_class.incidental_fields and value != defaults[name]
    }
    return settings_class.from_options(saved | overrides.explicit_values)


def update_models(
    workspace: Workspace,
    dataset: Dataset,
    requests: Sequence[FitRequest],
    extracted_names: Collection[str] = (),
) -> list[SavedModel]:
    return [
        update_model(plan_job(workspace, dataset, r.settings, extracted_names), r.targets) for r in requests
    ]


def update_model(job: FitJob, targets: list[Target] | None = None) -> SavedModel:
    """Fit `job` unless its model is up to date. Earlier models serve until the new one is complete."""
    workspace, targets = job.workspace, targets or job.targets
    if model := find_up_to_date_model(job):
        log_message(f"{job.stage}: up to date")
        model = replace(model, targets=[t for t in model.targets if t not in targets] + targets)
    else:
        model = _fit_and_save(job, targets)
    workspace.catalog.write_bytes(job.dataset.to_bytes())
    save_split(workspace, replace(job.dataset, catalog=job.catalog), job.fingerprints, job.split)
    publish_model(workspace, model)
    keys = {current.key for current in load_current_models(workspace)}
    for directory in job.log_directory.parent.list_directories():
        if directory.name not in keys:
            directory.delete()
    return model


def find_up_to_date_model(job: FitJob) -> SavedModel | None:
    for model in load_current_models(job.workspace):
        if job.settings.force or model.key != job.key:
            continue
        if not model.complete:
            log_message(f"{job.stage}: a trial failed last time, so it is tried again.")
        elif damage := model.find_damaged_files():
            log_message(f"{job.stage}: {damage[0].file} {damage[0].problem}, so the model is fitted again.")
        else:
            return model
    return None


def check_workspace_access(workspace: Workspace, verbose: bool) -> None:
    """On a cluster, raise an error unless every node can reach the workspace."""
    if is_on_cluster():
        from cluster.storage_check import check_storage_access

        with open_ray_session(verbose=verbose):
            check_storage_access(workspace.root, [])


def _fit_and_save(job: FitJob, targets: list[Target]) -> SavedModel:
    from reelray.models.execution import execute_job  # a model that is up to date needs none of its libraries

    if job.settings.force:
        job.log_directory.delete()
    with share_ray_session():
        check_workspace_access(job.workspace, job.settings.verbose)
        result = execute_job(job)
    fingerprints = [job.fingerprints[video] for video in job.catalog.ids if video in job.fingerprints]
    trained_on = json.dumps({"videos": job.catalog.ids, "fingerprints": fingerprints}, ensure_ascii=False)
    return save_model(
        job.workspace,
        result.files | {TRAINED_ON_FILE: trained_on.encode(), CATALOG_FILE: job.dataset.to_bytes()},
        stage=job.stage,
        key=job.key,
        targets=targets,
        settings=job.settings.model_dump(mode="json") | result.resolved_settings,
        features={name: features.spec for name, features in job.features.items() if not features.spec.views},
        videos=len(job.catalog),
        evaluation=result.evaluation,
        complete=result.is_complete,
    )
