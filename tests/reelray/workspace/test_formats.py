"""Workspaces of every released format open intact, and can be extended."""

import shutil
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

import reelray
from footage.errors import InputError, StorageError
from footage.io.storage import Location
from reelray.retrieval.searcher import open_searcher
from reelray.workspace.layout import FORMAT, Workspace
from reelray.workspace.opening import lock_workspace
from tests.support.videos import write_clips

FIXTURES = Path(__file__).parents[2] / "fixtures"
EXPECTED_CONTENTS = {  # each set's video and frame counts, and the targets
    "format-1": ({"lbp": (24, 48)}, {"text", "kind", "stars", "score"}),
    "format-1-clip": (
        {"clip": (41, 82), "clip@45fa2755": (1, 1), "extra": (41, 41)},
        {"caption", "kind", "appeal"},
    ),
    "format-2": ({"colour": (30, 60)}, {"text", "kind", "stars", "score"}),
}


class SimulatedKill(BaseException):
    pass


def assert_intact(name, workspace, *, check_predictions=True):
    status = reelray.status(workspace=workspace)
    sets = {summary.name: (summary.videos, summary.frames) for summary in status.features}
    assert (sets, {metric.target for metric in status.figures}) == EXPECTED_CONTENTS[name]
    for set_name, (_, frame_count) in sets.items():
        assert reelray.load_features(workspace, set_name).num_rows == frame_count
    if check_predictions:
        expected = pd.read_csv(FIXTURES / name / "predicted.csv")
        predicted = reelray.predict(FIXTURES / name / "new.mp4", workspace=workspace).table
        pd.testing.assert_frame_equal(predicted[expected.columns], expected, check_dtype=False, atol=0.02)


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_every_fixture_is_tested():
    assert {directory.name for directory in FIXTURES.glob("format-*")} == EXPECTED_CONTENTS.keys()


@pytest.mark.parametrize("name", EXPECTED_CONTENTS)
def test_a_released_workspace_is_read_unchanged_and_can_be_extended(name, tmp_path):
    workspace = shutil.copytree(FIXTURES / name / "workspace", tmp_path / "workspace")
    before = read_files(workspace)
    assert_intact(name, workspace)
    assert read_files(workspace) == before
    metrics = reelray.status(workspace=workspace).figures
    report = Path(reelray.report(workspace=workspace).report).read_text()
    assert all(f">{target}<" in report for target in EXPECTED_CONTENTS[name][1])

    with lock_workspace(workspace):
        pass
    assert_intact(name, workspace)
    assert reelray.status(workspace=workspace).figures == metrics
    assert reelray.embed_texts(["red squares"], workspace=workspace).shape[0] == 1

    searched_count = reelray.search(like=FIXTURES / name / "new.mp4", workspace=workspace).searched
    assert reelray.extract(FIXTURES / name / "new.mp4", workspace=workspace).extracted == 1
    result = reelray.search(like="new.mp4", workspace=workspace, top=1)
    assert (result.searched, result.hits[0].score) == (searched_count + 1, pytest.approx(1))
    split = pd.read_parquet(workspace / "split.parquet")[["video", "part"]]
    assert reelray.train(workspace=workspace, label="kind").figures[0].previous is not None
    assert pd.read_parquet(workspace / "split.parquet")[["video", "part"]].merge(split).shape == split.shape
    assert reelray.doctor(workspace=workspace, repair=True).exit_status == 0


def test_a_released_text_model_reproduces_its_search_results(tmp_path):
    workspace = shutil.copytree(FIXTURES / "format-1-clip/workspace", tmp_path / "workspace")
    expected = pd.read_csv(FIXTURES / "format-1-clip/found.csv")
    for _ in ("as released", "migrated"):
        hits = pd.DataFrame(reelray.search("a cup of coffee", workspace=workspace, top=5).hits)
        assert hits["video"][:3].tolist() == expected["video"][:3].tolist()
        videos = list(map(open_searcher(Workspace(workspace)).embed_stored_video, expected["video"]))
        cosines = videos @ reelray.embed_texts("a cup of coffee", workspace=workspace)[0]
        assert cosines == pytest.approx(expected["score"].to_numpy(), abs=0.01)
        with lock_workspace(workspace):
            pass


def test_format_2_results_are_unchanged_by_migration(tmp_path):
    fixture = FIXTURES / "format-2"
    workspace = shutil.copytree(fixture / "workspace", tmp_path / "workspace")
    for format_version in (2, FORMAT):
        assert Workspace(workspace).marker.read_json() == {"format": format_version}
        expected = pd.read_csv(fixture / "predicted.csv")
        predicted = reelray.predict(fixture / "new.mp4", workspace=workspace).table
        pd.testing.assert_frame_equal(predicted[expected.columns], expected, check_dtype=False, atol=1e-4)
        expected = pd.read_csv(fixture / "found.csv")[["video", "score", "seconds"]]
        hits = pd.DataFrame(reelray.search("bright red squares", workspace=workspace, top=5).hits)
        pd.testing.assert_frame_equal(hits[expected.columns], expected, atol=1e-3)
        with lock_workspace(workspace):
            pass


def test_a_read_only_workspace_serves_any_number_of_videos(tmp_path, monkeypatch):
    workspace = shutil.copytree(FIXTURES / "format-2/workspace", tmp_path / "workspace")
    videos = write_clips(tmp_path / "videos", 18, frames=2)
    catalog = tmp_path / "videos/catalog.csv"
    pd.DataFrame({"video": [f"clip{i:03d}.mp4" for i in range(18)], "kind": ["red", "blue"] * 9}).to_csv(
        catalog, index=False
    )

    def refuse_write():
        raise StorageError("Read-only file system")

    monkeypatch.setattr("reelray.retrieval.searcher.get_cache_root", lambda: tmp_path / "cache")
    with Location.from_path(workspace).guard_writes(refuse_write):
        assert len(reelray.predict(videos, workspace=workspace).table) == 18
        assert reelray.evaluate(catalog, workspace=workspace).figures[0].rows == 18
        assert len(reelray.embed_videos(videos, workspace=workspace)) == 18
        assert reelray.search(like=videos / "clip000.mp4", workspace=workspace).hits


def test_a_migration_survives_a_kill_before_any_change(tmp_path):
    name = "format-1-clip"
    for write_limit in count():
        workspace = shutil.copytree(FIXTURES / name / "workspace", tmp_path / str(write_limit))
        remaining = count(write_limit, -1)

        def kill_when_exhausted(remaining=remaining):
            if next(remaining) <= 0:
                raise SimulatedKill

        try:
            with Location.from_path(workspace).guard_writes(kill_when_exhausted), lock_workspace(workspace):
                break
        except SimulatedKill:
            shutil.rmtree(workspace / "leases", ignore_errors=True)  # a dead process's lease is void
        assert_intact(name, workspace, check_predictions=False)
        with lock_workspace(workspace) as opened:
            assert opened.marker.read_json() == {"format": FORMAT}
        assert_intact(name, workspace, check_predictions=write_limit % 8 == 0)
        shutil.rmtree(workspace)
    assert write_limit > 15


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 999}')
    with pytest.raises(InputError, match="Upgrade reelray"):
        reelray.status(workspace=tmp_path)
