"""Validate the deployment files against the schemas that are available offline."""

import json
import re
import shlex
import tomllib
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import yaml
from dockerfile_parse import DockerfileParser
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from cluster.capacity import NodeGroup, parse_kuberay_spec, parse_launcher_config
from footage.encoders.names import DEFAULT_BACKBONE
from footage.speech.sources import PASSAGE_ENCODER
from reelray.settings.run import RunSettings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "cluster" / "deploy"


def get_locked_version(name):
    packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    return next(package["version"] for package in packages if package["name"] == name)


def test_aws_config_matches_ray_schema():
    config = yaml.safe_load((DEPLOY / "aws.yaml").read_text())
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text()))
    assert config["available_node_types"][config["head_node_type"]]["resources"] == {"CPU": 0}
    assert config["auth_mode"] == "token"
    node_types = config["available_node_types"].values()
    assert all("IamInstanceProfile" in node_type["node_config"] for node_type in node_types)


def test_rayjob_matches_kubernetes_schema_and_cli():
    job = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    assert cluster["rayVersion"] == get_locked_version("ray")
    assert cluster["authOptions"] == {"mode": "token"}
    flags = {argument for argument in shlex.split(job["entrypoint"]) if argument.startswith("--")}
    assert {"--max-failures"} <= flags <= set(map(RunSettings.get_flag, RunSettings.model_fields))


def test_dockerfile_copies_every_package():
    with (DEPLOY / "Dockerfile").open("rb") as file:
        steps = DockerfileParser(fileobj=file).structure
    copied = {name for step in steps if step["instruction"] == "COPY" for name in step["value"].split()[:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert copied >= set(project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"])
    assert all((ROOT / name).exists() for name in copied)
    assert any("openssh-client" in step["value"] for step in steps)
    assert DEFAULT_BACKBONE in steps[-1]["value"] and PASSAGE_ENCODER in steps[-1]["value"]
    text = " ".join(step["value"] for step in steps)
    assert f"python:{(ROOT / '.python-version').read_text().strip()}-" in text
    extras = set(re.findall(r"--extra (\w+)", text))
    assert {"replicas", "speech"} <= extras <= set(project["project"]["optional-dependencies"])


def test_capacity_of_deployment_files():
    launcher = yaml.safe_load((DEPLOY / "aws.yaml").read_text())
    assert parse_launcher_config(launcher) == [NodeGroup(8, 16, 1, 0), NodeGroup(1, 0, 0, 0)]
    assert parse_launcher_config(launcher | {"max_workers": 3})[0].count == 3
    spec = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    spec["workerGroupSpecs"][0]["numOfHosts"] = 1  # a default that Kubernetes fills in
    derived = _derive_autoscaling_config_from_ray_cr(
        {"metadata": {"name": "a", "namespace": "b"}, "spec": spec}
    )
    for nodes in (parse_kuberay_spec(spec), parse_launcher_config(derived)):
        assert [(group.count, group.cpus, group.gpus) for group in nodes] == [(8, 14, 1), (1, 0, 0)]
