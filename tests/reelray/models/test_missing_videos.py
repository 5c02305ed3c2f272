"""A fit that has no videos names the cause and an example path."""

import pandas as pd
import pytest

import reelray
from reelray import InputError


@pytest.fixture
def catalog(tmp_path):
    table = pd.DataFrame({"video": [f"clips/{row}.mp4" for row in range(12)], "kind": ["a", "b"] * 6})
    table.to_csv(tmp_path / "catalog.csv", index=False)
    return tmp_path / "catalog.csv"


def test_missing_paths_are_named_by_run_and_by_train(tmp_path, catalog):
    with pytest.raises(InputError, match="12 of the 12 videos") as raised:
        reelray.run(catalog, workspace=tmp_path / "ws", backbone="colour", label="kind")
    assert f"missing: there is no file {tmp_path}/clips/0.mp4" in str(raised.value)
    with pytest.raises(InputError, match=f"there is no file {tmp_path}/clips/0.mp4"):
        reelray.train(catalog, workspace=tmp_path / "ws", label="kind")


def test_unreadable_files_are_named_by_run(tmp_path, catalog):
    (tmp_path / "clips").mkdir()
    for row in range(12):
        (tmp_path / f"clips/{row}.mp4").touch()
    with pytest.raises(InputError, match=r"clips/0\.mp4: empty"):
        reelray.run(catalog, workspace=tmp_path / "ws", backbone="colour", label="kind")
