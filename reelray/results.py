"""The results of commands. Each renders itself as text, and `--json` prints its fields."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from reelray.metrics import MetricResult
from reelray.verdicts import describe_metrics, format_number

METRIC_COLUMNS = ("Target", "Metric", "Held out", "95% interval", "Baseline", "Difference, 95%", "Videos")
_MAX_LISTED_FAILURES = 5
_MAX_LISTED_SUBTITLES = 20


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    """The base of all results. `failures` maps video ids to causes; over `max_failures` is exit status 3."""

    failures: dict[str, str] = field(default_factory=dict)
    max_failures: int = 0

    @property
    def too_many_failures(self) -> bool:
        return len(self.failures) > self.max_failures

    @property
    def exit_status(self) -> int:
        return 3 if self.too_many_failures else 0

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        for line in self.render_lines():
            yield Text(line) if isinstance(line, str) else line
        if self.failures:
            yield Text(f"Failed videos: {len(self.failures):,}")
        for video, cause in list(self.failures.items())[:_MAX_LISTED_FAILURES]:
            yield Text(f"  {video}: {cause}")

    def render_lines(self) -> Iterable[RenderableType]:
        return ()


@dataclass(frozen=True, kw_only=True)
class ExtractResult(CommandResult):
    """The feature set names and video counts of `extract`. A dry run reports the planned changes."""

    features: list[str]
    extracted: int
    up_to_date: int
    pruned: int
    pruned_videos: list[str]  # the ids that --prune deletes from the sets in `features`
    pruned_sets: dict[str, int]  # the superseded sets that --prune deletes, each with its video count
    changed_videos: list[str]  # ids whose earlier features are deleted from every extracted set
    unmatched_subtitles: list[str]  # paths of subtitle files that belong to no video
    stored_as: dict[str, str]  # source id -> stored id, where they differ
    dry_run: bool

    def render_lines(self) -> Iterator[RenderableType]:
        verb, pruned = ("to extract", "to prune") if self.dry_run else ("extracted", "pruned")
        line = f"{', '.join(self.features)}: {self.extracted:,} videos {verb}, {self.up_to_date:,} up to date"
        yield line + (f", {self.pruned:,} {pruned}" if self.pruned else "")
        for name, stored in list(self.stored_as.items())[:1]:
            yield f"{len(self.stored_as):,} videos have other ids here, such as {stored} for {name}."
        for name, count in self.pruned_sets.items():
            yield f"{'To delete' if self.dry_run else 'Deleted'}: the feature set {name}, of {count:,} videos"
        if self.dry_run:
            yield from (f"To delete: the features of {video}" for video in self.pruned_videos)
            yield from (f"To delete: the outdated features of {video}" for video in self.changed_videos)
        if self.unmatched_subtitles:
            yield (
                f"{len(self.unmatched_subtitles):,} subtitle files belong to no video and were not read. "
                "Name each after its video (film.en.srt beside film.mp4):"
            )
            yield from (f"  {path}" for path in self.unmatched_subtitles[:_MAX_LISTED_SUBTITLES])


@dataclass(frozen=True, kw_only=True)
class ScoredResult(CommandResult):
    """Held-out metrics (`figures`) and notes, from `train`, `tune`, `evaluate` or `run`."""

    figures: list[MetricResult]
    notes: list[str]

    def render_lines(self) -> Iterator[RenderableType]:
        if self.figures:
            yield from (f"{target}: {sentence}" for target, sentence in describe_metrics(self.figures))
            yield ""
            header = [*METRIC_COLUMNS, "Replaced model"]
            width = len(header) - all(metric.previous is None for metric in self.figures)
            rows = (format_metric_cells(metric)[:width] for metric in self.figures)
            yield build_table(header[:width], rows)
        yield from self.notes


@dataclass(frozen=True)
class SetSummary:
    name: str
    backbone: str
    sampling: str
    videos: int
    frames: int
    width: int
    arithmetic: list[str]  # the precisions that its videos were extracted in, where recorded

    def format_cells(self) -> list[str]:
        counts = map("{:,}".format, (self.videos, self.frames, self.width))
        return [self.name, self.backbone, self.sampling, *counts, ", ".join(self.arithmetic)]


@dataclass(frozen=True, kw_only=True)
class Status(ScoredResult):
    """A workspace's feature sets, held-out metrics and failures."""

    features: list[SetSummary]
    losses: dict[str, str] = field(default_factory=dict)  # video id -> decode warning

    @property
    def too_many_failures(self) -> bool:
        return False  # the failures are from earlier commands

    def render_lines(self) -> Iterator[RenderableType]:
        header = ("Features", "Backbone", "Sampling", "Videos", "Frames", "Width", "Arithmetic")
        rows = [summary.format_cells() for summary in self.features]
        yield build_table(header, rows) if rows else "No features yet."
        yield ""
        yield from super().render_lines() if self.figures else ["No models yet."]
        if self.losses:
            yield f"Damaged videos, of which a part is used: {len(self.losses):,}"
        for video, warning in list(self.losses.items())[:_MAX_LISTED_FAILURES]:
            yield f"  {video}: {warning}"


@dataclass(frozen=True)
class Check:
    subject: str
    ok: bool
    detail: str  # with the fix, if it is not ok


@dataclass(frozen=True, kw_only=True)
class Diagnosis(CommandResult):
    """The checks of `doctor`. The exit status is 1 if any has failed."""

    checks: list[Check]

    @property
    def exit_status(self) -> int:
        return 0 if all(check.ok for check in self.checks) else 1

    def render_lines(self) -> Iterator[RenderableType]:
        for check in self.checks:
            yield f"{'ok' if check.ok else 'PROBLEM':8}{check.subject}: {check.detail}"


def format_metric_cells(result: MetricResult) -> list[str]:
    """Return the text of `result` for each of `METRIC_COLUMNS`, then the replaced model's value."""

    def format_value(value: float | None) -> str:
        is_rank = result.metric.endswith("rank")
        return f"{round(value, 1):g}" if value is not None and is_rank else format_number(value)

    value, low, high = map(format_value, (result.value, result.low, result.high))
    interval = "" if result.low is None else f"{low} to {high}"
    baseline = "" if result.baseline is None else f"{format_value(result.baseline)} ({result.baseline_name})"
    bounds = [bound for bound in (result.lead_low, result.lead_high) if bound is not None]
    difference = " to ".join("+" * (bound >= 0) + format_value(bound) for bound in bounds)
    previous = "" if result.previous is None else format_value(result.previous)
    return [result.target, result.metric, value, interval, baseline, difference, f"{result.rows:,}", previous]


def format_timestamp(seconds: float) -> str:
    """Format `seconds` as M:SS or H:MM:SS."""
    minutes, remainder = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02d}:{remainder:02d}"
        if minutes >= 60
        else f"{minutes}:{remainder:02d}"
    )


def build_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    """Build a table of plain-text cells, so that brackets in users' names are not parsed as markup."""
    result = Table(*(Column(Text(name)) for name in header), box=None, pad_edge=False)
    for row in rows:
        result.add_row(*map(Text, row))
    return result
