"""The resources that the cluster has or can scale to."""

import json
import os
import re
import ssl
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import psutil
import ray
import yaml

from cluster.ray_compat import parse_kubernetes_quantity
from cluster.session import is_private_ray
from footage.encoders import devices
from footage.errors import InputError
from footage.progress import log_message

NODE_TIMEOUT_SECONDS = 1800  # a job fails if no worker node starts in this time
_CONFIG_FLAG = "--autoscaling-config="
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_GPU_RESOURCE = re.compile(r".*gpu|nvidia\.com/mig-\d+g\.\d+gb")  # the names that KubeRay counts
_UNLIMITED_REPLICAS = 2**31 - 1  # Kubernetes stores this for an omitted maxReplicas
_DEFAULT_MAX_REPLICAS = 32


@dataclass(frozen=True)
class NodeGroup:
    """`count` nodes with identical resources."""

    count: int
    cpus: float
    gpus: float
    memory: float  # bytes; 0 if unknown

    @classmethod
    def from_resources(cls, count: int, resources: dict[str, float]) -> NodeGroup:
        return cls(count, *(resources.get(name, 0) for name in ("CPU", "GPU", "memory")))


def get_capacity() -> list[NodeGroup]:
    """Return the autoscaler's limits, or the live nodes if there is no autoscaler."""
    limits = _get_autoscaling_capacity()
    return limits or [NodeGroup.from_resources(1, node["Resources"]) for node in ray.nodes() if node["Alive"]]


def select_worker_device(requested: str, nodes: list[NodeGroup]) -> str:
    """Resolve `requested` to cpu, cuda or mps. Ray also counts GPUs that torch cannot use."""
    if requested == "cpu":
        return requested
    has_gpus = any(group.gpus >= 1 for group in nodes)
    if not _is_single_local_node():
        device = requested if requested != "auto" else "cuda" if has_gpus else "cpu"
    elif requested == "auto" and not devices.has_mps():
        device = devices.select_gpu_or_cpu() if has_gpus else "cpu"
    else:
        device = devices.select_local_device(requested)
    if device == "cuda" and not has_gpus:
        raise InputError("The cluster has no GPU and cannot scale to one. Add one, or use --device cpu.")
    return device


def count_dead_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


def parse_launcher_config(config: dict[str, Any]) -> list[NodeGroup]:
    """Return the largest cluster that `config` allows. GPU nodes have priority for `max_workers`."""
    types = config.get("available_node_types", {})
    remaining = config.get("max_workers", 2)
    nodes = []
    for name in sorted(types, key=lambda name: -types[name].get("resources", {}).get("GPU", 0)):
        is_head = name == config["head_node_type"]
        worker_count = min(types[name].get("max_workers", 0 if is_head else remaining), remaining)
        remaining -= worker_count
        if worker_count or is_head:
            nodes.append(NodeGroup.from_resources(worker_count + is_head, types[name].get("resources", {})))
    return nodes


def parse_kuberay_spec(spec: dict[str, Any]) -> list[NodeGroup]:
    """Return the largest cluster that a RayCluster's `spec` allows."""
    groups = [group for group in spec.get("workerGroupSpecs", []) if not group.get("suspend")]
    counts = [_get_max_replicas(group) * group.get("numOfHosts", 1) for group in groups]
    return [*map(_parse_pod_group, counts, groups, strict=True), _parse_pod_group(1, spec["headGroupSpec"])]


def _get_max_replicas(group: dict[str, Any]) -> int:
    """Return a finite limit for `group`. Otherwise a job would request a node for every video."""
    max_replicas = group.get("maxReplicas", _UNLIMITED_REPLICAS)
    if max_replicas < _UNLIMITED_REPLICAS:
        return max_replicas
    return max(group.get("minReplicas", 0), _DEFAULT_MAX_REPLICAS)


def _parse_pod_group(count: int, group: dict[str, Any]) -> NodeGroup:
    """Use KubeRay's precedence: the group's resources, its start parameters, then its container's limits."""
    container = group["template"]["spec"]["containers"][0].get("resources", {})
    limits = container.get("requests", {}) | container.get("limits", {})
    gpu_counts = (parse_kubernetes_quantity(limits[name]) for name in limits if _GPU_RESOURCE.fullmatch(name))
    parameters = group.get("rayStartParams", {})
    resources = {
        "CPU": parameters.get("num-cpus", limits.get("cpu", 0)),
        "GPU": parameters.get("num-gpus", max(gpu_counts, default=0)),
        "memory": parameters.get("memory", limits.get("memory", 0)),
    }
    resources |= {name: value for name, value in group.get("resources", {}).items() if name in resources}
    return NodeGroup(count, *map(parse_kubernetes_quantity, resources.values()))


def _is_single_local_node() -> bool:
    node_ids = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    return node_ids == [ray.get_runtime_context().get_node_id()] and not _get_autoscaling_capacity()


def _get_autoscaling_capacity() -> list[NodeGroup]:
    """Read the autoscaler's limits from its configuration, since Ray does not publish them."""
    if is_private_ray():
        return []
    if config := _read_launcher_config():
        nodes = parse_launcher_config(config)
    else:
        spec = _fetch_kuberay_spec()
        nodes = parse_kuberay_spec(spec) if spec.get("enableInTreeAutoscaling") else []
    return nodes if any(group.cpus for group in nodes) else []


def _read_launcher_config() -> dict[str, Any] | None:
    """Read the configuration file of this cluster's monitor, if the driver is on the head node."""
    address_flag = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        files = [flag.removeprefix(_CONFIG_FLAG) for flag in arguments if flag.startswith(_CONFIG_FLAG)]
        if files and address_flag in arguments:
            with suppress(OSError):
                return yaml.safe_load(Path(files[0]).expanduser().read_text())
    return None


@cache
def _fetch_kuberay_spec() -> dict[str, Any]:
    """Return the spec of this pod's RayCluster, or {} if there is none or it cannot be read."""
    name, host = os.environ.get("RAY_CLUSTER_NAME"), os.environ.get("KUBERNETES_SERVICE_HOST")
    if not (name and host and (_SERVICE_ACCOUNT / "token").exists()):
        return {}
    port = os.environ.get("KUBERNETES_SERVICE_PORT_HTTPS", "443")
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        namespace = (_SERVICE_ACCOUNT / "namespace").read_text()
        url = f"https://{address}/apis/ray.io/v1/namespaces/{namespace}/rayclusters/{name}"
        headers = {"Authorization": f"Bearer {(_SERVICE_ACCOUNT / 'token').read_text()}"}
        context = ssl.create_default_context(cafile=_SERVICE_ACCOUNT / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older EKS certificates have no key identifiers
        request = urllib.request.Request(url, headers=headers)
        with urllib.request.urlopen(request, context=context, timeout=10) as response:
            return json.load(response)["spec"]
    except OSError as error:
        # KubeRay lets a head pod read its own RayCluster only if autoscaling is on.
        if not (isinstance(error, HTTPError) and error.code == 403):
            log_message(
                f"Cannot read the RayCluster {name} at {address}: {error}. Only running nodes will be used."
            )
        return {}
