import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

import cluster
from cluster.local_cluster import start_local_cluster
from tests.support.processes import find_free_port, is_listening, wait_until


@pytest.mark.slow
def test_the_shipped_config_serves_from_two_replicas_with_one_token(library, tmp_path, monkeypatch):
    monkeypatch.delenv("REELRAY_TOKEN", raising=False)
    config = yaml.safe_load((Path(cluster.__file__).with_name("deploy") / "serve.yaml").read_text())
    config["http_options"] = {"host": "127.0.0.1", "port": (port := find_free_port())}
    config["proxy_location"] = "HeadOnly"  # these nodes share one machine's ports
    (application,) = config["applications"]
    application["args"]["workspace"] = str(library / "ws")
    application["deployments"][0]["ray_actor_options"]["num_cpus"] = 1
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))

    with (
        start_local_cluster() as nodes,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        nodes.add_node(cpus=2)

        def run_serve_cli(*arguments):
            command = [Path(sys.executable).with_name("serve"), *arguments, "--address", nodes.dashboard_url]
            return subprocess.run(
                command, env=nodes.environment, check=True, capture_output=True, text=True
            ).stdout

        def is_running():
            status = run_serve_cli("status")
            assert "DEPLOY_FAILED" not in status, status
            return "RUNNING: 2" in status

        run_serve_cli("deploy", tmp_path / "serve.yaml")
        wait_until(is_running)
        wait_until(lambda: is_listening(port) and client.get("/api/health").is_success)
        assert {client.get("/api/library").status_code for _ in range(6)} == {401}
        (build_log,) = nodes.directory.glob("session_latest/logs/serve/controller_build_*.log")
        client.headers["Authorization"] = f"Bearer {re.search(r'token=(\w+)', build_log.read_text())[1]}"
        for _ in range(6):
            assert client.get("/api/search?q=a+cup+of+coffee&where=subject=cup").json()["hits"]
        upload = {"files": ("new.mp4", (library / "new-rocket.mp4").read_bytes())}
        assert client.post("/api/predict", files=upload).json()["predictions"][0]["subject"] == "rocket"
        assert "page/app.js" in client.get("/").text and client.get("/page/app.js").is_success
