"""A local copy of the dashboards' data, so that they neither modify a workspace nor access its bucket."""

from contextlib import suppress
from pathlib import Path

import optuna
from optuna.storages import InMemoryStorage

from footage.io.storage import Location
from tuning.journal import JOURNAL_FILE, read_journal


class Mirror:
    """A copy of the journals and TensorBoard events at any depth in `runs`."""

    def __init__(self, runs: Location, events_directory: Path):
        self.events_directory = events_directory
        self.studies = InMemoryStorage()  # replaced, never modified, since a server may be reading it
        self._runs = runs
        self._versions: dict[str, tuple[int, int]] = {}  # relative path -> size and modification time
        self._study_names: list[str] = []  # indexed by study id, which open pages need to be stable

    def refresh(self) -> None:
        start = len(self._runs.path) + 1
        versions = {
            info.path[start:]: (info.size, info.mtime_ns)
            for info in self._runs.list_entries(recursive=True)
            if info.is_file and (info.base_name == JOURNAL_FILE or "tfevents" in info.base_name)
            if ".." not in info.path[start:].split("/")  # a bucket's key may contain '..'
        }
        changed = {path for path, _ in versions.items() ^ self._versions.items()}
        journals = {path for path in changed if Path(path).name == JOURNAL_FILE}
        for path in sorted(changed - journals):
            with suppress(FileNotFoundError):  # a job may delete its earlier runs at any time
                if path in versions:
                    self._copy_events(path)
                else:
                    self._remove_events(path)
        if journals:
            self._copy_studies([path for path in versions if Path(path).name == JOURNAL_FILE])
        self._versions = versions

    def _copy_events(self, path: str) -> None:
        """Append the new bytes of the event file at `path`, since TensorBoard keeps its read offset."""
        data = (self._runs / path).read_bytes()
        copy = self.events_directory / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("ab") as file:
            file.write(data[file.tell() :])

    def _remove_events(self, path: str) -> None:
        copy = self.events_directory / path
        copy.unlink()
        if not any(copy.parent.iterdir()):
            copy.parent.rmdir()

    def _copy_studies(self, journals: list[str]) -> None:
        sources = {}
        for path in journals:
            storage = read_journal((self._runs / path).parent)
            for study in storage.get_all_studies():
                sources[f"{study.study_name} ({Path(path).parent})"] = study.study_name, storage
        self._study_names += [name for name in sources if name not in self._study_names]
        studies = InMemoryStorage()
        for name in self._study_names:
            if name in sources:
                source_name, storage = sources[name]
                optuna.copy_study(
                    from_study_name=source_name, from_storage=storage, to_storage=studies, to_study_name=name
                )
            else:
                studies.delete_study(studies.create_new_study([], name))  # consumes its id
        self.studies = studies
