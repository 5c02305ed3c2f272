"""Fixtures that several packages' tests share."""

import json
import os
import signal
import subprocess
import sys
import uuid

import pytest

import reelray  # noqa: F401  must precede NumPy, whose thread pools it configures

os.environ["OMP_WAIT_POLICY"] = "passive"  # two test processes share the cores
os.environ.pop("RAY_ADDRESS", None)  # tests start their own Ray
# A shell ignores SIGINT in a job that it starts in the background, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """The directory of a very small timm model with seeded weights, for tests that ignore feature quality."""
    import timm
    import torch
    from safetensors.torch import save_file

    directory = tmp_path_factory.mktemp("weights") / "tiny"
    directory.mkdir()
    torch.manual_seed(0)
    model = timm.create_model("test_resnet")
    save_file(model.state_dict(), directory / "model.safetensors")
    pretrained_config = {**model.pretrained_cfg, "input_size": [3, 64, 64]}
    config = {"architecture": "test_resnet", "pretrained_cfg": pretrained_config}
    (directory / "config.json").write_text(json.dumps(config))
    return str(directory)


@pytest.fixture(scope="session")
def s3_server():
    """The address of an S3 server on loopback, which the AWS environment variables point to."""
    from tests.support.processes import find_free_port, is_listening, wait_until

    port = find_free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        try:
            wait_until(lambda: is_listening(port))
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()
            server.wait()


@pytest.fixture
def bucket(s3_server):
    """The URI of a new, empty bucket."""
    import boto3

    name = f"test-{uuid.uuid4().hex[:12]}"
    boto3.client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture
def pause(tmp_path_factory, monkeypatch):
    """A `Pause` that can block the decoders and training workers that the test starts."""
    from tests.support.pause import Pause

    pause = Pause(tmp_path_factory.mktemp("pause"))
    for name, value in pause.environment.items():
        monkeypatch.setenv(name, value)
    yield pause
    pause.release()
