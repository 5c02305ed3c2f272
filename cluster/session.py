"""Join the Ray cluster that this job was submitted to, or start a private Ray on loopback."""

import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from typing import Any

from cluster import ray_compat
from footage.errors import InputError, ReelrayError
from footage.io.processes import PACKAGES_DIRECTORY
from footage.io.storage import Location

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback on Linux too
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "RAY_USAGE_STATS_ENABLED": "0",
    "SPT_NOENV": "1",  # otherwise setproctitle overwrites the environment, which holds the marker
    # Start-up timeouts, whose defaults of 30 to 60 s are too short for a busy machine.
    "RAY_gcs_server_port_wait_time_s": "300",
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_agent_register_timeout_ms": "300000",
}
_MAX_TEMP_PATH_BYTES = 38  # a socket's path has at most 103 bytes on macOS, of which Ray appends up to 65
_MARKER_VARIABLE = "REELRAY_PRIVATE_RAY"  # in the environment of every process of a private Ray

_scopes: list[ExitStack] = []  # the outermost one owns Ray
_private = threading.Event()


def is_on_cluster() -> bool:
    """Return whether work should run on an externally started Ray."""
    if is_private_ray():
        return False
    ray = sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local") or bool(ray and ray.is_initialized())


def is_private_ray() -> bool:
    """Return whether this process started a private Ray, or is a worker of one."""
    return _private.is_set() or _MARKER_VARIABLE in os.environ


def select_driver_device(requested: str) -> str:
    """Return the device for models in this process. On a cluster, --device cuda applies to workers only."""
    return "auto" if requested == "cuda" and is_on_cluster() else requested


def check_persistent(location: Location) -> None:
    """Raise InputError if `location` is in a job's working directory, which Ray deletes afterwards."""
    if location.is_local and "/runtime_resources/working_dir_files/" in location.path:
        raise InputError(
            f"{location.name} would be written to the job's temporary directory, and lost with it. "
            "Give a URI (s3://...), or an absolute path on a disk that every node mounts."
        )


@contextmanager
def share_ray_session() -> Iterator[None]:
    """Make the sessions in this block share one Ray, which starts when the first of them opens."""
    with ExitStack() as scope:
        _scopes.append(scope)
        try:
            yield
        finally:
            _scopes.pop()


@contextmanager
def open_ray_session(*, verbose: bool = False) -> Iterator[None]:
    """Run the block with Ray initialized. A private Ray stops when the block exits, also on an error.

    Import Ray's libraries first, since each configures its own logging.
    """
    import ray

    with share_ray_session(), nullcontext() if verbose else _suppress_python_logs():
        if not ray.is_initialized():
            connect = _join_cluster if is_on_cluster() else _start_private_ray
            _scopes[0].enter_context(connect(verbose))
        yield


@contextmanager
def override_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set the environment variables in `values` for the duration of the block."""
    previous = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(previous)


@contextmanager
def preserve_signal_handler(number: signal.Signals) -> Iterator[None]:
    """Restore the handler of signal `number` after the block, in which Ray installs its own."""
    handler = signal.getsignal(number)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(number, handler)


@contextmanager
def _join_cluster(verbose: bool) -> Iterator[None]:
    import ray

    try:
        _init_ray(verbose)
        yield
    finally:
        ray.shutdown()


@contextmanager
def _start_private_ray(verbose: bool) -> Iterator[None]:
    import ray

    from cluster.watchdog import kill_marked_processes, run_watchdog
    from footage.encoders.devices import count_usable_cores

    marker = secrets.token_hex(16)
    settings = {
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # else Ray writes a token to the home directory
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_worker_niceness": "0",  # else any busy process starves training workers that wait for each other
    }
    with ExitStack() as stack:
        root = os.environ.get("RAY_TMPDIR") or "/tmp"
        directories = [temp_path := stack.enter_context(_create_temp_directory(root, delete=not verbose))]
        if len(os.fsencode(temp_path)) > _MAX_TEMP_PATH_BYTES:
            directories.append(stack.enter_context(_create_temp_directory("/tmp", delete=True)))
            os.symlink(directories[0], temp_path := f"{directories[1]}/link")
        stack.enter_context(run_watchdog(_MARKER_VARIABLE, marker, directories))
        stack.callback(ray_compat.clear_token_cache)
        stack.enter_context(override_environment(PRIVATE_ENVIRONMENT | settings))
        ray_compat.clear_token_cache()
        stack.enter_context(ray_compat.restrict_to_loopback(log_monitor=verbose))
        _private.set()
        stack.callback(_private.clear)
        stack.callback(ray.shutdown)
        try:
            with override_environment({_MARKER_VARIABLE: marker}):
                _init_ray(
                    verbose,
                    address="local",
                    num_cpus=count_usable_cores(),
                    include_dashboard=False,
                    _temp_dir=temp_path,
                )
        except BaseException:
            if not ray.is_initialized():  # `ray.shutdown` misses the processes of an unfinished start
                kill_marked_processes(_MARKER_VARIABLE, marker)
            raise
        yield


def _create_temp_directory(root: str, *, delete: bool) -> tempfile.TemporaryDirectory[str]:
    try:
        os.makedirs(root, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="ray-", dir=root, ignore_cleanup_errors=True, delete=delete)
    except OSError as error:
        raise InputError(
            f"Cannot create Ray's temporary directory in {root}: {error.strerror}. "
            "Set RAY_TMPDIR to a writable directory."
        ) from error


def _init_ray(verbose: bool, **options: Any) -> None:
    import ray

    with ExitStack() as stack:
        # Ray puts the working directory first on its workers' path, where a user's module would shadow ours.
        stack.enter_context(chdir(PACKAGES_DIRECTORY))
        stack.enter_context(preserve_signal_handler(signal.SIGTERM))  # Ray's C++ core installs one too
        stack.enter_context(ray_compat.disable_init_hooks())
        if not verbose:
            stack.enter_context(override_environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}))
            stack.enter_context(_suppress_native_logs())
            stack.enter_context(ray_compat.disable_error_printer())
            options |= {"logging_level": logging.CRITICAL, "log_to_driver": False}
        try:
            ray.init(**options)
        except Exception as error:  # Ray raises a plain Exception for a timeout
            cause = " ".join(str(error).split()).rstrip(".")
            if is_private_ray():
                raise ReelrayError(
                    f"Ray did not start: {cause}. If the machine is overloaded, run again when it has free "
                    "CPU and memory. --verbose shows Ray's logs."
                ) from error
            raise ReelrayError(
                f"Cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {cause}. "
                "Check it with `reelray doctor --cluster`, or unset RAY_ADDRESS to run on this machine."
            ) from error


@contextmanager
def _suppress_python_logs() -> Iterator[None]:
    """Filter out every record from the stream handlers that Ray's libraries install."""

    def drop_record(record: logging.LogRecord) -> bool:
        return False

    names = [name for name in logging.root.manager.loggerDict if name.partition(".")[0] == "ray"]
    handlers = {handler for name in names for handler in logging.getLogger(name).handlers}
    stream_handlers = [handler for handler in handlers if isinstance(handler, logging.StreamHandler)]
    for handler in stream_handlers:
        handler.addFilter(drop_record)
    try:
        yield
    finally:
        for handler in stream_handlers:
            handler.removeFilter(drop_record)


@contextmanager
def _suppress_native_logs() -> Iterator[None]:
    """Discard stderr, to which Ray's C++ core writes during startup at any log level."""
    stderr = os.dup(2)
    with open(os.devnull, "w") as devnull:
        os.dup2(devnull.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
