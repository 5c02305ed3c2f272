"""A private Ray stays on loopback and stops with its command. `test_demo.py` checks a whole job."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import ray
from ray._private.node import Node

from cluster.session import open_ray_session
from footage.errors import InputError, ReelrayError
from tests.support.guard import NetworkGuard
from tests.support.processes import (
    REELRAY,
    filter_alive,
    list_descendants,
    run_cli,
    start_process,
    wait_until,
)
from tests.support.stories import import_stories
from tests.support.videos import write_clips


def test_guard_blocks_and_records_a_grandchild_connection(tmp_path):
    guard = NetworkGuard(tmp_path)
    with socket.create_server(("127.0.0.2", 0)) as server:  # a test server that the guard treats as external
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {connect!r}])"
        subprocess.run([sys.executable, "-c", parent], env=guard.environment, capture_output=True)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [line.split()[:2] for line in guard.read_attempts()] == [["connect", "127.0.0.2"]]


def test_model_conversion_and_bucket_access_contact_no_other_host(tmp_path, tiny_backbone, bucket):
    guard = NetworkGuard(tmp_path)
    environment = guard.environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    for credential in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        del environment[credential]  # without them, the S3 client would query the metadata address
    videos = write_clips(tmp_path / "videos", 1)
    run_cli("extract", videos, "-w", tmp_path / "ws", "--backbone", tiny_backbone, env=environment)
    run_cli("status", "-w", f"{bucket}/none", env=environment, status=2)
    assert list(tmp_path.glob("cache/reelray/*/image.xml"))
    assert guard.read_attempts() == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_ray_stops_when_the_command_is_signaled(tmp_path, signal_number, pause):
    videos = write_clips(tmp_path / "videos", 30, frames=60, size=(320, 240))
    pause.block_decoding("clip000.mp4")
    arguments = ["extract", videos, "-w", tmp_path / "ws", "--backbone", "lbp", "--segments", 60]
    with start_process(*arguments, process_group=0) as job:
        pause.wait_for_process()
        processes = list_descendants(job)
        send_signal = os.killpg if signal_number == signal.SIGINT else os.kill
        send_signal(job.pid, signal_number)
        _, stderr = job.communicate(timeout=60)
        assert job.returncode == 128 + signal_number
        assert "Traceback" not in stderr
        wait_until(lambda: not filter_alive(processes), timeout_seconds=15)
    assert not list((tmp_path / "ws" / "leases").iterdir())


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_ray_stops_soon_after_the_command_is_killed(tmp_path, command):
    import_stories(tmp_path, tmp_path / "ws").to_csv(tmp_path / "films.csv", index=False)
    options = ["--text=plot", "--variant=slm", "--epochs=9999", "--patience=9999", "--checkpoint-seconds=0"]
    options.append("--workers=1")
    with start_process(command, tmp_path / "films.csv", "-w", tmp_path / "ws", *options) as job:
        wait_until(lambda: list(tmp_path.glob("ws/cache/train/*/checkpoint-2.safetensors")))
        processes = list_descendants(job)
        job.kill()
        wait_until(lambda: not filter_alive(processes), timeout_seconds=15)
    assert len(processes) > 5


def test_a_run_under_uv_with_a_long_tmpdir_and_no_home_prints_only_its_own_lines(tmp_path):
    ray_directory = tmp_path / ("long" * 30)
    (tmp_path / "file").touch()
    # Ray detects uv by the command line of a parent process.
    (tmp_path / "run").write_text("import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))")
    environment = os.environ | {
        "RAY_TMPDIR": str(ray_directory),
        "HOME": str(tmp_path / "file" / "home"),  # unwritable, even for root
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    (tmp_path / "uv").symlink_to(sys.executable)
    videos = write_clips(tmp_path / "videos", 2)
    arguments = ["extract", videos, "-w", "ws", "--backbone=colour", "--workers=1"]
    command = [tmp_path / "uv", "run", *REELRAY, *arguments]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 videos extracted" in result.stdout, result.stderr
    assert [line for line in result.stderr.splitlines() if not line.startswith("Extracting")] == []
    assert list(ray_directory.iterdir()) == []


def test_sigterm_while_ray_starts_exits_143_and_leaves_nothing(tmp_path):
    arguments = ["extract", write_clips(tmp_path / "videos", 1), "-w", tmp_path / "ws", "--backbone=colour"]
    with start_process(
        *arguments, "--workers=1", env=os.environ | {"RAY_TMPDIR": str(tmp_path / "ray")}
    ) as job:
        wait_until(lambda: list(tmp_path.glob("ray/*/session_latest/logs/raylet.out")))
        processes = list_descendants(job)
        job.terminate()
        _, stderr = job.communicate(timeout=60)
        assert job.returncode == 143 and "Traceback" not in stderr, stderr
        wait_until(lambda: not filter_alive(processes), timeout_seconds=15)
    assert list((tmp_path / "ray").iterdir()) == []


def test_a_startup_timeout_names_its_cause_and_the_next_session_works(monkeypatch):
    processes = []

    def raise_timeout(node):
        processes.extend(set(list_descendants(psutil.Process())) - earlier_processes)
        raise Exception("The current node timed out during startup.")

    earlier_processes = set(list_descendants(psutil.Process()))
    with monkeypatch.context() as patch:
        patch.setattr(Node, "start_ray_processes", raise_timeout)
        with (
            pytest.raises(ReelrayError, match="Ray did not start: The current node timed out"),
            open_ray_session(),
        ):
            pass
    assert processes and not filter_alive(processes)
    monkeypatch.setattr("footage.encoders.devices.count_usable_cores", lambda: 1)
    with open_ray_session():
        assert ray.cluster_resources()["CPU"] == 1


def test_an_unwritable_ray_tmpdir_is_an_input_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "file" / "ray"))
    with pytest.raises(InputError, match="Set RAY_TMPDIR"), open_ray_session():
        pass


def test_modules_named_like_our_packages_do_not_break_the_command_line(tmp_path):
    for name in ("linear", "cluster", "footage"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a user module was imported')")
    write_clips(tmp_path / "videos", 2)
    result = run_cli("extract", "videos", "-w", "ws", "--backbone", "lbp", "--workers", 1, cwd=tmp_path)
    assert "2 videos extracted" in result.stdout

    (tmp_path / "script.py").write_text("import reelray; reelray.status(workspace='ws')")
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert f"{tmp_path / 'cluster.py'} hides the package 'cluster'" in result.stderr
