"""Progress on stderr: a live bar on a terminal, and otherwise a periodic log line."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

_LOG_SECONDS = 10  # the minimum interval between log lines
_WARMUP_SECONDS = 3


def log_message(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass
class ProgressMeter:
    """Counts completed items. The remaining time is estimated from their cost, which defaults to 1 each."""

    total: int
    unit: str
    total_cost: float
    completed: int = 0
    completed_cost: float = 0
    start_time: float = field(default_factory=time.monotonic)
    baseline: tuple[float, int, float] | None = None  # the time, count and cost at the first update

    def advance(self, count: int = 1, cost: float | None = None) -> None:
        self.completed += count
        self.completed_cost += count if cost is None else cost
        if self.completed and not self.baseline:
            self.baseline = time.monotonic(), self.completed, self.completed_cost

    def __str__(self) -> str:
        now = time.monotonic()
        count = f"{self.completed:,}/{self.total:,}"
        if not self.baseline:
            return f"{count}, starting the workers ({now - self.start_time:.0f} s)"
        baseline_time, baseline_count, baseline_cost = self.baseline  # excludes start-up from the rate
        elapsed, cost = now - baseline_time, self.completed_cost - baseline_cost
        if elapsed < _WARMUP_SECONDS or cost <= 0:
            return count
        rate = (self.completed - baseline_count) / elapsed
        remaining = timedelta(seconds=round(max(self.total_cost - self.completed_cost, 0) * elapsed / cost))
        return f"{count}, {rate:,.{0 if rate >= 100 else 2}f} {self.unit}/s, {remaining} left"


@contextmanager
def show_progress(
    description: str, total: int, unit: str, *, cost: float | None = None, quiet_if_quick: bool = False
) -> Iterator[Callable[..., None]]:
    """Report progress through `total` items of total `cost`. Yield `ProgressMeter.advance`."""
    meter = ProgressMeter(total, unit, total if cost is None else cost)
    with (_show_live_bar if sys.stderr.isatty() else _log_periodically)(description, meter):
        yield meter.advance
    seconds = time.monotonic() - meter.start_time
    if seconds >= _WARMUP_SECONDS or not quiet_if_quick:
        log_message(f"{description}: {meter.completed:,} {unit} in {seconds:.1f} s")


@contextmanager
def _show_live_bar(description: str, meter: ProgressMeter) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def render() -> Table:
        line = Table.grid(padding=(0, 1))
        progress_bar = ProgressBar(meter.total, meter.completed, width=24, pulse=not meter.completed)
        line.add_row(Text(description), progress_bar, Text(str(meter)))
        return line

    with Live(console=Console(stderr=True), get_renderable=render, transient=True, redirect_stdout=False):
        yield


@contextmanager
def _log_periodically(description: str, meter: ProgressMeter) -> Iterator[None]:
    stop_event = threading.Event()

    def log_until_stopped() -> None:
        while not stop_event.wait(max(_LOG_SECONDS, min((time.monotonic() - meter.start_time) / 10, 120))):
            log_message(f"{description}: {meter}")

    threading.Thread(target=log_until_stopped, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
