"""Saved catalogs follow their videos and their source files."""

import json
import shutil

import pandas as pd
import pytest

import reelray
from footage.catalog.sources import Catalog
from footage.io.inventory import VideoFile
from reelray.settings.train import TrainSettings
from reelray.workspace.catalogs import load_catalogs
from reelray.workspace.dataset import Dataset, choose_dataset
from reelray.workspace.layout import Workspace
from reelray.workspace.split import SplitRow, write_split_rows
from tests.support.libraries import write_catalog_csv, write_shaded_clip
from tests.support.videos import write_clips


def find_videos(workspace, condition):
    hits = reelray.search(like="clip001.mp4", workspace=workspace, where=condition, top=99).hits
    return sorted(hit.video for hit in hits)


def test_values_follow_a_video_and_unknown_values_meet_no_condition(tmp_path):
    workspace, videos = tmp_path / "ws", write_clips(tmp_path / "videos", 4)
    (videos / "catalog.csv").write_text("video,owner\nclip000.mp4,them\nclip001.mp4,us\nclip002.mp4,\n")
    reelray.extract(videos / "catalog.csv", workspace=workspace, backbone="colour", segments=1)
    moved = videos.rename(tmp_path / "moved")
    (moved / "clip000.mp4").rename(moved / "renamed.mp4")
    assert reelray.extract(moved, workspace=workspace).extracted == 1
    assert find_videos(workspace, "owner!=them") == ["clip001.mp4", "clip002.mp4"]
    assert find_videos(workspace, "owner=them") == ["renamed.mp4"]


def test_edited_labels_are_trained_on_and_filter_the_original_of_a_copy(tmp_path):
    workspace, names = tmp_path / "ws", [f"clip{index:03d}.mp4" for index in range(16)]
    for index, name in enumerate(names):
        write_shaded_clip(tmp_path / "videos" / name, 15 * index + 5)
    reelray.extract(tmp_path / "videos", workspace=workspace, backbone="colour")
    copy = shutil.copytree(tmp_path / "videos", tmp_path / "copy")
    table = pd.DataFrame({"video": names, "tone": ["dark"] * 8 + ["light"] * 8})
    reelray.train(write_catalog_csv(table, copy / "catalog.csv"), workspace=workspace, label="tone")
    write_catalog_csv(
        table.replace({"dark": "night", "light": "day"}).assign(owner=["us"] + ["them"] * 15),
        copy / "catalog.csv",
    )
    reelray.train(workspace=workspace)
    assert reelray.predict(copy / names[0], workspace=workspace).table["tone"][0] == "night"
    assert find_videos(workspace, "owner=us") == names[:1]


@pytest.mark.parametrize("format_version", [2, 3])
def test_a_saved_catalog_is_read_again_with_its_options(tmp_path, monkeypatch, format_version):
    messages = []
    monkeypatch.setattr("reelray.workspace.dataset.log_message", messages.append)
    videos, workspace = write_clips(tmp_path / "videos", 2, frames=1), Workspace(tmp_path / "ws")
    catalog, table = tmp_path / "catalog.csv", tmp_path / "table.csv"
    catalog.write_text("kind,file\na,clip000\nb,clip001\n")
    table.write_text("file,stars\nclip000,1\nclip001,2\n")
    settings = TrainSettings.from_options({"video": "file", "videos": videos, "tables": [table]})
    original = choose_dataset(workspace, catalog, settings)
    record = json.loads(original.to_bytes())
    workspace.catalog.write_json(
        {key: record[key] for key in record if format_version == 3 or key != "source"}
    )

    def read_columns():
        current = choose_dataset(workspace, None, TrainSettings.from_options({})).catalog
        assert current.locations == original.catalog.locations
        return current.read_values("kind"), current.read_values("stars")

    catalog.write_text("kind,file\nc,clip000\nb,clip001\n")
    table.write_text("file,stars\nclip000,5\nclip001,2\n")
    assert read_columns() == (["c", "b"], ["5", "2"])
    assert not messages
    table.unlink()
    assert read_columns() == (["c", "b"], ["1", "2"])
    catalog.unlink()
    assert read_columns() == (["a", "b"], ["1", "2"])
    assert [message.split()[0] for message in messages] == [str(table), str(catalog), str(table)]


def test_a_video_that_arrives_later_is_located_when_the_catalog_is_read_again(tmp_path):
    videos, workspace = write_clips(tmp_path / "videos", 1, frames=1), Workspace(tmp_path / "ws")
    (tmp_path / "catalog.csv").write_text("video,kind\nclip000,a\nclip001,b\n")
    settings = TrainSettings.from_options({"videos": videos})
    workspace.catalog.write_bytes(choose_dataset(workspace, tmp_path / "catalog.csv", settings).to_bytes())
    write_clips(videos, 1, first=1, frames=1)
    catalog = choose_dataset(workspace, None, TrainSettings.from_options({})).catalog
    assert [location.name for location in catalog.locations] == ["clip000.mp4", "clip001.mp4"]


def test_a_format_2_catalog_is_read_again_from_its_own_endpoint(tmp_path, monkeypatch):
    options, workspace = "?endpoint_override=127.0.0.1:9", Workspace(tmp_path)
    table = {"name": "s3://bucket/a.csv", "header": ["video"], "rows": {"a.mp4": [[2, ["a.mp4"]]]}}
    saved = {"name": table["name"], "group": None, "split": None, "tables": [table]}
    workspace.catalog.write_json(saved | {"videos": {"a.mp4": f"s3://bucket/a.mp4{options}"}})
    probed_uris = []
    monkeypatch.setattr("reelray.workspace.dataset._is_present", probed_uris.append)
    choose_dataset(workspace, None, TrainSettings.from_options({}))
    assert probed_uris == [f"s3://bucket/a.csv{options}"]


def test_the_values_of_a_copy_outlive_the_addition_of_content_hashes(tmp_path):
    workspace = Workspace(tmp_path)
    catalog = Catalog("copies", ["a.mp4"], [workspace.root / "copy/a.mp4"])
    workspace.catalog.write_bytes(Dataset(catalog).to_bytes())
    write_split_rows(workspace, [SplitRow("a.mp4", "train", 0, 1, 7, "", "samples", False)])
    original = workspace.root / "a.mp4"
    (loaded,) = load_catalogs(workspace, [VideoFile("a.mp4", original.uri, fingerprint="samples:xxh3-1")])
    assert loaded.locations == [original]
