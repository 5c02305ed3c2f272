"""The package installs and runs independently of its checkout."""

import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_package(package, directory):
    """Install `package` into a new virtual environment that reuses the current one's large dependencies."""
    run_command(sys.executable, "-m", "venv", "--without-pip", directory)
    python = directory / "bin" / "python"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    (site_packages,) = directory.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    module_path = run_command(python, "-c", "import footage; print(footage.__file__)", cwd=directory)
    assert module_path.startswith(str(directory))
    return directory / "bin" / "reelray"


def test_demo_runs_from_wheel_and_git_install_has_same_files(tmp_path):
    run_command("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, tmp_path / "clone")
    (wheel,) = tmp_path.glob("*.whl")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert {f"{package}/py.typed" for package in ("reelray", "linear", "semnet")} <= names
    assert "weighted F1" in run_command(install_package(wheel, tmp_path / "wheel"), "demo", cwd=tmp_path)
    git_executable = install_package(f"git+{(tmp_path / 'clone').as_uri()}", tmp_path / "git")
    assert all(list(tmp_path.glob(f"git/lib/*/site-packages/{name}")) for name in names)
    assert "up to date" in run_command(git_executable, "demo", cwd=tmp_path)
