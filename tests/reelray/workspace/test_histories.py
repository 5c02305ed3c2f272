"""After any sequence of commands, a workspace gives the same results as a new one of the same files."""

import os
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import reelray
from footage.features import writing
from footage.io.storage import Location
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace
from tests.support.libraries import write_catalog_csv, write_shaded_clip, write_vectors

VIDEO_INDICES = st.integers(0, 99)
IMPORTED_IDS = [f"i{row}" for row in range(6)]
TRAINING = {"label": "tone", "split": "part", "epochs": 2}


class SimulatedKill(BaseException):
    pass


class WorkspaceMachine(RuleBasedStateMachine):
    def __init__(self, root, workspaces):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=root))
        self.videos = self.root / "videos"
        self.workspace = f"{workspaces}/{self.root.name}-ws"
        self.counter = count()
        self.levels = {}
        for _ in range(12):
            self.add_video(directory="")
        self.query = write_shaded_clip(self.root / "query.mp4", 20)
        self.imported = {}
        self.reader = None
        self.reference_workspace = None
        self.extract()

    def write_video(self, name):
        index = next(self.counter)
        self.levels[name] = (20, 140)[index % 2] + 3 * (index // 2)
        os.utime(
            write_shaded_clip(self.videos / name, self.levels[name], frame_count=1 + index % 3),
            (index, index),
        )
        self.is_extracted = False

    def select_video(self, index):
        return sorted(self.levels)[index % len(self.levels)]

    def write_catalog(self):
        """Write a catalog with an explicit split, since a workspace keeps the split that it first drew."""
        names = sorted(self.levels)
        tones = ["dark" if self.levels[name] < 128 else "light" for name in names]
        parts = ["test" if row % 4 == 0 else "train" for row in range(len(names))]
        return write_catalog_csv(
            pd.DataFrame({"video": names, "tone": tones, "part": parts}), self.videos / "catalog.csv"
        )

    def build_reference(self):
        workspace = self.root / f"reference-{next(self.counter)}"
        reelray.extract(self.videos, workspace=workspace, backbone="colour")
        return workspace

    @rule(directory=st.sampled_from(["", "card/"]))
    def add_video(self, directory):
        self.write_video(next(name for n in count() if (name := f"{directory}{n}.mp4") not in self.levels))

    @rule(index=VIDEO_INDICES)
    def edit_video(self, index):
        self.write_video(self.select_video(index))

    @rule(index=VIDEO_INDICES)
    def rename_video(self, index):
        old, new = self.select_video(index), f"renamed-{next(self.counter)}.mp4"
        (self.videos / old).rename(self.videos / new)
        self.levels[new] = self.levels.pop(old)
        self.is_extracted = False

    @rule(first=VIDEO_INDICES, second=VIDEO_INDICES)
    def swap_names(self, first, second):
        a, b = self.select_video(first), self.select_video(second)
        if a != b:
            (self.videos / a).rename(self.root / "aside")
            (self.videos / b).rename(self.videos / a)
            (self.root / "aside").rename(self.videos / b)
            self.levels[a], self.levels[b] = self.levels[b], self.levels[a]
            self.is_extracted = False

    @precondition(lambda self: len(self.levels) > 11)
    @rule(index=VIDEO_INDICES)
    def remove_video(self, index):
        name = self.select_video(index)
        (self.videos / name).unlink()
        del self.levels[name]
        self.is_extracted = False

    @rule()
    def extract(self):
        reelray.extract(self.videos, workspace=self.workspace, backbone="colour", prune=True)
        self.is_extracted = True
        reference = self.build_reference()
        assert reelray.load_features(self.workspace, "colour") == reelray.load_features(reference, "colour")
        actual, expected = (
            {
                hit.video: hit.score
                for hit in reelray.search(like=self.query, workspace=workspace, top=999).hits
            }
            for workspace in (self.workspace, reference)
        )
        assert actual == pytest.approx(expected, abs=1e-6)

    @rule(rows=st.sets(st.sampled_from(IMPORTED_IDS), min_size=1))
    def import_vectors(self, rows):
        new = {video: float(next(self.counter)) for video in sorted(rows)}
        reelray.import_features(
            write_vectors(self.root / "f.npz", list(new), list(new.values())), workspace=self.workspace
        )
        self.imported |= new

    @rule()
    def train(self):
        if not self.is_extracted:
            self.extract()
        self.reference_workspace = self.build_reference()
        actual, expected = (
            reelray.train(self.write_catalog(), workspace=workspace, **TRAINING)
            for workspace in (self.workspace, self.reference_workspace)
        )
        assert actual.figures[0].value == expected.figures[0].value

    @precondition(lambda self: self.reference_workspace)
    @rule()
    def predict(self):
        actual, expected = (
            reelray.predict(self.videos, workspace=workspace).table
            for workspace in (self.workspace, self.reference_workspace)
        )
        pd.testing.assert_frame_equal(actual, expected, atol=1e-5)

    @rule(command=st.sampled_from(["extract", "train"]), write_limit=st.integers(0, 14), index=VIDEO_INDICES)
    def kill_and_run_again(self, command, write_limit, index):
        """Kill `command` after `write_limit` writes, blocking its cleanup too, and then rerun it."""
        self.edit_video(index)
        remaining = count(write_limit, -1)

        def kill_when_exhausted():
            if next(remaining) <= 0:
                raise SimulatedKill

        if command == "train":
            self.extract()
        workspace = Workspace(self.workspace)
        with suppress(SimulatedKill), workspace.root.guard_writes(kill_when_exhausted):
            if command == "train":
                reelray.train(self.write_catalog(), workspace=self.workspace, **TRAINING)
            else:
                reelray.extract(self.videos, workspace=self.workspace, prune=True)
        workspace.leases.delete()  # a dead process's lease would be void
        reelray.status(workspace=self.workspace)
        getattr(self, command)()

    @rule()
    def open_reader(self):
        features = open_feature_set(Workspace(self.workspace), "colour")
        self.reader = features, features.to_table()

    @invariant()
    def check_reader_snapshot(self):
        if self.reader:
            assert self.reader[0].to_table() == self.reader[1]

    @invariant()
    def check_imported_vectors(self):
        if self.imported:
            table = reelray.load_features(self.workspace, "f")
            assert (
                dict(zip(table["video"].to_pylist(), np.ravel(table["vector"].to_pylist()), strict=True))
                == self.imported
            )


@pytest.mark.parametrize("storage", ["directory", "bucket"])
def test_random_command_sequences_match_a_rebuilt_workspace(tmp_path, request, monkeypatch, storage):
    monkeypatch.setattr(writing, "MIN_MERGED_SHARDS", 3)
    workspaces = request.getfixturevalue("bucket") if storage == "bucket" else Location.from_path(tmp_path)
    options = settings(
        max_examples=int(os.environ.get("HISTORIES", 5 if storage == "directory" else 2)),
        stateful_step_count=20,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(lambda: WorkspaceMachine(tmp_path, workspaces)), settings=options)
