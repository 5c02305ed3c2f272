"""The public functions' keywords are typed, documented, and the same as the CLI's options."""

import ast
import inspect
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import reelray
from reelray.cli import COMMANDS

ROOT = Path(reelray.__file__).parents[1]


def test_the_stub_file_is_current():
    def parse_keywords(source):
        functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
        return {
            f.name: ([a.arg for a in f.args.kwonlyargs], [d and ast.dump(d) for d in f.args.kw_defaults])
            for f in functions
        }

    process = subprocess.run([sys.executable, ROOT / "scripts/stubs.py"], capture_output=True, check=True)
    actual = parse_keywords((ROOT / "reelray/__init__.pyi").read_text())
    assert actual == parse_keywords(process.stdout), "run make stubs"


def test_mypy_checks_keywords(tmp_path):
    calls = [
        "reelray.tune(workspace='ws', scores=['a', 'b'], models='ridge').figures",
        "reelray.tune(workspace='ws', scroe='a')",
        "reelray.train(workspace='ws', epochs='many')",
    ]
    (tmp_path / "script.py").write_text("\n".join(["import reelray", *calls]))
    process = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "script.py"], cwd=ROOT, capture_output=True, text=True
    )
    assert [line.split(":")[1] for line in process.stdout.splitlines() if ": error:" in line] == ["3", "4"]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_and_its_function_have_the_same_settings(name):
    function, settings = COMMANDS[name].load_function(), COMMANDS[name].settings
    assert function.settings is settings
    assert set(settings.model_fields) < set(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", sorted({*COMMANDS, "import_features", "embed_texts"} - {"import"}))
def test_a_docstring_describes_each_parameter_once(name):
    function = getattr(reelray, name)
    args_section = function.__doc__.partition("\nArgs:")[2].partition("\n\n")[0]
    described = re.findall(r"^    (\w+): ", args_section, re.MULTILINE)
    assert sorted(described) == sorted(inspect.signature(function).parameters)


def test_no_two_public_classes_share_a_name():
    packages = ("reelray", "tuning", "cluster", "semnet", "linear", "footage")
    modules = (ast.parse(file.read_text()) for package in packages for file in (ROOT / package).rglob("*.py"))
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
