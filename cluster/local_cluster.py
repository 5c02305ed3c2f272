"""A multi-node Ray cluster on this machine, for testing `ray job submit` without a cloud.

It listens on loopback only, makes no external request, and kills only the processes that it started.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from cluster import ray_compat
from cluster.session import PRIVATE_ENVIRONMENT
from cluster.watchdog import find_marked_processes, kill_marked_processes
from footage.errors import ReelrayError

_RAY = [sys.executable, "-m", "ray.scripts.scripts"]
_MARKER_VARIABLE = "REELRAY_LOCAL_NODE"  # in the environment of every process of one node
_STORE_BYTES = 200 * 2**20
_START_SECONDS = _RELEASE_SECONDS = 120


class LocalCluster:
    """A head node with no CPUs. `add_node` or Ray's autoscaler adds worker nodes."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._name = directory, uuid.uuid4().hex
        self.address = f"127.0.0.1:{_find_free_port()}"
        self.dashboard_url = f"http://127.0.0.1:{_find_free_port()}"
        self._node_count = 0
        # Ray probes cloud metadata addresses unless this file is in $HOME, so it gets a separate $HOME.
        (directory / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {
            "XDG_CACHE_HOME": str(Path.home() / ".cache"),
            **{name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"},
            **PRIVATE_ENVIRONMENT,
            "HOME": str(directory),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # `ray start` sends one report even if disabled
            "RAY_health_check_period_ms": "1000",
        }

    def start_head(self, *, autoscale_to: int = 0, idle_seconds: float = 10) -> None:
        port, dashboard_port = (address.rpartition(":")[2] for address in (self.address, self.dashboard_url))
        environment: dict[str, str] = {}
        options = ["--head", "--num-cpus=0", f"--temp-dir={self.directory}", f"--port={port}"]
        options += [f"--dashboard-port={dashboard_port}", f"--ray-client-server-port={_find_free_port()}"]
        if autoscale_to:
            config = _build_autoscaling_config(self.address, autoscale_to, idle_seconds)
            (config_file := self.directory / "autoscaling.yaml").write_text(yaml.safe_dump(config))
            options.append(f"--autoscaling-config={config_file}")
            environment = {
                "RAY_FAKE_CLUSTER": "1",
                "RAY_enable_autoscaler_v2": "1",
                "AUTOSCALER_UPDATE_INTERVAL_S": "1",
                "RAY_NODE_TYPE_NAME": "ray.head.default",
                "RAY_CLOUD_INSTANCE_ID": ray_compat.get_fake_head_node_id(),
            }
        options += ["--disable-usage-stats", f"--object-store-memory={_STORE_BYTES}"]
        options += [f"--dashboard-agent-listen-port={_find_free_port()}"]
        options += ["--min-worker-port=0", "--max-worker-port=0"]
        self._start_node([*_RAY, "start", *options], environment)

    def add_node(self, cpus: int = 1) -> str:
        """Start a worker node, and return its name for `kill_nodes`."""
        return self._start_node([sys.executable, "-m", __name__, self.address, str(cpus)], {})

    def build_submit_command(
        self, *arguments: object, job: str, working_dir: Path | None = None
    ) -> list[str]:
        """Build the `ray job submit` command for `python -m reelray ARGUMENTS`. It needs `environment`."""
        upload = ["--working-dir", str(working_dir)] if working_dir else []
        command = [sys.executable, "-m", "reelray", *map(str, arguments)]
        options = ["--address", self.dashboard_url, "--submission-id", job, *upload]
        return [*_RAY, "job", "submit", *options, "--", *command]

    def run_job(self, command: list[str]) -> Iterator[int]:
        """Run `command` and wait until the worker nodes are released, yielding their count at each change."""
        yield (count := self._count_worker_nodes())
        with subprocess.Popen(command, env=self.environment) as job:
            last_running = time.monotonic()
            while job.poll() is None or (count and time.monotonic() - last_running < _RELEASE_SECONDS):
                if job.returncode is None:
                    last_running = time.monotonic()
                time.sleep(1)
                if count != (count := self._count_worker_nodes()):
                    yield count
        if job.returncode:
            raise ReelrayError("The submitted job failed. Its log is above.")

    def _count_worker_nodes(self) -> int:
        names = []
        for process in find_marked_processes(_MARKER_VARIABLE, self._name):
            with suppress(psutil.Error):
                names.append(process.name())
        return names.count("raylet") - 1

    def kill_nodes(self, node: str = "") -> None:
        """Kill `node`, or by default every node."""
        kill_marked_processes(_MARKER_VARIABLE, node or self._name)

    def _start_node(self, command: list[str], environment: dict[str, str]) -> str:
        self._node_count += 1
        node, log = f"{self._name}-{self._node_count:03d}", self.directory / f"start-{self._node_count}.log"
        (cwd := self.directory / f"node-{self._node_count}").mkdir()
        with log.open("w") as output:
            environment = self.environment | environment | {_MARKER_VARIABLE: node}
            result = subprocess.run(
                command, cwd=cwd, env=environment, stdout=output, stderr=output, timeout=_START_SECONDS
            )
        if result.returncode:
            raise ReelrayError(f"A Ray node did not start:\n{log.read_text()[-2000:]}")
        return node


@contextmanager
def start_local_cluster(*, autoscale_to: int = 0, idle_seconds: float = 10) -> Iterator[LocalCluster]:
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as directory:  # socket paths must be short
        cluster = LocalCluster(Path(directory))
        try:
            cluster.start_head(autoscale_to=autoscale_to, idle_seconds=idle_seconds)
            yield cluster
        finally:
            cluster.kill_nodes()


def _build_autoscaling_config(address: str, max_workers: int, idle_seconds: float) -> dict[str, object]:
    switches = "launch_multiple use_node_id_as_ip disable_node_updaters disable_launch_config_check"
    provider = {"type": "external", "module": ray_compat.FAKE_NODE_PROVIDER, "gcs_address": address}
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    worker = {"CPU": 1, "object_store_memory": _STORE_BYTES}
    return {
        "cluster_name": "local_cluster",
        "max_workers": max_workers,
        "upscaling_speed": 10,
        "idle_timeout_minutes": idle_seconds / 60,
        "provider": provider | dict.fromkeys(switches.split(), True),
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": max_workers},
        },
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{name: [] for name in ("cluster_synced_files", *(f"{name}_commands" for name in commands))},
    }


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


if __name__ == "__main__":
    ray_compat.start_loopback_node(sys.argv[1], int(sys.argv[2]), _STORE_BYTES, _find_free_port())
