"""Decode in a supervised child process, with timeouts, and retries that resume after the last result."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing import Pipe
from typing import Any

from tenacity import Retrying, retry, retry_if_exception_type, stop_after_attempt

from footage.encoders.preprocessing import encode_thumbnail
from footage.errors import ReelrayError, StorageError, VideoError
from footage.io.processes import build_child_environment, build_module_command
from footage.io.retries import retry_storage
from footage.io.storage import Location
from footage.video import messages
from footage.video.frame_source import FrameBatch, FrameRequest
from footage.video.messages import Heartbeat, InfrastructureFailure, Outcome, Request, VideoFailure
from footage.video.sampling import TimeSampling

STALL_SECONDS = 60.0  # the maximum time without a packet read or decoded
_retry_crash = Retrying(  # a single crash may be caused by the machine
    retry=retry_if_exception_type(subprocess.CalledProcessError), stop=stop_after_attempt(2), reraise=True
)


class Decoder:
    """The CPU `FrameSource`, which also reads audio, subtitles and clips, one request at a time."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._is_closed = False
        self._start_process()

    def decode[Result](self, request: Request[Result]) -> Iterator[Result | messages.Status]:
        """Yield the results of `request`, then exactly one `Outcome`."""

        def resume_request() -> Iterator[Any]:
            nonlocal request
            for event in self._run_request(request):
                match event:
                    case FrameBatch(pts_seconds=[*_, seconds]) | messages.AudioBlock(start_seconds=seconds):
                        request = replace(request, after_seconds=seconds)
                    case messages.Restarted():
                        request = replace(request, after_seconds=-1.0)
                    case InfrastructureFailure(is_transient=True):
                        raise StorageError(event.cause)
                yield event

        if self._process.poll() is not None:  # an exit while idle does not count against this video
            self._restart_process()
        try:
            yield from _retry_iterator(retry_storage, lambda: _retry_iterator(_retry_crash, resume_request))
        except StorageError as error:
            yield InfrastructureFailure(str(error), is_transient=True)
        except subprocess.CalledProcessError as error:
            yield _classify_crash(request.location, error.returncode)

    def read_thumbnails(
        self, location: Location, timestamps: Sequence[float], size: tuple[int, int] = (240, 180)
    ) -> dict[float, bytes]:
        """Return a JPEG within `size` of the frame displayed at each timestamp, by its `pts_seconds`."""
        sampling = TimeSampling(exact=True, seconds=tuple(timestamps))
        preprocessing = [partial(encode_thumbnail, size=size)]
        request = FrameRequest(location, sampling, preprocessing, needs_fingerprint=False)
        return {batch.pts_seconds[0]: bytes(batch.inputs[0]) for batch in self._collect_results(request)}

    def cut_clip(self, location: Location, start: float, end: float, max_height: int | None = None) -> bytes:
        """Return the range from `start` to `end` seconds as an MP4 file."""
        return self._collect_results(messages.ClipRequest(location, start, end, max_height))[-1]

    def close(self) -> None:
        self._is_closed = True
        self._process.kill()
        self._process.wait()

    def _collect_results[Result](self, request: Request[Result]) -> list[Result]:
        results: list[Result] = []
        for event in self.decode(request):
            if isinstance(event, messages.Failure):
                raise (VideoError if isinstance(event, VideoFailure) else ReelrayError)(event.cause)
            if isinstance(event, messages.Restarted):
                results.clear()
            elif not isinstance(event, Outcome):
                results.append(event)
        return results

    def _run_request(self, request: Request[Any]) -> Iterator[Any]:
        """Run `request` once. Time spent in storage or in the consumer does not count towards the timeout."""
        if not self._is_ready:
            self._wait_until_ready()
        remaining_seconds = self._timeout_seconds
        try:
            self._connection.send(request)
            while remaining_seconds > 0:
                start_time = time.monotonic()
                if not self._connection.poll(min(STALL_SECONDS, remaining_seconds)):
                    break
                message = self._connection.recv()
                if not (isinstance(message, Heartbeat) and message.is_waiting_for_storage):
                    remaining_seconds -= time.monotonic() - start_time
                if not isinstance(message, Heartbeat):
                    yield message
                if isinstance(message, Outcome):
                    return
        except EOFError, OSError:
            raise subprocess.CalledProcessError(self._restart_process(), "decoder") from None
        self._restart_process()
        is_stalled = remaining_seconds >= STALL_SECONDS
        limit = f"stalled for {STALL_SECONDS:g}" if is_stalled else f"took over {self._timeout_seconds:g}"
        cause = f"timed out: decoding {limit} s. If it plays, raise --timeout and add --retry-failed."
        yield VideoFailure(cause)

    @retry(retry=retry_if_exception_type(ReelrayError), stop=stop_after_attempt(3), reraise=True)
    def _wait_until_ready(self) -> None:
        with suppress(EOFError, OSError):
            if self._connection.poll(STALL_SECONDS):
                self._is_ready = isinstance(self._connection.recv(), Heartbeat)
        if not self._is_ready:
            self._restart_process()
            raise ReelrayError("The decoder process does not start. Run `reelray doctor` on this node.")

    def _start_process(self) -> None:
        self._connection, child_connection = Pipe()
        with child_connection:
            self._process = subprocess.Popen(
                build_module_command("footage.video.decoder_child", str(child_connection.fileno())),
                env=build_child_environment() | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                pass_fds=[child_connection.fileno()],
                process_group=0,  # the parent handles Ctrl-C
            )
        self._is_ready = False

    def _restart_process(self) -> int:
        """Replace the child process, and return the exit status of the previous one."""
        self._process.kill()
        exit_status = self._process.wait()
        if self._is_closed:
            raise ReelrayError("The decoder was closed.")
        self._connection.close()
        self._start_process()
        return exit_status


def _retry_iterator[T](policy: Retrying, create_iterator: Callable[[], Iterator[T]]) -> Iterator[T]:
    for attempt in policy.copy():
        with attempt:
            yield from create_iterator()


def _classify_crash(location: Location, status: int) -> messages.Failure:
    if status >= 0 or -status == signal.SIGILL:  # an exception, or an instruction that this CPU lacks
        cause = f"The decoder exited twice with status {status} on {location}. Run `reelray doctor`."
        return InfrastructureFailure(cause)
    fix = "The machine may be out of memory." if -status == signal.SIGKILL else "Re-encode it with ffmpeg."
    cause = f"crashed: the decoder died twice ({signal.strsignal(-status)}). {fix}"
    return VideoFailure(cause, is_permanent=False)
