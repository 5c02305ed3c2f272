"""Measure each command's latency on the demo's workspace."""

import tempfile
from pathlib import Path

from benchmarks.corpus import create_scene
from benchmarks.harness import REELRAY, create_parser, fetch_models, measure_process, publish_table
from reelray.commands.demo import DEMO_COLUMNS


def benchmark_commands(workspace: Path, quick: bool) -> None:
    usage = measure_process([*REELRAY, "demo", "-w", workspace])
    rows = [["`demo`", f"{usage.seconds:.1f}", f"{usage.largest_gb:.2f}"]]
    catalog, config = workspace / "demo-clips" / "catalog.csv", workspace / "job.toml"
    config.write_text("\n".join(f"{name} = {value!r}" for name, value in DEMO_COLUMNS.items()))
    commands = {
        "`--help`": ["--help"],
        "`run --help`": ["run", "--help"],
        "`status`": ["status", "-w", workspace],
        "`run` with nothing to do": ["run", catalog, "-w", workspace, "--config", config],
        "`search`": ["search", "a cat", "-w", workspace],
        "`predict`, one short clip": ["predict", create_scene((320, 240), 75), "-w", workspace],
        "`evaluate`": ["evaluate", catalog, "-w", workspace],
        "`report`": ["report", "-w", workspace],
    }
    for name, arguments in commands.items():
        usages = [measure_process([*REELRAY, *arguments]) for _ in range(1 if quick else 3)]
        fastest = min(usages, key=lambda usage: usage.seconds)
        rows.append([name, f"{fastest.seconds:.2f}", f"{fastest.largest_gb:.2f}"])
    publish_table("starts", ("Command", "Seconds", "Largest process, GB"), rows, quick=quick)


if __name__ == "__main__":
    quick = create_parser(__doc__).parse_args().quick
    fetch_models("clip", "siglip2", "siglip2-layers")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark_commands(Path(scratch) / "demo", quick)
