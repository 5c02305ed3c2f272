"""Check, before a job starts, that the cluster's nodes can access the driver's files."""

import socket
import time
import uuid
from collections.abc import Sequence

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.capacity import NODE_TIMEOUT_SECONDS, get_capacity
from footage.errors import InputError, ReelrayError, StorageError
from footage.io.storage import Location
from footage.progress import log_message

_MAX_PROBED_NODES = 32


def check_storage_access(workspace: Location, videos: Sequence[Location]) -> None:
    """Raise InputError if a worker node cannot access `workspace` or `videos`. Start a node if none runs."""
    if not any(group.cpus for group in get_capacity()):
        raise InputError("The cluster has no CPUs and cannot add any. Give it a worker node.")
    marker = workspace / f".probe-{uuid.uuid4().hex}"  # absent from a node's own disk
    marker.write_bytes(b"")
    try:
        probe = ray.remote(max_calls=1)(_find_inaccessible_file)  # releases its CPU on return
        files = [marker, *videos]
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        targets = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes[:_MAX_PROBED_NODES]]
        refs = [probe.options(num_cpus=0, scheduling_strategy=target).remote(files) for target in targets]
        refs = refs or [probe.options(num_cpus=1).remote(files)]
        deadline = time.monotonic() + NODE_TIMEOUT_SECONDS
        while ray.wait(refs, num_returns=len(refs), timeout=15)[1]:
            if time.monotonic() > deadline:
                minutes = NODE_TIMEOUT_SECONDS // 60
                raise ReelrayError(f"No worker node has come in {minutes} minutes. `ray status` shows why.")
            log_message("Waiting for the cluster to start a worker node. `ray status` shows the cause.")
        failures = ray.get(refs)
    finally:
        marker.delete()
    for host, file, cause in filter(None, failures):
        description = f"the workspace ({workspace})" if file == marker else f"the video {file}"
        raise InputError(
            f"The node {host} cannot reach {description}: {cause} Put it in a bucket (s3://...) that every "
            "node may read and write, or on a disk that all of them mount."
        )


def _find_inaccessible_file(files: Sequence[Location]) -> tuple[str, Location, str] | None:
    for file in files:
        try:
            if not file.exists():
                return socket.gethostname(), file, "it is not there."
        except StorageError as error:
            return socket.gethostname(), file, f"{error.__cause__}."
    return None
