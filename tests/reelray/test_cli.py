"""Help, settings and errors at the command line."""

import json
import subprocess
import sys

import pytest

from footage.errors import InputError
from reelray.cli import COMMANDS
from reelray.settings.extract import ExtractSettings
from reelray.settings.run import RunSettings
from tests.support.processes import run_cli
from tests.support.videos import write_clips


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_has_an_example_and_imports_no_heavy_library(command):
    program = [sys.executable, "-X", "importtime", "-m", "reelray", *command, "--help"]
    process = subprocess.run(program, capture_output=True, text=True, check=True)
    assert " ".join(["Example: reelray", *command]) in process.stdout
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert not imported & {"torch", "ray", "pandas", "sklearn", "av"}


def test_flags_override_the_config_file(tmp_path):
    (tmp_path / "job.toml").write_text('backbone = "colour"\nsegments = 2\nmax-failures = 4\n')
    arguments = ["-w", tmp_path / "ws", "--config", tmp_path / "job.toml", "--segments", 3]
    result = json.loads(run_cli("extract", write_clips(tmp_path / "videos", 1), *arguments, "--json").stdout)
    assert (result["features"], result["max_failures"]) == (["colour"], 4)
    assert json.loads(run_cli("status", "-w", tmp_path / "ws", "--json").stdout)["features"][0]["frames"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segmnts": 3}, r"no setting 'segmnts' here. Did you mean 'segments'\?"),
        ({"segments": 0}, "--segments cannot be 0"),
        ({"segments": 10**9}, "--segments cannot be"),
        ({"frames": "0,x"}, "--frames cannot be 'x'"),
        ({"frames": "0,5", "segments": 2}, "only one of"),
        ({"name": "../up"}, "--name cannot be"),
    ],
)
def test_invalid_settings_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        ExtractSettings.from_options(options)


def test_no_two_fields_share_a_flag():
    flags = list(map(RunSettings.get_flag, RunSettings.model_fields))
    assert len(set(flags)) == len(flags)


def test_input_errors_are_reported_before_any_work(tmp_path):
    rows = "".join(f"{i}.mp4,same,0.5\n" for i in range(30))
    (tmp_path / "catalog.csv").write_text("video,genre,score\n" + rows)
    (tmp_path / "short.csv").write_text("video,score\na.mp4,1\nb.mp4,2\n")
    workspace = ["-w", tmp_path / "ws"]
    for arguments, message in [
        (["run", tmp_path / "catalog.csv", "--label", "genra"], "Did you mean 'genre'?"),
        (["run", tmp_path / "catalog.csv", "--label", "genre"], "genre"),
        (["run", tmp_path / "catalog.csv", "--score", "score"], "nothing to learn"),
        (["run", tmp_path / "short.csv", "--score", "score"], "Only 2 videos"),
        (["extract", tmp_path / "absent"], "no video, directory or catalog"),
        (["predict", tmp_path], "no workspace"),
        (["train", "--label", "genre"], "no workspace"),
    ]:
        assert message in run_cli(*arguments, *workspace, status=2).stderr
    assert not (tmp_path / "ws").exists()


def test_singleton_class_is_reported_before_extraction(tmp_path):
    rows = "".join(f"{i}.mp4,{'ab'[i % 2] if i else 'single'}\n" for i in range(30))
    (tmp_path / "catalog.csv").write_text("video,genre\n" + rows)
    arguments = ["-w", tmp_path / "ws", "--label", "genre", "--backbone", "lbp", "--max-failures", 30]
    assert "tested: single" in run_cli("run", tmp_path / "catalog.csv", *arguments, "--dry-run").stderr
