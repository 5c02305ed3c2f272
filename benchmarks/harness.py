"""Measure calls and whole processes, and write the results into the docs."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from footage.encoders.backbones import find_backbone
from footage.encoders.text import TextEncoder

ROOT = Path(__file__).parents[1]
REELRAY = [sys.executable, "-m", "reelray"]


@dataclass(frozen=True)
class Usage:
    seconds: float
    largest_gb: float  # peak resident memory of the largest process in the tree
    driver_gb: float  # peak resident memory of the root process


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="use tiny inputs, as a smoke test")
    return parser


def fetch_models(*backbones: str) -> None:
    """Download, convert and calibrate `backbones`, so that none of these steps is timed."""
    for name in backbones:
        replace(find_backbone(name), precision="auto").start_engine("cpu", 1)
    for name in {"clip", "siglip2"} & set(backbones):
        TextEncoder(name, device="cpu")


def time_call(call: Callable[..., object], *arguments: object) -> float:
    """Return the wall-clock seconds of `call(*arguments)`."""
    start_time = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start_time


def read_peak_gb() -> float:
    """Return the peak resident memory of this process."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def measure_process(command: Sequence[object]) -> Usage:
    """Run `command` and measure it from process start to exit."""
    peaks: dict[int, int] = {}  # bytes, by process id
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log, cwd=ROOT)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for member in (process, *process.children(recursive=True)):
                    peaks[member.pid] = max(peaks.get(member.pid, 0), member.memory_info().rss)
            with suppress(psutil.TimeoutExpired):
                process.wait(timeout=min(0.02 + (time.perf_counter() - start_time) / 20, 1))
        seconds = time.perf_counter() - start_time
        if process.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()[-3000:]}")
    return Usage(seconds, max(peaks.values(), default=0) / 1e9, peaks.get(process.pid, 0) / 1e9)


def publish_table(
    name: str, header: Sequence[str], rows: Iterable[Sequence[object]], *, quick: bool, gpu: str | None = None
) -> None:
    """Print a table and, unless `quick`, write it into the docs between the `bench:NAME` marks."""
    table = "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
    machine = f"one {gpu} and {describe_cpu()}" if gpu else describe_cpu()
    captioned_table = f"{table}\n\nMeasured on {machine}."
    print(f"\n{name}\n\n{captioned_table}", flush=True)
    if quick:
        return
    block = re.compile(rf"(?<=<!-- bench:{name} -->\n).*?(?=<!-- /bench -->)", re.DOTALL)
    for page in (ROOT / "docs").glob("*.md"):
        if block.search(text := page.read_text()):
            replacement = table if machine in text.partition("<!-- bench:")[0] else captioned_table
            page.write_text(block.sub(replacement + "\n", text, count=1))


def describe_cpu() -> str:
    info = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", info, re.MULTILINE))
    cpu = f"{fields.get('model name', os.uname().machine)} (family {fields.get('cpu family', '?')})"
    core_count = len(os.sched_getaffinity(0))
    bfloat16 = "with bf16" if "bf16" in info else "without bf16"
    return f"{core_count} core{'s' * (core_count > 1)} of {cpu}, {bfloat16}"
