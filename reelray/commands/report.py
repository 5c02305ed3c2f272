"""`reelray report`."""

from collections.abc import Iterator
from dataclasses import dataclass

from footage.io.storage import PathLike
from reelray.api import expose_command
from reelray.results import CommandResult
from reelray.settings.inspection import ReportSettings
from reelray.summary import write_report
from reelray.workspace.opening import open_workspace


@dataclass(frozen=True, kw_only=True)
class ReportResult(CommandResult):
    report: str

    def render_lines(self) -> Iterator[str]:
        yield f"Report: {self.report}"


@expose_command
def report(*, workspace: PathLike, settings: ReportSettings) -> ReportResult:
    opened_workspace = open_workspace(workspace)
    write_report(opened_workspace)
    return ReportResult(report=str(opened_workspace.report))
