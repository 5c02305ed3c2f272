"""Commands delete only what they were asked to, and a dry run lists all of it."""

import os
import shutil

import pytest
from rich.console import Console

import reelray
from footage.errors import InputError
from reelray.workspace.opening import lock_workspace
from tests.support.libraries import write_vectors
from tests.support.videos import write_clips


def count_videos(workspace):
    return {features.name: features.videos for features in reelray.status(workspace=workspace).features}


def test_pruning_never_deletes_imported_features(tmp_path):
    workspace, videos = tmp_path / "ws", write_clips(tmp_path / "videos", 1)
    reelray.import_features(
        write_vectors(tmp_path / "vgg16.npz", ["a", "b"], [1.0, 2.0]), workspace=workspace
    )
    expected = reelray.load_features(workspace, "vgg16")
    for segments in (1, 2):
        options = {"name": "vgg16", "backbone": "colour", "segments": segments}
        reelray.extract(videos, workspace=workspace, prune=True, **options)
    (imported,) = count_videos(workspace).keys() - {"vgg16"}
    assert reelray.load_features(workspace, imported) == expected


def test_a_dry_run_lists_every_deletion(tmp_path):
    workspace, videos = tmp_path / "ws", write_clips(tmp_path / "videos", 3)
    for segments in (1, 2):
        reelray.extract(videos, workspace=workspace, backbone="colour", segments=segments)
    (videos / "clip000.mp4").unlink()
    write_clips(videos, 1, first=1, frames=3)
    before = count_videos(workspace)
    (superseded,) = before.keys() - {"colour"}

    planned = reelray.extract(videos, workspace=workspace, prune=True, dry_run=True)
    console = Console(record=True, width=200)
    console.print(planned)
    deletions = [line for line in console.export_text().splitlines() if line.startswith("To delete")]
    for line, name in zip(deletions, (superseded, "clip000.mp4", "clip001.mp4"), strict=True):
        assert name in line
    assert count_videos(workspace) == before

    planned = reelray.extract(videos, workspace=workspace, segments=3, prune=True, dry_run=True)
    applied = reelray.extract(videos, workspace=workspace, segments=3, prune=True)
    assert planned.pruned_sets == applied.pruned_sets
    assert sorted(applied.pruned_sets.values()) == [3, 3]
    assert count_videos(workspace) == {"colour": 2}


@pytest.mark.parametrize(
    "rows", ["clip000.mp4\nclip001.mp4", "videos/clip000.mp4\nwrong/clip001.mp4", "other"]
)
@pytest.mark.parametrize("segments", [1, 2])
def test_pruning_with_broken_paths_is_refused(tmp_path, rows, segments):
    workspace = tmp_path / "ws"
    reelray.extract(write_clips(tmp_path / "videos", 2), workspace=workspace, backbone="colour", segments=1)
    (tmp_path / "catalog.csv").write_text(f"video\n{rows}\n")
    with pytest.raises(InputError, match="--prune is refused"):
        reelray.extract(tmp_path / "catalog.csv", workspace=workspace, segments=segments, prune=True)
    assert count_videos(workspace) == {"colour": 2}


def test_pruning_keeps_listed_videos_whose_files_were_removed(tmp_path):
    workspace, videos = tmp_path / "ws", write_clips(tmp_path / "videos", 2)
    reelray.extract(videos, workspace=workspace, backbone="colour", segments=1)
    shutil.rmtree(videos)
    (tmp_path / "catalog.csv").write_text("video\nvideos/clip000.mp4\n")
    result = reelray.extract(tmp_path / "catalog.csv", workspace=workspace, prune=True)
    assert (result.pruned_videos, count_videos(workspace)) == (["clip001.mp4"], {"colour": 1})


def test_only_damaged_files_outlive_the_expiry_of_replaced_ones(tmp_path):
    files = [tmp_path / "replaced" / kind / "shard.parquet" for kind in ("damaged", "features", "models")]
    with lock_workspace(tmp_path):
        for file in files:
            file.parent.mkdir(parents=True)
            file.touch()
            os.utime(file, (1, 1))
    with lock_workspace(tmp_path):
        assert [file.exists() for file in files] == [True, False, False]
