"""Every use of Ray's private API. `make test-newest` shows whether a new Ray has changed it."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

FAKE_NODE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"


@contextmanager
def disable_init_hooks() -> Iterator[None]:
    """Make `ray.init` keep this process's SIGTERM handler and ignore a parent `uv run`."""
    from ray._private import ray_constants, utils

    # Ray would upload the working directory and start each worker through uv. It reads this flag at import.
    with (
        _patch_attribute(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        _patch_attribute(utils, "set_sigterm_handler", lambda handler: None),
    ):
        yield


def disable_error_printer() -> AbstractContextManager[None]:
    """Stop `ray.init`'s thread that prints worker deaths on stdout despite `log_to_driver=False`."""
    from ray._private import worker

    return _patch_attribute(worker, "listen_error_messages", lambda *args: None)


def clear_token_cache() -> None:
    """Make Ray read `RAY_AUTH_TOKEN` again. It caches the token for the life of the process."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def count_attempts(key: str) -> Iterator[int]:
    """Yield the attempt number for `key`: 1, plus the number of processes that died inside this block."""
    from ray.experimental import internal_kv

    attempt = 1 + int(internal_kv._internal_kv_get(key, namespace="reelray") or 0)
    internal_kv._internal_kv_put(key, str(attempt), namespace="reelray")
    try:
        yield attempt
    finally:
        internal_kv._internal_kv_del(key, namespace="reelray")


def parse_kubernetes_quantity(quantity: str | int) -> int:
    """Parse a quantity such as "500m" or "16Gi", rounding up as KubeRay does."""
    from ray.autoscaler._private.kuberay.utils import parse_quantity

    return math.ceil(parse_quantity(quantity))


@contextmanager
def restrict_to_loopback(*, log_monitor: bool) -> Iterator[None]:
    """Make `ray.init` listen on loopback only, and start no process that contacts another host."""
    from ray._private import ray_constants
    from ray._private.node import Node

    # Without a dashboard, Ray's API server only probes cloud metadata addresses and reports usage, and no
    # setting turns it off. One machine needs no autoscaler's monitor either.
    skipped = ["start_api_server", "start_monitor", *([] if log_monitor else ["start_log_monitor"])]
    with ExitStack() as stack:
        # Ray reads the environment variable for this when it is imported, which may have happened already.
        stack.enter_context(_patch_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        for method in skipped:
            stack.enter_context(_patch_attribute(Node, method, lambda *args, **kwargs: None))
        yield


def create_trainer_class() -> Any:
    """Return a TorchTrainer class without the cleaner, which waits 12 s per run for a missing API server."""
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()  # type: ignore[misc]
            return [hook for hook in callbacks if not isinstance(hook, PlacementGroupCleanerCallback)]

    return Trainer


def get_fake_head_node_id() -> str:
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    return str(FAKE_HEAD_NODE_ID)


def start_loopback_node(address: str, cpus: int, store_bytes: int, agent_port: int) -> None:
    """Add a node to the cluster at `address`. `ray start --address` rejects loopback addresses."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        gcs_address=address,
        num_cpus=cpus,
        object_store_memory=store_bytes,
        node_ip_address="127.0.0.1",
        dashboard_agent_listen_port=agent_port,
        temp_dir=os.getcwd(),  # nodes that share one would overwrite each other's --working-dir
    )
    Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)


@contextmanager
def _patch_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)  # raises if a new Ray has renamed it
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
