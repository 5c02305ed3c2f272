"""The child process of a `Decoder`. It confines a native crash or hang to one video."""

import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from footage.errors import ReelrayError, StorageError, VideoError
from footage.io.inventory import compute_fingerprint
from footage.io.reader import MISSING_CAUSE, MediaReader
from footage.speech.blocks import read_audio_blocks
from footage.speech.subtitles import read_subtitles
from footage.video import messages
from footage.video.cutting import cut_clip
from footage.video.frame_source import FrameBatch, FrameRequest
from footage.video.frames import SampleRequest, read_samples
from footage.video.messages import Finished, Heartbeat, InfrastructureFailure, Request, VideoFailure
from footage.video.redundancy import downsample_frame
from footage.video.self_test import check_decoding

_HEARTBEAT_SECONDS = 0.5


def serve_requests(connection: Connection) -> None:
    has_progress = threading.Event()
    send_lock = threading.Lock()
    parent_pid = os.getppid()

    def send_message(message: object) -> None:
        with send_lock:
            connection.send(message)

    def send_heartbeats() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_HEARTBEAT_SECONDS)
            is_waiting = MediaReader.io_pending.is_set()
            if (has_progress.is_set() or is_waiting) and not send_lock.locked():
                has_progress.clear()
                send_message(Heartbeat(is_waiting))
        os._exit(1)  # the main thread may be blocked in FFmpeg

    threading.Thread(target=send_heartbeats, daemon=True).start()
    send_message(Heartbeat(is_waiting_for_storage=False))  # signals readiness
    while True:
        for event in _run_request(connection.recv(), has_progress.set):
            send_message(event)


def _run_request(request: Request, on_progress: Callable[[], None]) -> Iterator[object]:
    location = request.location
    try:
        try:
            yield from _read_results(request, on_progress)
        except VideoError as error:
            if str(error) == MISSING_CAUSE:
                raise StorageError(f"{location} was listed, but {socket.gethostname()} lacks it.") from error
            check_decoding()  # raises if the installation is broken
            yield VideoFailure(str(error))
    except ReelrayError as error:
        yield InfrastructureFailure(str(error), is_transient=isinstance(error, StorageError))
    except MemoryError:
        yield InfrastructureFailure(f"Decoding {location} ran out of memory. Use fewer --workers.")
    except Exception as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        yield InfrastructureFailure(
            f"Reading {location} raised {type(error).__name__}: {error} "
            f"({os.path.basename(origin.filename)}, line {origin.lineno}). This is a bug in reelray or a "
            "library, not in the video. `reelray doctor` checks the installation."
        )


def _read_results(request: Request, on_progress: Callable[[], None]) -> Iterator[object]:
    match request:
        case FrameRequest():
            yield from _read_frames(request, on_progress)
        case messages.AudioRequest(location):
            for start_seconds, block in read_audio_blocks(location, on_progress):
                if start_seconds > request.after_seconds:
                    yield messages.AudioBlock(start_seconds, block)
            yield Finished(compute_fingerprint(location))
        case messages.SubtitleRequest(location, subtitle_uris):
            warnings: list[str] = []
            yield read_subtitles(location, subtitle_uris, on_progress, warnings.append)
            yield Finished(warning=" ".join(warnings))
        case messages.ClipRequest(location, start_seconds, end_seconds, max_height):
            yield cut_clip(location, start_seconds, end_seconds, max_height, on_progress)
            yield Finished()


def _read_frames(request: FrameRequest, on_progress: Callable[[], None]) -> Iterator[object]:
    """Yield one sample in each batch, so that a crash loses at most one."""
    warnings: list[str] = []
    durations: list[float | None] = [None]
    part_index, part_count = request.part
    is_unfiltered = part_count > 1 and request.sampling.every
    sample_request = SampleRequest(
        request.sampling,
        request.span,
        request.after_seconds,
        on_progress,
        request.part,
        warnings.append,
        durations.append,
    )
    for sample in read_samples(request.location, sample_request):
        if sample is None:
            yield messages.Restarted()
        else:
            inputs = [preprocess(sample.frames) for preprocess in request.preprocessing]
            downsampled_frames = [downsample_frame(sample.frames[0])] if is_unfiltered else []
            yield FrameBatch([sample.seconds], inputs, downsampled_frames)
    needs_fingerprint = request.needs_fingerprint and part_index == 0
    fingerprint = compute_fingerprint(request.location) if needs_fingerprint else ""
    yield Finished(fingerprint, "".join(warnings), durations[-1])


if __name__ == "__main__":
    try:
        serve_requests(Connection(int(sys.argv[1])))
    except EOFError, ConnectionError:  # the parent has exited
        os._exit(0)
