"""Optuna's journal, in a directory or bucket."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend

from footage.errors import ReelrayError
from footage.io.storage import Location
from footage.periodic import run_periodically

JOURNAL_FILE = "optuna.log"
SAVE_INTERVAL_SECONDS = 5.0


class _InMemoryJournal(BaseJournalBackend):
    """An in-memory journal in the format of Optuna's journal file."""

    def __init__(self, file: Location):
        self.lines: list[bytes] = []
        with suppress(FileNotFoundError, ValueError):  # a damaged journal loses only the history
            lines = file.read_bytes().splitlines()
            self.lines = [line + b"\n" for line in lines if json.loads(line)]

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.lines[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += [json.dumps(log, separators=(",", ":")).encode() + b"\n" for log in logs]


def read_journal(directory: Location) -> JournalStorage:
    """Return the studies in `directory`. Changes to them are not saved."""
    return JournalStorage(_InMemoryJournal(directory / JOURNAL_FILE))


@contextmanager
def open_journal(directory: Location) -> Iterator[JournalStorage]:
    """Yield storage for one writer. S3 cannot append, so the file is rewritten periodically and on exit."""
    file = directory / JOURNAL_FILE
    backend = _InMemoryJournal(file)
    saved_count = len(backend.lines)

    def save_journal() -> None:
        nonlocal saved_count
        lines = backend.lines.copy()
        if len(lines) > saved_count:
            file.write_bytes(b"".join(lines))
            saved_count = len(lines)

    def try_save_journal() -> None:
        with suppress(ReelrayError):  # the final save reports a storage error
            save_journal()

    try:
        with run_periodically(try_save_journal, SAVE_INTERVAL_SECONDS):
            yield JournalStorage(backend)
    finally:
        save_journal()
