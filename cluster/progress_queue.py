"""Progress messages from workers to the driver, through a Ray queue."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import ray
from ray.exceptions import RayError
from ray.util.queue import Empty, Queue

from footage.periodic import run_periodically

_POLL_SECONDS = 0.25


def get_driver_actor_options() -> dict[str, Any]:
    """Return options for a restartable actor without a CPU on the driver's node, which outlives workers."""
    node_id = ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "max_restarts": -1, "label_selector": {"ray.io/node-id": node_id}}


@contextmanager
def open_progress_queue(listener: Callable[[Any], None]) -> Iterator[Queue]:
    """Yield a queue whose messages a thread passes to `listener`. The last messages may never arrive."""
    queue = Queue(actor_options=get_driver_actor_options() | {"max_task_retries": -1})

    def deliver_messages() -> None:
        with suppress(RayError, Empty):  # the queue's actor was killed or restarted
            for message in queue.get_nowait_batch(queue.size()):
                listener(message)

    with run_periodically(deliver_messages, _POLL_SECONDS):
        try:
            yield queue
        finally:
            ray.kill(cast(Any, queue.actor))  # also ends a call that the thread is blocked in
