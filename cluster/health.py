"""Query a cluster's resources. Joining a cluster can hang, so a child process does it, with a timeout."""

import json
import os
import platform
import socket
import subprocess
import sys
from importlib.metadata import version
from urllib.parse import urlsplit

from footage.errors import ReelrayError
from footage.io.processes import build_child_environment, build_module_command

_CONNECT_SECONDS = 3
_QUERY_SECONDS = 20


def describe_cluster(address: str) -> str:
    """Return a summary of the cluster at `address`. Raise ReelrayError if it cannot accept work."""
    if address != "auto":
        _check_port(address)
    command = build_module_command("cluster.health", address)
    environment = build_child_environment() | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    try:
        child = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_QUERY_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ReelrayError(
            f"{address} did not answer as Ray within {_QUERY_SECONDS} s. Give the head's port, or its "
            "dashboard as http://HOST:8265."
        ) from None
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}."
        raise ReelrayError(
            f"{address} refused: {cause} This machine has Python {platform.python_version()} and Ray "
            f"{version('ray')}. Use the cluster's versions, and its RAY_AUTH_MODE and RAY_AUTH_TOKEN."
        )
    return str(json.loads(child.stdout.splitlines()[-1]))


def _check_port(address: str) -> None:
    parts = urlsplit(address if "://" in address else f"//{address}")
    try:
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, 6379)
        socket.create_connection((parts.hostname, port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ReelrayError(
            f"Nothing answers at {address}: {error}. Check the address, and that the cluster is up. From "
            "outside its network, forward the port with `ray dashboard` or `kubectl port-forward`."
        ) from error


def _query_cluster(address: str) -> str:
    import ray
    from ray.job_submission import JobSubmissionClient

    os.environ["RAY_ADDRESS"] = address  # it takes precedence over an address argument
    if address.startswith("http"):
        return f"{address} takes jobs, and has had {len(JobSubmissionClient(address).list_jobs())}."
    ray.init(log_to_driver=False)
    cpus, gpus = (ray.cluster_resources().get(name, 0) for name in ("CPU", "GPU"))
    node_count = sum(node["Alive"] for node in ray.nodes())
    return f"{address} has {node_count} nodes, {cpus:g} CPUs and {gpus:g} GPUs."


if __name__ == "__main__":
    print(json.dumps(_query_cluster(sys.argv[1])))
