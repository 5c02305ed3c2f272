"""The HTML report of a workspace."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from markupsafe import Markup

from footage.errors import DamagedFileError
from reelray.metrics import MetricResult
from reelray.reporting.render import render_template
from reelray.results import Status, format_metric_cells
from reelray.verdicts import describe_metrics
from reelray.versions import get_library_versions
from reelray.workspace.layout import Workspace
from reelray.workspace.models import SavedModel

_MAX_LISTED_FAILURES = 200
_BOUNDED_METRICS = "F1", "accuracy", "R@", "Spearman"


def render_report(
    workspace: Workspace, status: Status, models: Sequence[SavedModel], sections: Sequence[Markup]
) -> str:
    settings = {}
    with suppress(FileNotFoundError, DamagedFileError):
        settings["extract"] = workspace.extraction_settings.read_json()
    settings |= {f"{model.stage}: {', '.join(model.columns)}": model.settings for model in models}
    return render_template(
        "reporting/templates/report.html",
        title=workspace.root.name,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        synthetic=workspace.demo_clips.exists(),
        status=status,
        videos=max((features.videos for features in status.features), default=0),
        models=models,
        verdicts=describe_metrics(status.figures),
        results=[(format_metric_cells(result), _compute_bar_positions(result)) for result in status.figures],
        sections=sections,
        failures=list(status.failures.items())[:_MAX_LISTED_FAILURES],
        losses=list(status.losses.items())[:_MAX_LISTED_FAILURES],
        settings=settings,
        versions=get_library_versions(),
    )


def _compute_bar_positions(result: MetricResult) -> dict[str, float] | None:
    """Return the positions of `result` on a [0, 1] bar, in percent; None unless higher is better."""
    if result.value is None or not any(name in result.metric for name in _BOUNDED_METRICS):
        return None
    marks = {"value": result.value, "low": result.low, "high": result.high, "baseline": result.baseline}
    return {name: 100 * min(max(mark, 0), 1) for name, mark in marks.items() if mark is not None}
