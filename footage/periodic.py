"""Periodic work in a background thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def run_periodically(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` every `seconds` during the block. On exit, wait for a call in progress."""
    stopped = threading.Event()

    def repeat_action() -> None:
        while not stopped.wait(seconds):
            action()

    thread = threading.Thread(target=repeat_action, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
