"""Expected errors, classified by origin. Each message gives the cause and the fix."""

import shlex
from collections.abc import Iterable
from difflib import get_close_matches


class ReelrayError(Exception):
    """The base class of all expected errors. The job could not be completed."""


class InputError(ReelrayError, ValueError):
    """An argument, setting or input file is invalid."""


class StorageError(ReelrayError):
    """A disk or bucket operation failed. It does not indicate an invalid video."""


class DamagedFileError(ReelrayError):
    """A file that reelray wrote is corrupt or missing."""

    def __init__(self, file: object, problem: str = "is damaged") -> None:
        super().__init__(file, problem)
        self.file = file
        self.problem = problem
        self.workspace = "WORKSPACE"

    def __str__(self) -> str:
        command = f"reelray doctor --repair -w {shlex.quote(self.workspace)}"
        return f"{self.file} {self.problem}. To repair it, run: {command}"


class VideoError(InputError):
    """One video cannot be used. Other videos are unaffected."""


def suggest_choice(name: str, choices: Iterable[str]) -> str:
    """Return an error message hint for the unknown `name`: its closest match, or a list of `choices`."""
    names = list(choices)
    if matches := get_close_matches(name, names, n=1):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from: {', '.join(names[:30])}." if names else "There are none."
