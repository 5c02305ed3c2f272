"""`retry_storage(function, *args)` retries a call that raises StorageError, after 0.5, 2 and 6 seconds."""

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from footage.errors import StorageError

retry_storage = Retrying(
    retry=retry_if_exception_type(StorageError),
    stop=stop_after_attempt(4),
    wait=wait_exponential(0.5, max=6, exp_base=4),
    reraise=True,
)
