"""What `extract` stores, detects as changed, and preserves."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import reelray
from footage.encoders.backbones import Backbone
from footage.errors import InputError
from footage.io.lease import hold_lease
from footage.io.storage import Location
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.layout import Workspace
from tests.support.processes import run_cli
from tests.support.videos import make_numbered_frame, write_clips, write_video


@pytest.fixture
def videos(tmp_path):
    return write_clips(tmp_path / "videos", 3)


@pytest.fixture
def extract(tmp_path):
    return lambda source, **options: reelray.extract(
        source, workspace=tmp_path / "ws", **{"backbones": "colour", "segments": 8} | options
    )


@pytest.fixture
def read_stored(tmp_path):
    """A function that reads a feature set with plain pandas."""
    return lambda name="colour": pd.read_parquet(tmp_path / "ws" / "features" / name)


def get_counts(result):
    return result.extracted, result.up_to_date, len(result.failures)


def test_rows_are_the_sampled_frames(videos, extract, read_stored, tmp_path):
    assert get_counts(extract(videos, segments=4)) == (3, 0, 0)
    rows = read_stored().query("video == 'clip001.mp4'")
    sampled = reelray.sample_frames(videos / "clip001.mp4", segments=4)
    np.testing.assert_array_equal(rows.seconds, sampled.seconds)
    reds = [np.bincount(pixels[..., 0].ravel(), minlength=256) / (96 * 64) for pixels in sampled.pixels]
    np.testing.assert_allclose(np.stack(rows.vector)[:, :256], reds, atol=1e-6)
    assert reelray.load_features(tmp_path / "ws", "colour").column_names == ["video", "seconds", "vector"]


def test_new_and_changed_videos_are_extracted(videos, extract, read_stored):
    extract(videos, backbones=["colour", "lbp"])
    assert get_counts(extract(videos)) == (0, 3, 0)
    write_clips(videos, 1, first=3)
    write_video(videos / "clip000.mp4", 5)
    assert get_counts(extract(videos)) == (2, 2, 0)
    assert read_stored().video.value_counts().sort_index().tolist() == [5, 8, 8, 8]
    assert set(read_stored("lbp").video) == {"clip001.mp4", "clip002.mp4"}  # without the changed clip


def test_a_changed_video_changes_the_feature_version(extract, tmp_path):
    versions = set()
    for frames in (4, 5):
        extract(write_video(tmp_path / "a.mp4", frames))
        versions.add(open_feature_set(Workspace(tmp_path / "ws"), "colour").compute_version(["a.mp4"]))
    assert len(versions) == 2


def test_a_same_size_edit_is_detected(videos, extract):
    extract(videos)
    os.utime(videos / "clip001.mp4", (1, 1))  # the same content
    edited = videos / "clip000.mp4"
    edited.write_bytes(edited.read_bytes().replace(b"Lavf", b"Lavg"))
    assert get_counts(extract(videos)) == (1, 2, 0)


def test_a_copied_directory_is_up_to_date(videos, extract, tmp_path):
    extract(videos)
    copy = shutil.copytree(videos, tmp_path / "copy", copy_function=shutil.copy)
    assert get_counts(extract(copy)) == (0, 3, 0)


def test_changed_settings_keep_the_superseded_set(videos, extract, read_stored):
    extract(videos, segments=4)
    assert get_counts(extract(videos, segments=2)) == (3, 0, 0)
    assert len(read_stored()) == 6
    assert get_counts(extract(videos, segments=4, dry_run=True)) == (0, 3, 0)
    assert get_counts(extract(videos, segments=4)) == (0, 3, 0)
    assert len(read_stored()) == 12


def test_a_workspace_keeps_its_sampling_until_another_is_given(tmp_path, read_stored):
    film = write_video(tmp_path / "film.mp4", 600, rate=1)
    for options, frames in [
        ({}, 300),
        ({"every": 10}, 60),
        ({}, 60),
        ({"exact": True}, 60),
        ({"segments": 3}, 3),
    ]:
        reelray.extract(film, workspace=tmp_path / "ws", backbones="colour", **options)
        assert len(read_stored()) == frames


@pytest.mark.parametrize(("precision", "min_correlation"), [("float32", 0.99999), ("auto", 0.99)])
def test_layer_features_and_the_embedding_share_one_forward_pass(
    videos, extract, read_stored, monkeypatch, precision, min_correlation
):
    started, start = [], Backbone.start_network
    options = {"segments": 1, "precision": precision}
    monkeypatch.setattr(
        Backbone, "start_network", lambda self, *args: started.append(self.name) or start(self, *args)
    )
    extract(videos / "clip000.mp4", backbones=["siglip2", "siglip2-layers"], **options)
    assert started == ["siglip2-layers"]
    extract(videos / "clip000.mp4", backbones="siglip2", name="alone", **options)
    assert (
        np.corrcoef(read_stored("siglip2").vector[0], read_stored("alone").vector[0])[0, 1] > min_correlation
    )
    assert len(read_stored("siglip2-layers").vector[0]) == 3 * 768


def test_sources_accumulate_until_pruned(videos, extract, read_stored, tmp_path):
    extract(videos)
    extract(more := write_clips(tmp_path / "more", 1, first=7))
    assert read_stored().video.nunique() == 4
    assert extract(more, prune=True, dry_run=True).pruned == 3
    assert read_stored().video.nunique() == 4
    extract(more, prune=True)
    assert set(read_stored().video) == {"clip007.mp4"}


def test_special_characters_and_equal_stems_give_distinct_ids(extract, read_stored, tmp_path):
    names = [
        "vidéo 日本.mp4",
        "a:b.mp4",
        "-x.mp4",
        "[1].mp4",
        "50%.mp4",
        "A.MP4",
        "a/x.mp4",
        "b/x.mp4",
        "a/x.mkv",
    ]
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(tmp_path / "in" / name, 2)
    (tmp_path / "in" / "._A.MP4").write_bytes(b"companion")
    assert get_counts(extract(tmp_path / "in")) == (len(names), 0, 0)
    assert set(read_stored().video) == set(names)


def test_a_non_utf8_file_name_is_reported(videos, extract):
    (videos / os.fsdecode(b"caf\xe9.mp4")).touch()
    with pytest.raises(InputError, match=r"caf\\xe9.mp4 is not UTF-8"):
        extract(videos)


def test_a_directory_of_frames_is_one_video(extract, read_stored, tmp_path):
    (tmp_path / "shot").mkdir()
    for i in range(10):
        Image.fromarray(make_numbered_frame(i)).save(tmp_path / "shot" / f"{i}.png")
    (tmp_path / "catalog.csv").write_text("video\nshot\n")
    extract(tmp_path / "catalog.csv", segments=2)
    assert read_stored()[["video", "seconds"]].to_numpy().tolist() == [["shot", 0.08], ["shot", 0.28]]
    (tmp_path / "shot" / "3.png").unlink()
    assert get_counts(extract(tmp_path / "catalog.csv", segments=2)) == (1, 0, 0)


def test_an_unreadable_video_does_not_affect_the_others(videos, extract, read_stored, tmp_path):
    (videos / "=bad.mp4").write_bytes(b"not a video" * 99)
    command = ["extract", videos, "-w", tmp_path / "ws", "--backbone", "colour", "--segments", 8]
    assert "=bad.mp4: unreadable" in run_cli(*command, status=3).stdout
    assert pd.read_csv(tmp_path / "ws" / "failures.csv").video.tolist() == ["'=bad.mp4"]
    assert read_stored().video.nunique() == 3
    assert "Extracting" not in run_cli(*command, "--max-failures", 1).stderr
    assert "Extracting" in run_cli(*command, "--retry-failed", status=3).stderr
    write_video(videos / "=bad.mp4", 2)
    assert get_counts(extract(videos)) == (1, 3, 0)
    assert pd.read_csv(tmp_path / "ws" / "failures.csv").empty


def test_a_video_that_becomes_unreadable_leaves_no_stale_rows(videos, extract, read_stored):
    extract(videos)
    (videos / "clip000.mp4").write_bytes(b"")
    assert get_counts(extract(videos)) == (0, 2, 1)
    assert "clip000.mp4" not in set(read_stored().video)


def test_features_are_independent_of_the_batch(videos, extract, read_stored, tiny_backbone):
    extract(videos / "clip001.mp4", backbones=tiny_backbone, name="alone")
    extract(videos, backbones=tiny_backbone, views=3)
    alone, batched = read_stored("alone"), read_stored("tiny").query("video == 'clip001.mp4'")
    np.testing.assert_allclose(np.stack(alone.vector), np.stack(batched.vector), atol=1e-3)
    augmented = read_stored("tiny-views").query("video == 'clip001.mp4'")
    assert augmented.seconds.tolist() == np.repeat(alone.seconds, 3).tolist()
    assert len(np.unique(np.stack(augmented.vector), axis=0)) == 24


def test_a_second_writer_is_refused(videos, extract, tmp_path):
    extract(videos)
    with hold_lease(Location.from_path(tmp_path / "ws" / "leases")):
        stderr = run_cli("extract", videos, "-w", tmp_path / "ws", "--backbone", "lbp", status=2).stderr
    assert f"being written by process {os.getpid()}" in stderr


def test_a_directory_with_conflicting_files_is_refused(videos, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not a workspace"):
        reelray.extract(videos, workspace=tmp_path, backbones="colour")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_dry_run_writes_nothing(videos, extract, tmp_path):
    assert get_counts(extract(videos, dry_run=True)) == (3, 0, 0)
    assert not (tmp_path / "ws").exists()
