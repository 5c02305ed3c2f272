"""Block child processes at a breakpoint, so that a job cannot end before a test has interrupted it."""

import json
import os
from pathlib import Path

import psutil

from tests.support.processes import wait_until


class Pause:
    def __init__(self, directory):
        self._directory = directory
        self._seen_markers = set()
        paths = [str(Path(__file__).with_name("paused")), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = {"PAUSE_DIRECTORY": str(directory), "PYTHONPATH": os.pathsep.join(paths)}
        self.release()

    def block_decoding(self, file_name, at_seconds=0):
        self._set_breakpoints({file_name: at_seconds})

    def block_audio(self, file_name):
        self._set_breakpoints({f"audio:{file_name}": 0})

    def block_training(self, *, after_checkpoints):
        self._set_breakpoints({"checkpoint": after_checkpoints})

    def release(self):
        self._set_breakpoints({})

    def wait_for_process(self):
        """Wait until one more process is blocked, and return it."""
        marker = min(wait_until(lambda: set(self._directory.glob("*.waiting")) - self._seen_markers))
        self._seen_markers.add(marker)
        return psutil.Process(int(marker.stem))

    def _set_breakpoints(self, positions):
        (self._directory / "new.json").write_text(json.dumps(positions))
        (self._directory / "new.json").replace(self._directory / "breakpoints.json")
