"""Run the command line, and inspect or kill only the processes that a test started."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

REELRAY = [sys.executable, "-m", "reelray"]


def run_cli(*arguments, status=0, **options):
    result = subprocess.run([*REELRAY, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


@contextmanager
def start_process(*arguments, program=REELRAY, **options):
    """Yield a running command. On exit, kill it and its descendants."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = psutil.Popen([*program, *map(str, arguments)], **pipes | options)
    try:
        yield process
    finally:
        kill_processes([*list_descendants(process), process])
        process.communicate()


def list_descendants(process):
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def filter_alive(processes):
    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_running, processes))


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout_seconds} s"
        time.sleep(0.02)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
