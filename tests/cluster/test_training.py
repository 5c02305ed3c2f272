"""Ray Train. The tests share one fixture's runs, since starting workers is slow."""

import os
import signal
from dataclasses import dataclass

import numpy as np
import pytest
import ray
import torch
from torch.testing import assert_close

from cluster import capacity, placement
from cluster.capacity import NodeGroup
from cluster.placement import Placement
from cluster.runs import TrainingRun
from cluster.session import open_ray_session
from cluster.training import train_on_ray
from footage.encoders import devices
from footage.errors import InputError
from footage.io.arrays import pack_arrays, unpack_arrays
from footage.io.storage import Location
from semnet.embedder import Embedder, to_arrays
from semnet.training import Trainer
from tests.support.stories import create_story_task

HAS_TEXT = np.ones(120, dtype=bool)
EPOCHS = 5


def run_first_step(variant, **options):
    """Return the gradients and batch norm statistics of one batch of 15, which splits unevenly."""
    trainer = Trainer(create_story_task(variant, dropout=0.0, bfloat16=False), **options)
    if variant == "semnet":  # at zero, it would block the gradients of the earlier layers
        torch.nn.init.normal_(trainer.model.video.correction)
    trainer.train_step()
    gradients = {name: weight.grad for name, weight in trainer.model.named_parameters()}
    return to_arrays(gradients | dict(trainer.model.video.norm.named_buffers()))


class SingleStepRun(TrainingRun):
    def train(self, *, group, link, **_):
        arrays = run_first_step(self.task.architecture.variant, group=group, link=link)
        (self.result_file if group.is_leader else self.directory / "other").write_bytes(pack_arrays(arrays))
        yield from ()


@dataclass(frozen=True)
class CrashingRun(TrainingRun):
    """Kills a worker after epoch 2, and the memory actor after epoch 4."""

    def train(self, *, group, link, **options):
        for history in super().train(group=group, link=link, **options):
            epoch = group.broadcast(len(history) - 1)  # so the checkpoint has been written
            if group.rank == 1:
                with open(self.directory.parent.path + "/epochs", "a") as log:
                    log.write(f"{epoch} ")
                if epoch == 2:
                    os.kill(os.getpid(), signal.SIGKILL)
                if epoch == 4:
                    os.kill(ray.get(link.actor.__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)
            yield history


class DeviceRecordingRun(TrainingRun):
    def train(self, *, device, **options):
        device_and_backend = [str(device), torch.distributed.get_backend()]
        (self.directory / "device.json").write_json(device_and_backend)
        yield from super().train(device=device, **options)


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("training")
    task = create_story_task("paper", epochs=EPOCHS, write_rule="owned")
    root = Location.from_path(directory)
    runs = [
        *(SingleStepRun(create_story_task(name), HAS_TEXT, root / name) for name in ("paper", "semnet")),
        TrainingRun(task, HAS_TEXT, root / "uninterrupted"),
        CrashingRun(task, HAS_TEXT, root / "crashing"),
    ]
    with open_ray_session():
        cpu_placement = Placement.plan_run(2, "cpu", row_count=90, max_workers=15)
        train_on_ray(runs, root / "run", cpu_placement, checkpoint_seconds=0)
        with pytest.MonkeyPatch.context() as patch:  # where torch would otherwise choose NCCL, or MPS
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.setattr(devices, "has_mps", lambda: True)
            for device in ("cpu", "auto"):
                run = DeviceRecordingRun(create_story_task("slm", epochs=1), HAS_TEXT, root / device)
                train_on_ray([run], root / "run", Placement.plan_run(2, device, row_count=90, max_workers=15))
        cpus = ray.cluster_resources()["CPU"]
        available = Placement(3, cpus / 2).wait_for_workers(wait_seconds=1)
        (directory / "worker_count").write_text(str(available.worker_count))
    return directory


def load_result(directory):
    return TrainingRun(None, HAS_TEXT, Location.from_path(directory)).read_result()


@pytest.mark.parametrize("variant", ["paper", "semnet"])
def test_two_worker_gradients_match_single_worker(runs_directory, variant):
    expected = run_first_step(variant)
    assert all(array.any() for array in expected.values())
    for worker in ("result.safetensors", "other"):
        actual, _ = unpack_arrays((runs_directory / variant / worker).read_bytes())
        for name, array in expected.items():
            np.testing.assert_allclose(actual[name], array, atol=1e-4 * np.abs(array).max(), err_msg=name)


def test_run_resumes_exactly_after_worker_and_memory_actor_are_killed(runs_directory):
    assert (runs_directory / "epochs").read_text() == "1 2 3 4 5 "
    np.testing.assert_equal(
        vars(load_result(runs_directory / "crashing")), vars(load_result(runs_directory / "uninterrupted"))
    )
    assert [file.name for file in (runs_directory / "crashing").iterdir()] == ["result.safetensors"]


def test_both_workers_write_memory_and_embeddings_match_single_worker(runs_directory):
    task, actual = create_story_task("paper"), load_result(runs_directory / "uninterrupted")
    model = Embedder.from_state_dict(task.architecture, actual.weights)
    changed = (model.video.memory.contexts != Trainer(task).model.video.memory.contexts).any(dim=1)
    assert changed[0::2].sum() > 10 and changed[1::2].sum() > 10
    assert_close(
        torch.tensor(actual.videos), model.embed_videos(task.examples.all_frames).float(), atol=1e-7, rtol=0
    )


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_cpu_workers_use_gloo_despite_accelerators(runs_directory, device):
    assert Location.from_path(runs_directory / device / "device.json").read_json() == ["cpu", "gloo"]
    assert len(load_result(runs_directory / device).history) == 2


def test_training_starts_with_the_scheduled_workers(runs_directory):
    assert (runs_directory / "worker_count").read_text() == "2"


@pytest.mark.parametrize(
    ("nodes", "workers", "device", "rows", "expected"),
    [
        ([(1, 2, 0)], None, "auto", 100, Placement(2, 1)),
        ([(1, 1, 0)], None, "auto", 100, Placement(2, 0.5)),
        ([(1, 2, 0)], 3, "mps", 100, Placement(3, 0.5)),
        ([(1, 64, 0)], 100, "cpu", 100, Placement(16, 4)),
        ([(1, 0, 0), (10, 4, 0)], None, "auto", 100, Placement(2, 4)),
        ([(1, 64, 0), (2, 8, 2)], None, "auto", 1000, Placement(1, 8, use_gpu=True)),
        ([(1, 64, 0), (2, 8, 2)], None, "auto", 10**6, Placement(4, 4, use_gpu=True)),
        ([(1, 16, 1)], None, "cpu", 100, Placement(2, 8)),
        ([(1, 16, 1)], 2, "auto", 100, "a GPU for each"),
        ([(1, 2, 0)], None, "cuda", 100, "no GPU"),
        ([(1, 1, 0)], 9, "auto", 100, "too many"),
    ],
)
def test_placement_fits_the_cluster_or_raises(monkeypatch, nodes, workers, device, rows, expected):
    monkeypatch.setattr(placement, "get_capacity", lambda: [NodeGroup(*fields, memory=0) for fields in nodes])
    monkeypatch.setattr(capacity, "_is_single_local_node", lambda: False)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            Placement.plan_run(workers, device, row_count=rows, max_workers=16)
    else:
        assert Placement.plan_run(workers, device, row_count=rows, max_workers=16) == expected
