import json
import signal
import socket
import sys
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest
from ray.tune import ExperimentAnalysis

import reelray
from footage.io.storage import Location
from reelray.workspace.opening import lock_workspace
from tests.support.guard import NetworkGuard
from tests.support.processes import run_cli, start_process, wait_until


def fetch_url(url):
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return response.read()


def test_dashboards_track_a_job_in_a_bucket_and_listen_on_loopback(tmp_path, bucket):
    rng, ids = np.random.default_rng(0), [f"v{row}" for row in range(40)]
    X = rng.normal(size=(40, 5))
    np.savez(tmp_path / "f.npz", video=ids, vector=X)
    pd.DataFrame({"video": ids, "score": X[:, 0] + rng.normal(size=40)}).to_csv(tmp_path / "c.csv")
    reelray.import_features(tmp_path / "f.npz", workspace=(workspace := f"{bucket}/ws"))
    trials = ["score: f ridge", "score: f svr epsilon=0.1"]

    guard = NetworkGuard(tmp_path)
    with start_process("dashboard", "-w", workspace, env=guard.environment) as server:
        optuna_url, tensorboard_url = (server.stdout.readline().split()[-1] for _ in range(2))
        assert json.loads(fetch_url(f"{optuna_url}api/studies"))["study_summaries"] == []
        listeners = [connection for connection in server.net_connections() if connection.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listeners} == {"127.0.0.1"}

        reelray.tune(tmp_path / "c.csv", workspace=workspace, score="score", model=["ridge", "svr"])

        def fetch_completed_trials():
            if not json.loads(fetch_url(f"{optuna_url}api/studies"))["study_summaries"]:
                return []
            records = json.loads(fetch_url(f"{optuna_url}api/studies/0"))["trials"]
            points = [{p["name"]: p["param_external_value"] for p in t["params"]} for t in records]
            return {(point["feature"], point["model"]) for point in points if "alpha" in point}

        wait_until(lambda: fetch_completed_trials() == {("f", "ridge"), ("f", "svr")}, timeout_seconds=60)
        wait_until(
            lambda: (
                fetch_url(f"{tensorboard_url}data/plugin/scalars/tags").count(b'"ray/tune/spearman":') == 2
            ),
            timeout_seconds=60,
        )
        assert b"score-f-ridge" in fetch_url(f"{tensorboard_url}data/runs")
        assert b"Optuna Dashboard" in fetch_url(optuna_url)
        assert b"TensorBoard" in fetch_url(tensorboard_url)

        server.send_signal(signal.SIGINT)
        assert server.wait(timeout=60) == 0
    assert guard.read_attempts() == []

    (run,) = (Location.from_path(workspace) / "runs/tune").list_directories()
    analysis = ExperimentAnalysis((run / "regularisation-1").path, storage_filesystem=run.filesystem)
    assert sorted(map(str, analysis.trials)) == trials
    assert analysis.dataframe()["spearman"].min() > 0.3


@pytest.fixture
def workspace(tmp_path):
    with lock_workspace(tmp_path / "ws"):
        return tmp_path / "ws"


def test_port_in_use_is_rejected(workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_cli("dashboard", "-w", workspace, "--tensorboard-port", port, status=2)
        assert f"port {port}" in result.stderr


def test_missing_extra_error_names_the_packages(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(reelray.InputError, match="pip install optuna-dashboard"):
        reelray.dashboard(workspace=workspace)
