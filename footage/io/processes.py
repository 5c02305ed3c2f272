"""Child processes that import the same copy of the packages as this process, installed or not."""

import os
import sys
from pathlib import Path

PACKAGES_DIRECTORY = Path(__file__).parents[2]


def build_module_command(module: str, *arguments: str) -> list[str]:
    """Build the command that runs `module`. -P keeps the working directory off the child's `sys.path`."""
    return [sys.executable, "-P", "-m", module, *arguments]


def build_child_environment() -> dict[str, str]:
    paths = [str(PACKAGES_DIRECTORY), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "HF_HUB_DISABLE_TELEMETRY": "1"}
