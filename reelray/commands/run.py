"""`reelray run`: the main job."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType

from cluster.session import share_ray_session
from footage.catalog.sources import Catalog
from footage.errors import InputError, suggest_choice
from footage.io.storage import PathLike
from reelray.api import expose_command
from reelray.commands.extract import extract_catalog
from reelray.commands.train import summarize_models
from reelray.extraction.requests import resolve_requested_sets
from reelray.models.job import plan_job
from reelray.models.publishing import find_up_to_date_model, make_requests, update_models
from reelray.results import ExtractResult, ScoredResult
from reelray.settings.extract import ExtractSettings
from reelray.settings.run import RunSettings
from reelray.settings.train import TrainSettings
from reelray.settings.tune import TuneSettings
from reelray.summary import write_report
from reelray.workspace.dataset import choose_dataset
from reelray.workspace.feature_sets import open_feature_sets
from reelray.workspace.opening import lock_workspace, plan_workspace


@dataclass(frozen=True, kw_only=True)
class RunResult(ScoredResult):
    extraction: ExtractResult
    report: str | None  # None after a dry run
    serve: str = ""  # the command that opens the page, after the demo

    def render_lines(self) -> Iterator[RenderableType]:
        yield from self.extraction.render_lines()
        yield from super().render_lines()
        if self.report:
            yield f"Report: {self.report}"
        if self.serve:
            yield f"To search and play the clips in a browser, run: {self.serve}"


@expose_command
def run(source: PathLike, *, workspace: PathLike, settings: RunSettings) -> RunResult:
    planned = plan_workspace(workspace)
    dataset = choose_dataset(planned, source, settings)
    # A count that suits extraction would leave each training worker a row or two, so it is only a limit here.
    limits: dict[str, Any] = {"workers": None, "max_workers": settings.worker_limit}
    first_set = {"features": settings.features[:1]} if settings.features else {}
    stage_settings = (
        settings.to_stage(TrainSettings, **limits, **first_set),
        settings.to_stage(TuneSettings, **limits),
    )
    requests = make_requests(planned, dataset.catalog, stage_settings, required=False)
    stages = ["tune" if isinstance(request.settings, TuneSettings) else "train" for request in requests]
    extraction = settings.to_stage(ExtractSettings)
    requested = resolve_requested_sets(planned, extraction, semnet="train" in stages, scores="tune" in stages)
    names = [requested_set.name for requested_set in requested]
    available_names = [*open_feature_sets(planned), *names]
    for name in settings.features:
        if name not in available_names:
            raise InputError(
                f"There will be no feature set {name!r}. {suggest_choice(name, available_names)}"
            )

    if settings.dry_run:
        extracted = extract_catalog(planned, dataset.catalog, requested, extraction)
        is_unchanged = extracted.up_to_date and not extracted.extracted
        states = dict.fromkeys(stages, "up to date")
        for stage, request in zip(stages, requests, strict=True):
            job = plan_job(planned, dataset, request.settings, names) if is_unchanged else None
            if job is None or not find_up_to_date_model(job):
                states[stage] = "to fit"
        outcome = ScoredResult(figures=[], notes=[f"{stage}: {state}" for stage, state in states.items()])
    else:
        with lock_workspace(workspace) as opened, share_ray_session():
            extracted = extract_catalog(opened, dataset.catalog, requested, extraction)
            with _report_extraction_failures(dataset.catalog, extracted.failures):
                outcome = summarize_models(update_models(opened, dataset, requests, names))
            write_report(opened, only_if_changed=True)
    return RunResult(
        figures=outcome.figures,
        notes=outcome.notes,
        extraction=extracted,
        report=None if settings.dry_run else str(planned.report),
        failures=extracted.failures,
        max_failures=settings.max_failures,
    )


@contextmanager
def _report_extraction_failures(catalog: Catalog, failures: Mapping[str, str]) -> Iterator[None]:
    """Prefix an InputError with the extraction's failures, which are its likely cause."""
    try:
        yield
    except InputError as error:
        if not failures:
            raise
        video, cause = next(iter(failures.items()))
        consequence = "" if len(failures) == len(catalog) else f" {error}"
        raise InputError(
            f"{len(failures):,} of the {len(catalog):,} videos of {catalog.name} could not be read, such as "
            f"{video}: {cause.rstrip('.')}.{consequence}"
        ) from error
