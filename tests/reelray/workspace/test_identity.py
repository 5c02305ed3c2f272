"""Stored features serve another file only if it provably has the same content."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

import reelray
from footage.catalog.sources import read_source
from footage.features.shards import VideoFeatures
from footage.features.writing import add_videos
from footage.io import inventory
from footage.io.identity import add_fingerprint, compare_content, is_indexed_file
from footage.io.inventory import get_sample_hash, hash_samples, stat_video_files
from footage.io.reader import MediaReader
from footage.io.storage import Location
from reelray.workspace.dataset import Dataset
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace
from reelray.workspace.matching import count_trained_copies
from reelray.workspace.split import draw_split, save_split
from tests.support.videos import write_video

RED, BLUE = (255, 0, 0), (0, 0, 255)


def write_raw_avi(path, color):
    """Write five frames, of which only the second has `color`. No sampled byte is in that frame."""
    frames = [np.zeros((120, 160, 3), np.uint8) for _ in range(5)]
    frames[1][:] = color
    path.parent.mkdir(exist_ok=True)
    return write_video(path, frames, codec="rawvideo", pix_fmt="bgr24")


def stat_file(path):
    location = Location.from_path(path)
    return add_fingerprint(stat_video_files([location.name], [location])[0])


def extract_colors(source, workspace):
    return reelray.extract(source, workspace=workspace, backbone="colour", segments=5)


def strip_to_format2(workspace):
    features = open_feature_set(Workspace(workspace), "colour")
    stripped = [
        VideoFeatures(rows.video._replace(fingerprint=get_sample_hash(rows.video.fingerprint)), *rows[1:3])
        for _, rows in features.scan_videos(features.ids)
    ]
    add_videos(features, stripped)


@pytest.fixture(params=["format 3", "format 2"])
def library(request, tmp_path):
    """The path of a red video, and a workspace that has it."""
    red, workspace = write_raw_avi(tmp_path / "a/clip.avi", RED), tmp_path / "ws"
    extract_colors(red, workspace)
    if request.param == "format 2":
        strip_to_format2(workspace)
    return red, workspace


@pytest.mark.parametrize("original", ["kept", "deleted", "overwritten"])
def test_equal_sampled_bytes_do_not_share_features(library, tmp_path, original):
    red, workspace = library
    stored = open_feature_set(Workspace(workspace), "colour").entries["clip.avi"].video
    blue = write_raw_avi(tmp_path / "b/clip.avi", BLUE)
    assert hash_samples(Location.from_path(red)) == hash_samples(Location.from_path(blue))
    expected = reelray.embed_videos(red, workspace=workspace)
    if original == "deleted":
        red.unlink()
    elif original == "overwritten":
        blue = blue.replace(red)
        assert not is_indexed_file(stored)
    assert not np.allclose(reelray.embed_videos(blue, workspace=workspace), expected, atol=1e-3)
    assert extract_colors(blue, workspace).extracted == 1


@pytest.mark.parametrize("operation", ["move", "rename", "copy"])
def test_a_relocated_video_is_not_extracted_again(library, tmp_path, operation):
    red, workspace = library
    target = tmp_path / ("renamed.avi" if operation == "rename" else "clip.avi")
    (shutil.copy if operation == "copy" else shutil.move)(red, target)
    assert extract_colors(target, workspace).extracted == 0
    (entry,) = open_feature_set(Workspace(workspace), "colour").entries.values()
    assert entry.video.uri == str(target)
    assert is_indexed_file(entry.video)


def test_an_extraction_completes_old_entries_without_changing_their_rows(library):
    red, workspace = library
    version = open_feature_set(Workspace(workspace), "colour").entries["clip.avi"].version
    assert extract_colors(red, workspace).extracted == 0
    entry = open_feature_set(Workspace(workspace), "colour").entries["clip.avi"]
    assert (entry.version, entry.duration_seconds) == (version, pytest.approx(5 / 25))
    os.utime(red, (1, 1))
    assert is_indexed_file(entry.video)
    assert extract_colors(red, workspace).extracted == 0


def test_a_replaced_file_is_not_exported(library, tmp_path):
    red, workspace = library
    reelray.search(like="clip.avi", workspace=workspace, export=tmp_path / "before")
    write_raw_avi(red, BLUE)
    reelray.search(like="clip.avi", workspace=workspace, export=tmp_path / "after")
    assert [len(list(tmp_path.glob(f"{name}/*.mp4"))) for name in ("before", "after")] == [1, 0]


def test_only_real_copies_count_as_trained_on(library, tmp_path):
    red, workspace = library
    trained = [open_feature_set(Workspace(workspace), "colour").entries["clip.avi"].video.fingerprint]
    paths = shutil.copy(red, tmp_path / "copy.avi"), write_raw_avi(tmp_path / "blue.avi", BLUE)
    counts = [count_trained_copies(Workspace(workspace), trained, [stat_file(path)]) for path in paths]
    assert counts == [1, 0]


@pytest.mark.parametrize("storage", ["directory", "bucket"])
def test_a_large_file_is_identified_without_a_full_read(tmp_path, request, monkeypatch, storage):
    monkeypatch.setattr(inventory, "MAX_HASHED_BYTES", 1000)
    monkeypatch.setattr("footage.io.identity.MAX_HASHED_BYTES", 1000)
    monkeypatch.setattr(inventory, "_MAX_DOWNLOADED_BYTES", 1000)
    root = Location.from_path(
        request.getfixturevalue("bucket") if storage == "bucket" else tmp_path / "films"
    )
    for name, color in {"red": RED, "blue": BLUE}.items():
        (root / name).write_bytes(write_raw_avi(tmp_path / "clip.avi", color).read_bytes())
    byte_counts, read_at = [], MediaReader.read_at
    monkeypatch.setattr(MediaReader, "read_at", lambda *args: byte_counts.append(args[2]) or read_at(*args))
    stored = stat_file(root / "red")
    if storage == "bucket":  # an upload with the same part size has the same ETag
        (root / "moved").write_bytes((root / "red").read_bytes())
    else:
        os.rename((root / "red").path, (root / "moved").path)
    assert compare_content(stored, stat_file(root / "moved"))
    assert not compare_content(stored, stat_file(root / "blue"))
    assert sum(byte_counts) == 3 * 48 * 1024


def test_a_split_keeps_old_rows_and_separates_new_files_with_equal_sampled_bytes(tmp_path):
    ids = [f"{index}.avi" for index in range(40)]
    pd.DataFrame({"video": ids}).to_csv(tmp_path / "catalog.csv", index=False)
    dataset, usable = Dataset(read_source(tmp_path / "catalog.csv")), np.ones(40, bool)
    old = {video: f"sample{max(index, 1)}" for index, video in enumerate(ids)}  # the first two collide
    new = {video: f"{old[video]}:xxh3-{video}" for video in ids}
    workspace = Workspace(tmp_path / "ws")
    expected = draw_split(workspace, dataset, old, usable)
    fresh = draw_split(workspace, dataset, new, usable)
    assert len(set(fresh.groups)) == 40
    assert (fresh.groups[2:] == expected.groups[2:]).all()
    for fingerprints in (old, new, new):
        split = draw_split(workspace, dataset, fingerprints, usable)
        save_split(workspace, dataset, fingerprints, split)
        assert split.groups.tolist() == expected.groups.tolist()
        assert split.fold.tolist() == expected.fold.tolist()
