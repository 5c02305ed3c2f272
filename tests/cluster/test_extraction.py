"""The size, resources and retries of the extraction actor pool."""

import os
import time
from dataclasses import replace

import pandas as pd
import pytest
import ray

import reelray
from cluster import capacity, extraction
from cluster.capacity import NodeGroup
from cluster.extraction import ActorPool, choose_pool
from cluster.session import open_ray_session
from footage.encoders import devices
from footage.errors import InputError, ReelrayError
from tests.support.videos import write_clips

GIB = 2**30
HEAD, CPUS, GPUS = NodeGroup(1, 0, 0, 8 * GIB), NodeGroup(3, 8, 0, 32 * GIB), NodeGroup(2, 16, 4, 64 * GIB)


@pytest.mark.parametrize(
    ("nodes", "device", "workers", "expected"),
    [
        ([HEAD, CPUS], "cpu", None, ActorPool(24, 1, 0)),
        ([HEAD, CPUS], "cpu", 5, ActorPool(5, 1, 0)),
        ([NodeGroup(1, 16, 0, 5 * GIB)], "cpu", None, ActorPool(4, 1, 0)),
        ([HEAD, CPUS, GPUS], "cuda", None, ActorPool(8, 4, 1)),
        ([HEAD, CPUS, GPUS], "cuda", 3, ActorPool(3, 4, 1)),
        ([HEAD, CPUS, GPUS], "cuda", 24, ActorPool(24, 1, 0.333)),
        ([HEAD, CPUS, GPUS], "cpu", None, ActorPool(56, 1, 0)),
        ([NodeGroup(1, 2, 4, 0)], "cuda", None, ActorPool(4, 0.5, 1)),
    ],
)
def test_pool_size_matches_cluster_resources(nodes, device, workers, expected):
    assert choose_pool(nodes, device, workers) == expected


def test_more_workers_than_cpus_are_rejected():
    with pytest.raises(InputError, match="24 CPUs"):
        choose_pool([HEAD, CPUS], "cpu", 25)


@pytest.fixture
def logical_gpu(monkeypatch):
    """Make Ray count a GPU that does not exist."""
    init = ray.init
    monkeypatch.setattr(ray, "init", lambda **options: init(**options | {"num_cpus": 2, "num_gpus": 1}))


def test_unusable_gpu_is_reported(tmp_path, tiny_backbone, logical_gpu, monkeypatch, capsys):
    if not devices.find_cuda_error():
        pytest.skip("this machine's GPU works")
    videos = write_clips(tmp_path / "videos", 4)
    options = {"workspace": tmp_path / "ws", "backbones": tiny_backbone, "workers": 2}
    devices.select_gpu_or_cpu.cache_clear()
    with open_ray_session():
        with monkeypatch.context() as patch:  # as on a cluster, whose driver cannot test the workers' GPUs
            patch.setattr(capacity, "_is_single_local_node", lambda: False)
            with pytest.raises(InputError, match=r"torch cannot use a GPU on .*--device cpu"):
                reelray.extract(videos, **options)
        assert reelray.status(workspace=tmp_path / "ws").failures == {}
        assert reelray.extract(videos, **options).extracted == 4
    assert "Using the CPUs, as torch cannot use this machine's GPU" in capsys.readouterr().err


def test_retries_of_a_crashing_batch_are_bounded(tmp_path, monkeypatch, capfd):
    class CrashingActor(extraction.ExtractionActor):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            extraction._MAX_ATTEMPTS = 2  # in the actor's process

        def create_resources(self):
            (tmp_path / f"{os.getpid()}.crashed").touch()
            os._exit(1)

    monkeypatch.setattr(extraction, "ExtractionActor", CrashingActor)
    with pytest.raises(ReelrayError, match="died 2 times"):
        reelray.extract(
            write_clips(tmp_path / "videos", 1), workspace=tmp_path / "ws", backbones="colour", workers=1
        )
    assert len(list(tmp_path.glob("*.crashed"))) == 2
    assert "raylet" not in "".join(capfd.readouterr())


def test_actors_share_a_logical_gpu_and_match_a_local_run(tmp_path, tiny_backbone, logical_gpu, monkeypatch):
    class RecordingActor(extraction.ExtractionActor):
        """Records its GPU resources and waits for the second actor, so that both take part."""

        def __init__(self, setup, progress_queue):
            super().__init__(replace(setup, device="cpu"), progress_queue)
            resources = ray.get_runtime_context().get_assigned_resources()["GPU"], *ray.get_gpu_ids()
            (tmp_path / f"{os.getpid()}.resources").write_text(" ".join(map(str, resources)))
            while len(list(tmp_path.glob("*.resources"))) < 2:
                time.sleep(0.05)

    videos = write_clips(tmp_path / "videos", 16)
    reelray.extract(videos, workspace=tmp_path / "local", backbones=[tiny_backbone], segments=8)
    monkeypatch.setattr(devices, "select_gpu_or_cpu", lambda: "cuda")
    monkeypatch.setattr(extraction, "ExtractionActor", RecordingActor)
    reelray.extract(videos, workspace=tmp_path / "ray", backbones=[tiny_backbone], segments=8, workers=2)
    assert [file.read_text() for file in tmp_path.glob("*.resources")] == ["0.5 0", "0.5 0"]
    local, on_ray = (reelray.load_features(tmp_path / name, "tiny").to_pandas() for name in ("local", "ray"))
    pd.testing.assert_frame_equal(local, on_ray, atol=1e-3)
