"""Kill a private Ray after its driver is killed. Its workers and agents would otherwise run for minutes."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

from footage.io.processes import build_child_environment, build_module_command

_POLL_SECONDS = 0.5


@contextmanager
def run_watchdog(variable: str, marker: str, directories: Sequence[str]) -> Iterator[None]:
    """Kill the processes with `marker` and delete `directories` if this process dies inside the block."""
    child = subprocess.Popen(
        build_module_command(__name__, str(os.getpid()), variable, marker, *directories),
        env=build_child_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # so that it outlives a kill of the whole process group
    )
    try:
        yield
    finally:
        child.kill()
        child.wait()


def find_marked_processes(variable: str, marker: str) -> list[psutil.Process]:
    """Return the processes whose environment `variable` starts with `marker`, and their descendants."""
    marked = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(variable, "").startswith(marker):
                marked |= {process, *process.children(recursive=True)}
    return list(marked)


def kill_marked_processes(variable: str, marker: str) -> None:
    while processes := find_marked_processes(variable, marker):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.1)


def _watch_parent(parent_pid: str, variable: str, marker: str, *directories: str) -> None:
    while os.getppid() == int(parent_pid):
        time.sleep(_POLL_SECONDS)
    kill_marked_processes(variable, marker)
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _watch_parent(*sys.argv[1:])
