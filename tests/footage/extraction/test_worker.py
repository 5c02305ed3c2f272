"""The worker stores the same rows however a video is batched, split, restarted or resumed."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from footage.encoders.backbones import HISTOGRAMS
from footage.extraction import extractors
from footage.extraction.resources import WorkerResources, acquire_resources, cache_resources
from footage.extraction.tasks import Destination, TaskEnded, VideoTask, WorkerConfig, WorkUnit
from footage.extraction.worker import Worker
from footage.features.spec import FeatureSpec
from footage.features.store import FeatureSet
from footage.features.writing import write_spec
from footage.io.inventory import stat_video_files
from footage.io.storage import Location
from footage.video.frame_source import FrameBatch
from footage.video.frames import SampleRequest, read_samples
from footage.video.messages import Finished, InfrastructureFailure, Restarted, VideoFailure
from footage.video.sampling import Sampling
from tests.support.videos import make_numbered_frame, write_video

BACKBONE = HISTOGRAMS["lbp"]
SAMPLING = Sampling(every=1)
DURATION_SECONDS = 80


def write_redundant_video(path):
    """Write a video whose blank and repeated ranges cross the boundaries between three parts."""
    black = np.zeros_like(make_numbered_frame(0))
    frames = [
        black if 90 < i < 140 else make_numbered_frame(min(i, 180) if i < 330 else i) for i in range(400)
    ]
    return write_video(path, frames, rate=5)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_redundant_video(tmp_path_factory.mktemp("videos") / "film.mp4")


@pytest.fixture(scope="module")
def resources():
    with closing(WorkerResources(WorkerConfig([], Location.from_path("."), 60))) as resources:
        yield resources


class FilteredSource:
    """A frame source that passes each request and the decoder's events through `transform`."""

    def __init__(self, decoder, transform):
        self.decode = lambda request: transform(request, decoder.decode(request))


@pytest.fixture
def run_worker(tmp_path, resources):
    features = FeatureSet(Location.from_path(tmp_path / "features"), FeatureSpec("lbp", sampling=SAMPLING))
    write_spec(features)
    destinations = [Destination(features.directory, features.spec, BACKBONE, "1")]

    def run_unit(video, transform, decoder_count=1):
        config = WorkerConfig(
            destinations, Location.from_path(tmp_path / "checkpoints"), 60, decoder_count=decoder_count
        )
        sources = [FilteredSource(decoder, transform) for decoder in resources.get_decoders(decoder_count)]
        (file,) = stat_video_files(["film"], [Location.from_path(video)])
        updates = list(Worker(config, resources, sources).run_unit(WorkUnit(0, [VideoTask(0, file, (0,))])))
        return updates, features.reopen()

    return run_unit


def assert_matches_direct_decode(features, video):
    expected = list(read_samples(Location.from_path(video), SampleRequest(SAMPLING)))
    actual = features.read_frames(["film"])
    assert 20 < len(expected) < 60
    np.testing.assert_array_equal(actual.seconds, [sample.seconds for sample in expected])
    np.testing.assert_array_equal(
        actual.vectors, [BACKBONE.prepare_frames(sample.frames)[0] for sample in expected]
    )
    assert features.entries["film"].duration_seconds == pytest.approx(DURATION_SECONDS, abs=0.01)
    assert features.entries["film"].video.fingerprint


@pytest.mark.parametrize(("suffix", "failing_part"), [(".mp4", None), (".ts", None), (".mp4", (1, 3))])
def test_parts_equal_a_single_decode(tmp_path, monkeypatch, resources, run_worker, suffix, failing_part):
    video, parts = write_redundant_video(tmp_path / f"film{suffix}"), []

    def record_part(request, events):
        parts.append(request.part)
        return [VideoFailure("crashed")] if request.part == failing_part else events

    monkeypatch.setattr(extractors, "MIN_SPLIT_BYTES", 0)
    monkeypatch.setattr(extractors, "estimate_frame_count", lambda *_: 80)
    monkeypatch.setattr(resources, "device", "cuda")  # `lbp` has no network, so no GPU is used
    updates, features = run_worker(video, record_part, decoder_count=3)
    assert updates == [TaskEnded(0)]
    assert sorted(parts[:3]) == [(0, 3), (1, 3), (2, 3)]
    assert parts[3:] == ([(0, 1)] if failing_part else [])
    assert_matches_direct_decode(features, video)


def test_a_frame_source_may_yield_tensors_of_several_samples(run_worker, video):
    import torch

    def merge_batches(request, events):
        *batches, outcome = events
        for start in range(0, len(batches), 5):
            group = batches[start : start + 5]
            inputs = torch.from_numpy(np.concatenate([batch.inputs[0] for batch in group]))
            yield FrameBatch([batch.pts_seconds[0] for batch in group], [inputs])
        yield outcome

    assert_matches_direct_decode(run_worker(video, merge_batches)[1], video)


def test_a_restart_discards_earlier_samples(run_worker, video):
    def restart_once(request, events):
        events = list(events)
        return [*(event._replace(pts_seconds=[99.0]) for event in events[:11]), Restarted(), *events]

    assert_matches_direct_decode(run_worker(video, restart_once)[1], video)


@pytest.mark.parametrize("stored_count", [10, None], ids=["midway", "after the last sample"])
def test_a_video_resumes_from_its_checkpoint(monkeypatch, run_worker, video, stored_count):
    failure, timestamps, resume_points = InfrastructureFailure("storage is down"), [], []

    def interrupt_decoding(request, events):
        batches = [event for event in events if not isinstance(event, Finished)][:stored_count]
        timestamps.extend(batch.pts_seconds[0] for batch in batches)
        return [*batches, failure]

    def record_resume_point(request, events):
        resume_points.append(request.after_seconds)
        return events

    monkeypatch.setattr("footage.extraction.worker.SAVE_INTERVAL_SECONDS", -1)
    updates, features = run_worker(video, interrupt_decoding)
    assert updates == [TaskEnded(0, failure)] and "film" not in features
    assert_matches_direct_decode(run_worker(video, record_resume_point)[1], video)
    assert run_worker(video, record_resume_point)[0] == [TaskEnded(0)]  # already stored, so not decoded
    assert resume_points == timestamps[-1:]


def test_resources_are_reused_only_while_a_server_runs():
    config = WorkerConfig([], Location.from_path("."), 60)

    def get_resources(config):
        with acquire_resources(config) as resources:
            return resources

    with cache_resources():
        cached = get_resources(config)
        with cache_resources():
            assert get_resources(replace(config, timeout_seconds=1)) is not cached
        assert get_resources(config) is cached
    assert get_resources(config) is not cached
