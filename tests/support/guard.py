"""An environment with every opt-out removed, in which outside requests are refused and recorded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_OPT_OUTS = ("HF_HUB_OFFLINE", "GLOO_SOCKET_IFNAME", "AWS_EC2_METADATA_DISABLED", "DO_NOT_TRACK")
_CI_MARKERS = ("CI", "GITHUB_ACTIONS", "GITLAB_CI")  # libraries disable their telemetry in CI


class NetworkGuard:
    """Block and log the network attempts of a process tree that runs with `environment`."""

    def __init__(self, directory):
        if sys.platform != "linux":
            pytest.skip("the network guard needs Linux")
        if not shutil.which("cc"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("the network guard needs a C compiler")
        library, self._log = directory / "guard.so", directory / "attempts.log"
        self.home_directory = directory / "home"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        self.home_directory.mkdir()
        self._log.touch()
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name not in _OPT_OUTS + _CI_MARKERS and not name.startswith(("RAY_", "ORT_"))
        } | {
            "HOME": str(self.home_directory),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "LD_PRELOAD": str(library),
            "GUARD_LOG": str(self._log),
        }

    def read_attempts(self):
        return sorted(set(self._log.read_text().splitlines()))
