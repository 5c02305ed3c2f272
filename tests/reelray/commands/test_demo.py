"""The main job with real weights, under the network guard, and then everything that uses its workspace."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import reelray
from footage.encoders.backbones import find_backbone
from footage.encoders.text import TextEncoder
from reelray.commands.demo import DEMO_COLUMNS
from tests.support.guard import NetworkGuard
from tests.support.processes import run_cli

JOB = [f"--{name}={value}" for name, values in DEMO_COLUMNS.items() for value in np.atleast_1d(values)]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    for name in ("siglip2", "siglip2-layers"):
        find_backbone(name)  # the only requests that the product may make
    for name in ("siglip2", "clip"):
        TextEncoder(name, device="cpu")
    directory = tmp_path_factory.mktemp("demo")
    guard = NetworkGuard(directory)
    return directory / "ws", run_cli("demo", "-w", directory / "ws", env=guard.environment), guard


@pytest.fixture
def moved_workspace(demo, tmp_path, monkeypatch):
    """A copy of the workspace, with its clips moved out. Starting Ray fails the test."""
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    shutil.copytree(demo[0], tmp_path / "ws", ignore=shutil.ignore_patterns("runs", "cache"))
    shutil.move(tmp_path / "ws" / "demo-clips", tmp_path / "clips")
    return tmp_path / "ws"


def test_no_socket_connects_or_listens_beyond_loopback(demo):
    _, _, guard = demo
    assert guard.read_attempts() == []
    assert not (guard.home_directory / "ray_bootstrap_config.yaml").exists()


def test_every_stage_runs_and_beats_its_baseline(demo):
    workspace, process, _ = demo
    assert all(stage in process.stderr for stage in ("Extracting", "Training", "Searching", "synthetic"))
    assert "INFO" not in process.stderr
    stages = json.loads((workspace / "metrics.json").read_text())
    metrics = {(row["target"], row["metric"]): row for stage in stages.values() for row in stage["figures"]}
    assert metrics["kind", "accuracy"]["value"] > 1 / 3 + 0.2  # there are three equal classes
    assert metrics["kind", "weighted F1"]["baseline_name"] == "mean frame"
    assert "reelray serve -w" in process.stdout.splitlines()[-1]
    assert metrics["appeal", "Spearman"]["low"] > 0
    recall = metrics["caption", "text-to-video R@1"]
    assert recall["value"] >= recall["baseline"]
    assert "weighted F1" in process.stdout


def test_a_rerun_is_up_to_date(demo):
    workspace, _, _ = demo
    modified_ns = (workspace / "report.html").stat().st_mtime_ns
    stderr = run_cli("run", workspace / "demo-clips" / "catalog.csv", "-w", workspace, *JOB).stderr
    assert stderr.splitlines() == ["train: up to date", "tune: up to date"]
    assert (workspace / "report.html").stat().st_mtime_ns == modified_ns


def test_an_edited_label_refits_only_its_model_and_is_escaped(demo, tmp_path):
    workspace = shutil.copytree(demo[0], tmp_path / "ws")
    table = pd.read_csv(demo[0] / "demo-clips" / "catalog.csv")
    markup_label = '=<script>alert("$x$")</script>'
    table.replace({"pattern": markup_label}).to_csv(tmp_path / "edited.csv", index=False)
    arguments = [tmp_path / "edited.csv", "-w", workspace, "--videos", demo[0] / "demo-clips"]
    plan = run_cli("run", *arguments, *JOB, "--dry-run").stdout
    assert plan.splitlines()[1:] == ["train: to fit", "tune: up to date"]
    stderr = run_cli("run", *arguments, *JOB).stderr
    assert not any(stage in stderr for stage in ("Extracting", "Searching"))
    assert stderr.count(" epochs in ") == 1  # for the label, and not for search

    class Page(HTMLParser):
        tags, urls, text = set(), [], ""

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)
            self.urls += [value for name, value in attributes if name in ("src", "href")]

        def handle_data(self, data):
            self.text += data

    page = Page()
    page.feed((workspace / "report.html").read_text())
    assert markup_label in page.text
    assert "script" not in page.tags
    assert sum(url.startswith("data:image/jpeg") for url in page.urls) > 10
    assert all(url.startswith(("data:", "#")) for url in page.urls)
    run_cli("predict", demo[0] / "demo-clips" / "brick-zoom.mp4", "-w", workspace, "-o", tmp_path / "out.csv")
    assert next(csv.DictReader((tmp_path / "out.csv").open()))["kind"] == "'" + markup_label


def test_predict_from_a_moved_workspace(moved_workspace, tmp_path):
    (tmp_path / "new").mkdir()
    for old_name, new_name in (("coffee-zoom", "a"), ("gravel-pan", "c")):
        shutil.copy(tmp_path / "clips" / f"{old_name}.mp4", tmp_path / "new" / f"{new_name}.mp4")
    (tmp_path / "new" / "b.mp4").touch()
    original_files = sorted(moved_workspace.rglob("*"))
    output = tmp_path / "out.parquet"
    result = reelray.predict(tmp_path / "new", workspace=moved_workspace, output=output, timeline=True)
    table = pd.read_parquet(output)
    assert table.columns[:3].tolist() == ["video", "kind", "appeal"]
    assert table.video.tolist() == ["a.mp4", "b.mp4", "c.mp4"]
    assert table.kind[[0, 2]].tolist() == ["everyday", "pattern"]
    assert table.appeal[0] > table.appeal[2]
    assert table.failure[1].startswith("empty")
    assert result.too_many_failures
    assert len(pd.read_parquet(tmp_path / "out-timeline.parquet")) == 8
    assert sorted(moved_workspace.rglob("*")) == original_files


def test_a_large_prediction_runs_on_ray_and_resumes(demo, tmp_path):
    workspace = shutil.copytree(demo[0], tmp_path / "ws")
    (tmp_path / "new").mkdir()
    for clip in sorted((workspace / "demo-clips").glob("*.mp4"))[:3]:
        shutil.copy(clip, tmp_path / "new" / f"new-{clip.name}")
    command = ["predict", tmp_path / "new", "-w", workspace, "--workers", 1, "-o", tmp_path / "out.csv"]
    assert "Extracting: 3 videos" in run_cli(*command).stderr
    assert "Extracting" not in run_cli(*command).stderr
    assert [features.videos for features in reelray.status(workspace=workspace).features] == [42, 42]


def test_evaluate_reports_overlap_with_training_videos(moved_workspace, tmp_path):
    table = pd.read_csv(tmp_path / "clips" / "catalog.csv")[::4]
    table.drop(columns="caption").to_csv(tmp_path / "clips" / "some.csv", index=False)
    result = reelray.evaluate(tmp_path / "clips" / "some.csv", workspace=moved_workspace)
    assert {metric.target for metric in result.figures} == {"kind", "appeal"}
    assert any("11 of these 11 videos were trained on" in note for note in result.notes)


def test_search_and_embeddings(moved_workspace, tmp_path):
    assert run_cli("search", "a cat", "-w", moved_workspace, "--top", 1).stdout.count("chelsea") == 1
    texts = reelray.embed_texts(["a brick road", "a cup of coffee"], workspace=moved_workspace)
    video = reelray.embed_videos(tmp_path / "clips" / "coffee-zoom.mp4", workspace=moved_workspace)
    np.testing.assert_allclose(np.linalg.norm([*texts, *video], axis=1), 1, atol=1e-5)
    assert (texts @ video[0]).argmax() == 1


@pytest.mark.parametrize(
    ("page", "language"), [("commands.md", "sh"), ("python-api.md", "python"), ("workspace.md", "python")]
)
def test_the_examples_in_the_docs_run(demo, tmp_path, pytestconfig, page, language):
    shutil.copytree(demo[0], tmp_path / "out" / "demo")
    text = (pytestconfig.rootpath / "docs" / page).read_text()
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert blocks
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    program = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
    subprocess.run([*program, "\n".join(blocks)], cwd=tmp_path, env=environment, check=True)
