"""`ray job submit` on real Ray nodes, which these tests start and stop by process id."""

import json
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import pytest

import reelray
from cluster.local_cluster import start_local_cluster
from footage.encoders.descriptors import compute_texture_histogram
from footage.io.storage import Location
from reelray.demos.autoscaling import run_cluster_demo
from tests.support.processes import start_process, wait_until
from tests.support.videos import write_clips

pytestmark = pytest.mark.slow

EXTRACT = ["--backbone", "lbp", "--segments", 40]
TRAIN = ["--text=text", "--variant=paper", "--split=part", "--workers=2", "--checkpoint-seconds=0.2"]
MANY_EPOCHS = ["--epochs", 120, "--patience", 120]
TUNE = ["--score", "score", "--split", "part"]


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    directory = write_clips(tmp_path_factory.mktemp("videos"), 60, frames=40)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"video": sorted(path.name for path in directory.iterdir())})
    frames = [reelray.sample_frames(directory / video, segments=1).pixels for video in table["video"]]
    textures = np.concatenate(list(map(compute_texture_histogram, frames)))
    table["score"] = textures[:, textures.std(axis=0).argmax()]  # a learnable target
    table["text"] = [" ".join(rng.choice(list("abcdefgh"), 4)) for _ in range(60)]
    table["part"] = ["train"] * 40 + ["validation"] * 10 + ["test"] * 10
    table.to_csv(directory / "catalog.csv", index=False)
    return directory / "catalog.csv"


@pytest.fixture(scope="module")
def local_workspace(catalog, tmp_path_factory):
    """A workspace with the results of a single-machine run."""
    workspace = tmp_path_factory.mktemp("local") / "ws"
    reelray.run(catalog, workspace=workspace, backbone="lbp", segments=40, score="score", split="part")
    return workspace


@contextmanager
def start_two_nodes():
    with start_local_cluster() as cluster:
        cluster.nodes = [cluster.add_node(), cluster.add_node()]
        yield cluster


@contextmanager
def submit_job(cluster, job, *arguments, **options):
    log = cluster.directory / f"{job}.log"
    command = cluster.build_submit_command(*arguments, job=job, **options)
    with (
        log.open("w") as output,
        start_process(program=command, env=cluster.environment, stdout=output, stderr=output) as client,
    ):
        client.log = log.read_text
        yield client


def wait_for_exit(client, *, succeeds=True):
    assert (client.wait(timeout=400) == 0) == succeeds, client.log()
    return client.log()


def wait_while_running(client, condition):
    wait_until(lambda: condition() or client.poll() is not None, timeout_seconds=300)
    assert client.poll() is None, client.log()


def find_files(directory, suffix):
    files = directory.list_files(recursive=True)
    return [file for file in files if file.name.endswith(suffix) and file.name[0] != "."]


def find_checkpoints(workspace):
    return find_files(workspace / "cache" / "train", "checkpoint-2.safetensors")


def find_tune_results(workspace):
    return find_files(workspace / "runs" / "tune", ".safetensors")


def read_metrics(workspace, stage):
    metrics = (Location.from_path(workspace) / "metrics.json").read_json()[stage]["figures"]
    return [metric["value"] for metric in metrics]


def test_job_matches_local_run_after_node_loss_in_each_stage(catalog, local_workspace, tmp_path):
    workspace = Location.from_path(tmp_path / "ws")
    progress_checks = [
        lambda: find_files(workspace / "features", ".parquet"),
        lambda: find_checkpoints(workspace),
        lambda: find_tune_results(workspace),
    ]
    commands = [["extract", *EXTRACT], ["train", *TRAIN, *MANY_EPOCHS], ["tune", *TUNE]]
    with start_two_nodes() as cluster:
        for (command, *flags), has_progress in zip(commands, progress_checks, strict=True):
            upload = {"working_dir": Path(reelray.__file__).parents[1]} if command == "extract" else {}
            with submit_job(cluster, command, command, catalog, "-w", workspace, *flags, **upload) as job:
                wait_while_running(job, has_progress)
                cluster.kill_nodes(cluster.nodes.pop(0))
                cluster.nodes.append(cluster.add_node())
                wait_for_exit(job)
    assert len(pd.read_parquet(f"{workspace}/features/lbp")) == 60 * 40
    assert reelray.load_features(workspace.path, "lbp") == reelray.load_features(local_workspace, "lbp")
    assert read_metrics(workspace, "tune") == pytest.approx(read_metrics(local_workspace, "tune"), abs=1e-4)
    assert read_metrics(workspace, "train")


def test_invalid_jobs_are_rejected_before_work_starts(catalog, tmp_path):
    node_directory = "/proc/self/cwd"  # resolves to a different directory on each node
    cases = {
        "temporary directory": [catalog, "-w", "ws"],
        "too few for 9 workers": [catalog, "-w", tmp_path / "ws", "--workers", 9],
        "cannot reach the workspace": [catalog, "-w", f"{node_directory}/ws"],
        "cannot reach the video": [f"{node_directory}/videos/catalog.csv", "-w", tmp_path / "ws"],
    }
    with start_local_cluster() as cluster:
        cluster.add_node()
        (cluster.directory / "node-1" / "videos").symlink_to(catalog.parent)
        for index, (message, arguments) in enumerate(cases.items()):
            upload = {} if index else {"working_dir": catalog.parent}
            with submit_job(cluster, f"job{index}", "extract", *arguments, *EXTRACT, **upload) as job:
                log = wait_for_exit(job, succeeds=False)
            assert message in log
            assert "Traceback" not in log


def test_stopped_job_resumes_on_new_cluster_from_bucket(catalog, local_workspace, bucket):
    workspace = Location.from_path(f"{bucket}/ws")
    for file in Location.from_path(local_workspace).list_files(recursive=True):
        name = file.path.removeprefix(f"{local_workspace}/")
        if name.startswith(("features/", "workspace.json")):
            (workspace / name).write_bytes(file.read_bytes())
    train = ["train", catalog, "-w", workspace, *TRAIN, *MANY_EPOCHS]
    tune = ["tune", catalog, "-w", workspace, *TUNE]

    def stop_job(cluster, name, job):
        """Send the request of `ray job stop`, without that command's startup time."""
        token = {"Authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
        urlopen(Request(f"{cluster.dashboard_url}/api/jobs/{name}/stop", b"", token)).close()
        job.wait(timeout=60)

    with start_two_nodes() as cluster:
        with submit_job(cluster, "train", *train) as job:
            wait_while_running(job, lambda: find_checkpoints(workspace))
            stop_job(cluster, "train", job)
        with submit_job(cluster, "tune", *tune) as job:
            wait_while_running(job, lambda: find_tune_results(workspace))
            stop_job(cluster, "tune", job)
    assert not (workspace / "metrics.json").exists()
    assert find_checkpoints(workspace)
    finished = {file: file.get_info().mtime_ns for file in find_tune_results(workspace)}
    with start_two_nodes() as cluster:
        for name, command in (("train", train), ("tune", tune)):
            with submit_job(cluster, name, *command) as job:
                wait_for_exit(job)
    assert finished == {file: file.get_info().mtime_ns for file in finished}
    assert read_metrics(workspace, "tune") == pytest.approx(read_metrics(local_workspace, "tune"), abs=1e-4)


def test_autoscaler_scales_up_from_zero_and_back_during_sweep(tmp_path):
    counts = run_cluster_demo(str(tmp_path / "ws"))
    assert counts[0] == counts[-1] == 0
    assert max(counts) >= 2
    assert json.loads((tmp_path / "ws" / "metrics.json").read_text())["train"]["figures"]


def test_other_stages_scale_only_to_max_workers(catalog, tmp_path):
    with start_local_cluster(autoscale_to=6) as cluster:
        command = cluster.build_submit_command(
            "run", catalog, "-w", tmp_path / "ws", *EXTRACT, *TUNE, "--max-workers", 2, job="run"
        )
        counts = list(cluster.run_job(command))
    assert counts[0] == counts[-1] == 0
    assert 2 <= max(counts) <= 4  # the autoscaler overshoots during the transition between stages
