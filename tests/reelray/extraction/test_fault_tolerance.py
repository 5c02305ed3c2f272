"""Kills, hangs, a full disk and failing storage lose no work and mark no video as failed."""

import io
import os
import resource
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import reelray
from footage.encoders.backbones import Backbone
from footage.errors import StorageError, VideoError
from footage.extraction.tasks import WorkUnit, sort_by_cost
from footage.io.reader import MediaReader
from footage.io.retries import retry_storage
from footage.io.storage import Location
from footage.video import supervisor
from footage.video.frame_source import FrameRequest
from footage.video.frames import SampleRequest, read_samples
from footage.video.messages import Finished, VideoFailure
from footage.video.sampling import Sampling
from footage.video.supervisor import Decoder
from tests.support.processes import filter_alive, list_descendants, run_cli, start_process, wait_until
from tests.support.videos import decode_video, make_numbered_frame, write_clips, write_video


def read_rows(workspace, name="lbp"):
    return pd.read_parquet(workspace / "features" / name).sort_values(["video", "seconds"], ignore_index=True)


def list_shards(workspace):
    return list(workspace.glob("features/[lm]*/[0-9]*.parquet"))


def test_extraction_resumes_after_a_worker_and_the_job_are_killed(tmp_path, pause):
    videos, workspace = write_clips(tmp_path / "videos", 40, frames=50), tmp_path / "ws"
    command = ["extract", videos, "-w", workspace, "--segments=50", "--backbone=lbp", "--backbone=motion"]
    median_file = sorted(videos.iterdir(), key=lambda file: file.stat().st_size)[20]  # in task order

    pause.block_decoding(median_file.name, at_seconds=1)
    with start_process(*command, "--max-workers", 2) as job:
        pause.wait_for_process().parent().kill()
        pause.wait_for_process()  # a new worker has retried the unit
        wait_until(lambda: len(list_shards(workspace)) >= 6)
        child_processes = list_descendants(job)
        job.kill()
        wait_until(lambda: not filter_alive(child_processes), timeout_seconds=15)
    stored_count = len(set(read_rows(workspace).video) & set(read_rows(workspace, "motion").video))
    assert 0 < stored_count < 40

    with start_process(*command, "--workers", 2) as job:
        pause.wait_for_process().parent().kill()
        pause.release()
        assert job.wait() == 0, job.stderr.read()
        assert f"{stored_count} up to date" in job.stdout.read()
    for name in ("lbp", "motion"):
        rows = read_rows(workspace, name)
        assert len(rows) == len(rows.drop_duplicates(["video", "seconds"])) == 2000


def test_a_long_video_resumes_after_a_kill(tmp_path, monkeypatch, pause):
    film = write_video(tmp_path / "film.mp4", [make_numbered_frame(i // 2) for i in range(1200)], rate=5)
    options = {"backbones": "lbp", "every": 0.2}
    script = (
        "import footage.extraction.worker as w, reelray.cli as c; w.SAVE_INTERVAL_SECONDS = 0.1; c.main()"
    )
    arguments = ["extract", film, "-w", tmp_path / "ws", "--backbone", "lbp", "--every", 0.2]
    pause.block_decoding("film.mp4", at_seconds=120)
    with start_process(*arguments, program=[sys.executable, "-c", script]):
        wait_until(lambda: list(tmp_path.glob("ws/extraction/unfinished/*.safetensors")))
    pause.release()
    requests, decode = [], Decoder.decode
    monkeypatch.setattr(
        Decoder, "decode", lambda self, request: requests.append(request) or decode(self, request)
    )
    reelray.extract(film, workspace=tmp_path / "ws", **options)
    reelray.extract(film, workspace=tmp_path / "whole", **options)
    resumed, whole = (request for request in requests if isinstance(request, FrameRequest))
    assert resumed.after_seconds >= 0 > whole.after_seconds
    pd.testing.assert_frame_equal(read_rows(tmp_path / "ws"), read_rows(tmp_path / "whole"))


def test_a_full_disk_fails_the_job_and_keeps_stored_rows(tmp_path):
    videos, workspace = write_clips(tmp_path / "videos", 2), tmp_path / "ws"
    command = ["extract", videos, "-w", workspace, "--backbone", "colour", "--segments", 8]
    run_cli(*command)
    write_clips(videos, 3, first=2)

    def limit_file_size():  # writes then fail part-way, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    script = "import footage.io.retries as r, reelray.cli as c; r.retry_storage.sleep = lambda _: 0; c.main()"
    with start_process(*command, program=[sys.executable, "-c", script], preexec_fn=limit_file_size) as job:
        assert job.wait() == 1
        assert "Could not write" in job.stderr.read()
    assert read_rows(workspace, "colour").video.nunique() == 2
    assert "3 videos extracted" in run_cli(*command).stdout
    assert len(read_rows(workspace, "colour")) == 40


@pytest.fixture
def decoder(pause):
    with closing(Decoder(timeout_seconds=60)) as decoder:
        yield decoder


@pytest.fixture
def decode(tmp_path, decoder, pause):
    """Decode a clip. Each child process that reaches 6 s receives the next of `signals`."""
    request = FrameRequest(Location.from_path(write_video(tmp_path / "a.mp4", 300)), Sampling(300), [])

    def collect_events(*signals):
        if signals:
            pause.block_decoding("a.mp4", at_seconds=6)
        with ThreadPoolExecutor(1) as pool:
            decoding = pool.submit(list, decoder.decode(request))
            for signal_number in signals:
                pause.wait_for_process().send_signal(signal_number)
            pause.release()
            return decoding.result()

    return collect_events


def test_one_crash_is_retried_and_two_fail_the_video(decode):
    *batches, outcome = decode(signal.SIGKILL)
    assert isinstance(outcome, Finished)
    np.testing.assert_allclose([batch.pts_seconds[0] for batch in batches], np.arange(300) / 25)
    outcome = decode(signal.SIGKILL, signal.SIGSEGV)[-1]
    assert isinstance(outcome, VideoFailure)
    assert "Segmentation fault" in outcome.cause
    assert isinstance(decode()[-1], Finished)


def test_a_child_that_died_while_idle_does_not_count_as_a_crash(decode, decoder):
    assert isinstance(decode()[-1], Finished)
    decoder._process.kill()
    decoder._process.wait()
    assert isinstance(decode(signal.SIGKILL)[-1], Finished)


def test_a_hang_fails_the_video_and_the_next_one_works(decode, monkeypatch):
    assert isinstance(decode()[-1], Finished)
    with monkeypatch.context() as patch:
        patch.setattr(supervisor, "STALL_SECONDS", 2.0)
        assert decode(signal.SIGSTOP)[-1].cause.startswith("timed out: decoding stalled")
    assert isinstance(decode()[-1], Finished)


def test_thumbnails_and_clips_are_bytes_or_an_error(tmp_path, decoder):
    video = Location.from_path(write_video(tmp_path / "a.mp4", 50))
    thumbnails = decoder.read_thumbnails(video, [0.41, 1.2], (48, 48))
    assert list(thumbnails) == pytest.approx([0.4, 1.2])
    assert {Image.open(io.BytesIO(jpeg)).size for jpeg in thumbnails.values()} == {(48, 32)}
    (tmp_path / "clip.mp4").write_bytes(decoder.cut_clip(video, 1, 2))
    assert len(decode_video(tmp_path / "clip.mp4")) == 25
    (tmp_path / "a.mp4").write_text("not a video")
    with pytest.raises(VideoError):
        decoder.read_thumbnails(video, [0])


def test_a_library_error_is_not_recorded_as_a_video_failure(tmp_path):
    videos, workspace = write_clips(tmp_path / "videos", 5), tmp_path / "ws"
    (tmp_path / "sitecustomize.py").write_text(
        "import av\ndef open_file(file, mode='r'): raise TypeError('no such keyword')\nav.open = open_file"
    )
    command = ["extract", videos, "-w", workspace, "--backbone", "lbp"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert "TypeError" in run_cli(*command, env=environment, status=1).stderr
    assert reelray.status(workspace=workspace).failures == {}
    assert "5 videos extracted" in run_cli(*command).stdout


def test_progress_on_ray_counts_videos_as_they_finish(tmp_path, monkeypatch, pause):
    steps = []

    def advance(count, *_):
        steps.append((count, len(list_shards(tmp_path / "ws"))))
        if count:
            pause.release()

    def create_single_unit(tasks, *_, **__):
        tasks = sort_by_cost(tasks)
        pause.block_decoding(tasks[-1].video.id)  # so the unit cannot end until a video has been counted
        return [WorkUnit(0, tasks)]

    monkeypatch.setattr("reelray.extraction.executor.show_progress", lambda *_, **__: nullcontext(advance))
    monkeypatch.setattr("cluster.extraction.partition_tasks", create_single_unit)
    videos = write_clips(tmp_path / "videos", 12)
    reelray.extract(videos, workspace=tmp_path / "ws", backbones="lbp", workers=1, timeout=60)
    assert [count for count, _ in steps if count] == [1] * 12
    assert (1, 0) in steps  # before the unit's one shard was written


def test_networks_are_prepared_before_the_progress_bar_starts(tmp_path, monkeypatch):
    calls = []

    def start_bar(*_, **__):
        calls.append("bar")
        return nullcontext(lambda *_: None)

    monkeypatch.setattr(Backbone, "fill_cpu_cache", lambda backbone: calls.append(backbone.name))
    monkeypatch.setattr("reelray.extraction.executor.show_progress", start_bar)
    reelray.extract(
        write_clips(tmp_path / "videos", 2), workspace=tmp_path / "ws", backbones="lbp", device="cpu"
    )
    assert calls == ["lbp", "bar"]


def test_a_video_that_exceeds_the_timeout_fails(tmp_path, pause):
    film = write_video(tmp_path / "film.mp4", 300)
    pause.block_decoding("film.mp4", at_seconds=6)
    result = reelray.extract(film, workspace=tmp_path / "ws", backbones="lbp", timeout=1.5)
    assert "took over 1.5 s" in result.failures["film.mp4"]


@pytest.mark.parametrize("cause", ["timed out", "crashed"])
def test_an_interrupted_transcription_is_a_failure_that_can_be_retried(tmp_path, pause, cause):
    video, workspace = write_video(tmp_path / "talk.mp4", 8), tmp_path / "ws"
    options = {"workspace": workspace, "timeout": 1.5 if cause == "timed out" else 60}
    pause.block_audio("talk.mp4")
    with ThreadPoolExecutor(1) as pool:
        extraction = pool.submit(
            reelray.extract, video, backbones="lbp", speech_model="openai/whisper-tiny", **options
        )
        if cause == "crashed":
            for _ in range(2):
                pause.wait_for_process().kill()
        assert extraction.result().failures["talk.mp4"].startswith(f"speech: {cause}")
    assert "talk.mp4" in reelray.status(workspace=workspace).failures
    assert not list(workspace.glob("features/speech/[0-9]*.parquet"))
    expected_frames = read_rows(workspace)
    assert set(expected_frames.video) == {"talk.mp4"}

    pause.release()
    if cause == "timed out":  # a crash may be caused by the machine, so any later run retries it
        assert "talk.mp4" in reelray.extract(video, **options).failures
    result = reelray.extract(video, retry_failed=True, **options)
    assert (result.extracted, result.failures) == (1, {})
    assert list(workspace.glob("features/speech/[0-9]*.parquet"))
    pd.testing.assert_frame_equal(read_rows(workspace), expected_frames)


def upload_directory(directory, uri):
    for file in directory.iterdir():
        (Location.from_path(uri) / file.name).write_bytes(file.read_bytes())


def test_videos_and_workspace_in_a_bucket(tmp_path, bucket):
    videos = write_clips(tmp_path / "videos", 3)
    write_video(videos / "a b?50%.mp4", 4)
    upload_directory(videos, f"{bucket}/videos")
    reelray.extract(videos, workspace=tmp_path / "ws", backbones="lbp")
    result = reelray.extract(f"{bucket}/videos", workspace=f"{bucket}/ws", backbones="lbp", workers=1)
    assert result.extracted == 4
    assert reelray.extract(f"{bucket}/videos", workspace=f"{bucket}/ws", backbones="lbp").up_to_date == 4
    assert reelray.load_features(f"{bucket}/ws", "lbp") == reelray.load_features(tmp_path / "ws", "lbp")


@pytest.mark.parametrize("name", ["film.mp4", "film.mkv"])
def test_a_long_video_is_sampled_from_a_tenth_of_its_bytes(tmp_path, bucket, monkeypatch, name):
    noise = np.random.default_rng(0).integers(0, 256, (50, 64, 96, 3), dtype=np.uint8)
    write_video(
        tmp_path / name, list(noise) * 200, rate=5, options={"g": "50", "preset": "ultrafast", "qp": "20"}
    )
    upload_directory(tmp_path, bucket)
    chunks, read_at = [], MediaReader.read_at
    monkeypatch.setattr(MediaReader, "read_at", lambda *args: chunks.append(read_at(*args)) or chunks[-1])
    assert len(list(read_samples(Location.from_path(f"{bucket}/{name}"), SampleRequest(Sampling(24))))) == 24
    assert 0 < sum(map(len, chunks)) < 0.1 * (tmp_path / name).stat().st_size


class FlakyProxy:
    """Forward requests to the S3 server, but reject the next `rejection_count` GETs of a video."""

    def __init__(self, upstream):
        self.rejection_count, self._upstream = 0, ("127.0.0.1", int(upstream.partition(":")[2]))
        self._lock = threading.Lock()
        self.server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self.server.accept()
                threading.Thread(target=self._forward_request, args=[client], daemon=True).start()

    def _forward_request(self, client):
        with suppress(OSError), client:
            request = client.recv(2**16)
            with self._lock:
                if request.startswith(b"GET") and b".mp4 HTTP" in request and self.rejection_count:
                    self.rejection_count -= 1
                    client.sendall(
                        b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                    )
                    return
            with socket.create_connection(self._upstream) as s3:
                s3.sendall(request)
                while data := s3.recv(2**16):
                    client.sendall(data)


def test_storage_errors_are_retried_and_are_not_video_failures(tmp_path, bucket, s3_server, monkeypatch):
    monkeypatch.setattr(retry_storage, "sleep", lambda seconds: None)
    upload_directory(write_clips(tmp_path / "videos", 2), f"{bucket}/videos")
    proxy = FlakyProxy(s3_server)
    source = f"{bucket}/videos?scheme=http&endpoint_override=127.0.0.1:{proxy.server.getsockname()[1]}"
    with proxy.server:
        proxy.rejection_count = 1000
        with pytest.raises(StorageError, match="run the same command again"):
            reelray.extract(source, workspace=tmp_path / "ws", backbones="lbp")
        assert pd.read_csv(tmp_path / "ws" / "failures.csv").empty
        proxy.rejection_count = 2
        assert reelray.extract(source, workspace=tmp_path / "ws", backbones="lbp").extracted == 2
    assert proxy.rejection_count == 0


def test_the_decode_warning_of_a_damaged_video_is_recorded(tmp_path):
    videos = write_clips(tmp_path / "videos", 1)
    path = write_video(videos / "stopped.mkv", 100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    assert reelray.extract(videos, workspace=tmp_path / "ws", backbones="lbp").extracted == 2
    status = reelray.status(workspace=tmp_path / "ws")
    assert list(status.losses) == ["stopped.mkv"]
    assert "were left out" in str(status)
