"""`reelray predict`."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd
from rich.console import RenderableType

from cluster.session import check_persistent
from footage.catalog.sources import Catalog
from footage.catalog.tables import encode_dataframe
from footage.errors import InputError
from footage.features.mediaeval import encode_run_file
from footage.features.store import FeatureSet
from footage.io.storage import Location, PathLike
from reelray.api import expose_command
from reelray.models.predictor import Predictions, Predictor, open_predictor
from reelray.reporting.predictions import compare_top_videos, make_unique_name, summarize_predictions
from reelray.results import CommandResult, build_table
from reelray.settings.predict import PredictSettings
from reelray.workspace.dataset import read_catalog
from reelray.workspace.opening import open_workspace

_MAX_DISPLAYED_ROWS = 20
_MAX_TIMELINE_VIDEOS = 1000  # for an HTML page without --timeline


@dataclass(frozen=True, kw_only=True)
class PredictResult(CommandResult):
    table: pd.DataFrame  # `video`, each target under its own name, then extras
    targets: list[str]
    timeline: pd.DataFrame | None = None
    files: list[str] = field(default_factory=list)

    def render_lines(self) -> Iterator[RenderableType]:
        rows = []
        for video in summarize_predictions(self.table.head(_MAX_DISPLAYED_ROWS), self.targets):
            cells = {**video.estimates, **video.classes}
            rows.append([video.video, *(str(cells.get(target, "")) for target in self.targets)])
        yield build_table(["video", *self.targets], rows)
        if len(self.table) > _MAX_DISPLAYED_ROWS:
            yield f"... and {len(self.table) - _MAX_DISPLAYED_ROWS:,} more"
        if any("low" in fields for fields in self.table.attrs["fields"].values()):
            yield "Nine in ten true values lie within the range in brackets."
        yield from compare_top_videos(self.table, self.targets)
        yield f"Wrote {', '.join(self.files)}" if self.files else "Add -o FILE to save every row and column."


@expose_command
def predict(source: PathLike, *, workspace: PathLike, settings: PredictSettings) -> PredictResult:
    predictor = open_predictor(open_workspace(workspace))
    catalog = read_catalog(source, settings)
    output = resolve_output(settings.output, catalog) if settings.output else None
    if not predictor.has_scores and (settings.timeline or settings.format == "mediaeval"):
        raise InputError("--timeline and --format mediaeval need a score. Run `reelray tune` first.")
    if settings.timeline and not predictor.has_timelines:
        raise InputError("--timeline needs features of frames, and these scores were tuned on none.")

    if output and output.suffix == ".html" and settings.format == "table":
        predictions, page = _predict_with_page(predictor, catalog, settings)
        files = {output: page}
    else:
        with_classes = settings.format == "table"
        predictions = predictor.predict(
            catalog, settings, with_classes=with_classes, with_timeline=settings.timeline
        )
        files = dict(_serialize_predictions(predictions, output, settings.format)) if output else {}
    for file, data in files.items():
        file.write_bytes(data)
    return PredictResult(**vars(predictions), files=list(map(str, files)), max_failures=settings.max_failures)


def _predict_with_page(
    predictor: Predictor, catalog: Catalog, settings: PredictSettings
) -> tuple[Predictions, bytes]:
    from reelray.reporting.comparison import make_thumbnail_strips, render_comparison_page  # loads matplotlib

    thumbnails: dict[tuple[str, float], str] = {}
    with_timeline = settings.timeline or (predictor.has_timelines and len(catalog) <= _MAX_TIMELINE_VIDEOS)

    def add_thumbnails(features: FeatureSet) -> None:
        thumbnails.update(make_thumbnail_strips(features))

    predictions = predictor.predict(catalog, settings, with_timeline=with_timeline, on_frames=add_thumbnails)
    title = Location.from_path(catalog.name).name
    table, targets, timeline = predictions.table, predictions.targets, predictions.timeline
    return predictions, render_comparison_page(title, table, targets, timeline, thumbnails).encode()


def resolve_output(path: str, catalog: Catalog) -> Location:
    """Return the location of `path`. Raises InputError if writing it would overwrite `catalog`."""
    output = Location.from_path(path)
    check_persistent(output)
    if str(output) in (catalog.name, *(sheet.table.name for sheet in catalog.sheets)):
        raise InputError(f"--output would overwrite {output}, which is an input. Name another file.")
    return output


def _serialize_predictions(
    result: Predictions, output: Location, file_format: str
) -> Iterator[tuple[Location, bytes]]:
    stem, suffix = posixpath.splitext(output.name)
    used_labels: list[str] = []

    def make_sibling_path(label: str) -> Location:
        used_labels.append(make_unique_name(re.sub(r"[^\w-]+", "-", label), used_labels))
        return output.parent / f"{stem}-{used_labels[-1]}{suffix}"

    if file_format == "table":
        yield output, encode_dataframe(result.table, output.suffix)
    else:
        for target in result.targets:
            rows = result.table.dropna(subset=target)
            path = make_sibling_path(target) if len(result.targets) > 1 else output
            yield path, encode_run_file(rows["video"], rows[target])
    if result.timeline is not None:
        yield make_sibling_path("timeline"), encode_dataframe(result.timeline, output.suffix)
