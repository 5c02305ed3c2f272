"""Map a function over chunks, serially in this process or as tasks on a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from cluster.session import is_on_cluster, open_ray_session

_MAX_PENDING_TASKS = 64  # running, or finished with a result in Ray's object store
_MAX_RETRIES = 3  # for lost nodes


def map_chunks[P, R](function: Callable[[P], R], chunks: Iterable[P]) -> Iterator[R]:
    """Yield `function(chunk)` for each of `chunks`, in order. This process holds one result at a time."""
    chunks = iter(chunks)
    first_chunks = list(islice(chunks, 2))
    if len(first_chunks) < 2 or not is_on_cluster():
        yield from map(function, chain(first_chunks, chunks))
        return
    import ray

    with open_ray_session():
        task: Any = ray.remote(scheduling_strategy="SPREAD", max_retries=_MAX_RETRIES)(_apply)
        function_ref = ray.put(function)
        pending: deque[Any] = deque()
        for chunk in chain(first_chunks, chunks):
            pending.append(task.remote(function_ref, chunk))
            if len(pending) >= _MAX_PENDING_TASKS:
                yield ray.get(pending.popleft())
        while pending:
            yield ray.get(pending.popleft())


def _apply[P, R](function: Callable[[P], R], chunk: P) -> R:
    return function(chunk)
