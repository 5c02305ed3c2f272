"""Measure the peak memory of `reelray tune` with all five models, over all Ray processes. Target: 8 GB."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import REELRAY, create_parser, publish_table
from benchmarks.linear_data import create_score_workspace


def measure_tree_bytes(process: psutil.Process) -> int:
    """Sum the proportional set sizes of `process` and its descendants, so that shared pages count once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_full_info().pss
    return total


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    row_count, column_count = (1200, 16) if quick else (80_000, 2048)
    with tempfile.TemporaryDirectory() as scratch:
        catalog, workspace = create_score_workspace(Path(scratch), row_count, column_count)
        start_time, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen([*REELRAY, "tune", catalog, "-w", workspace, "--score", "memorability"])
        while process.poll() is None:
            peak_bytes = max(peak_bytes, measure_tree_bytes(process))
            time.sleep(0.25)
        seconds = time.perf_counter() - start_time
    if process.returncode:
        sys.exit(process.returncode)
    row = f"{row_count:,} x {column_count:,}", f"{seconds:.0f}", f"{peak_bytes / 1e9:.1f}"
    publish_table("linear-memory", ("Features", "Seconds", "Peak GB"), [row], quick=quick)


if __name__ == "__main__":
    main()
