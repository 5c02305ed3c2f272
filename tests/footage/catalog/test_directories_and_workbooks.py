"""Directory listings with system files, symlinks and Unicode names, and workbooks with formatting."""

import os
import unicodedata
import zipfile

import openpyxl
import pytest

from footage.catalog.directories import list_media
from footage.catalog.sources import read_source
from footage.errors import InputError
from footage.io.storage import Location


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"")
    return root


def write_workbook(path, rows, merged=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cells in merged:
        workbook.active.merge_cells(cells)
    workbook.save(path)
    return str(path)


def test_previews_and_deleted_files_are_ignored(tmp_path):
    ignored_paths = ["@eaDir/a.mp4/small.jpg", "#recycle/b.mp4", "$RECYCLE.BIN/c.mp4"]
    ignored_paths += ["x/.thumbnails/d.png", "._a.mp4"]
    assert list_media(Location.from_path(create_files(tmp_path, "a.mp4", *ignored_paths))).media == ["a.mp4"]


def test_camera_formats_are_listed_and_other_files_counted(tmp_path):
    media = ["a.360", "b.HEIC", "c.MOD", "d.insv", "e.webp"]
    listing = list_media(Location.from_path(create_files(tmp_path, *media, "f.r3d", "g.R3D", "map", "b.srt")))
    assert listing.media == media
    assert "2 .r3d, 1 without a suffix." in listing.format_warnings()[0]


def test_symlinks_are_followed_once(tmp_path):
    films = create_files(tmp_path, "films/2024/a.mp4", "elsewhere/b.mp4") / "films"
    (films / "2024" / "all").symlink_to("..")
    (films / "0-latest").symlink_to("2024")
    (films / "more").symlink_to("../elsewhere")
    assert list_media(Location.from_path(films)).media == ["2024/a.mp4", "more/b.mp4"]
    assert list_media(Location.from_path(films / "2024")).media == ["a.mp4"]


def test_unreadable_directory_is_reported_and_skipped(tmp_path, monkeypatch):
    def scandir(path, original_scandir=os.scandir):  # permissions would not stop a test that is run as root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return original_scandir(path)

    create_files(tmp_path, "a.mp4", "locked/b.mp4")
    monkeypatch.setattr(os, "scandir", scandir)
    listing = list_media(Location.from_path(tmp_path))
    assert listing.media == ["a.mp4"] and "locked" in listing.format_warnings()[0]


@pytest.mark.parametrize("stored, typed", [("NFD", "NFC"), ("NFC", "NFD")])
def test_paths_match_across_unicode_normalization_forms(tmp_path, stored, typed):
    names = ["été/café.mp4", "ダンス.mp4"]
    create_files(tmp_path, *(unicodedata.normalize(stored, name) for name in names))
    (tmp_path / "c.csv").write_text(unicodedata.normalize(typed, "\n".join(["video", *names])))
    assert [location.exists() for location in read_source(str(tmp_path / "c.csv")).locations] == [True, True]


@pytest.mark.parametrize("name", ["c.xlsx", "c.xlsm"])
def test_merged_cell_applies_to_each_of_its_rows(tmp_path, name):
    rows = [["video", "film"], ["a.mp4", "one"], ["b.mp4", None], ["c.mp4", None], ["d.mp4", "two"]]
    catalog = read_source(write_workbook(tmp_path / name, rows, ["B2:B3"]))
    assert list(catalog.read_values("film")) == ["one", "one", "", "two"]


def test_formula_without_a_stored_value_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "c.xlsx", [["video", "film"], ["a.mp4", "=LEFT(A2,1)"]])
    with pytest.raises(InputError, match="row 2, column 'film': its formula has no stored value"):
        read_source(path).read_values("film")


def test_zip_without_worksheets_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "c.xlsx", "w") as archive:
        archive.writestr("a.txt", "")
    with pytest.raises(InputError, match=r"c\.xlsx"):
        read_source(str(tmp_path / "c.xlsx"))


@pytest.mark.parametrize(
    "cells, classes",
    [
        (["News, Politics", "Sport", "News, Politics"], {"News, Politics", "Sport"}),
        (["News, Sport", "Sport", "News, Film"], {"News", "Sport", "Film"}),
    ],
)
def test_parts_that_never_occur_apart_are_one_class(tmp_path, cells, classes):
    path = write_workbook(
        tmp_path / "c.xlsx", [["video", "genre"], *([f"{n}.mp4", c] for n, c in enumerate(cells))]
    )
    assert {label for labels in read_source(path).read_labels("genre") for label in labels} == classes


def test_unsupported_url_fails_only_its_row_and_total_row_is_skipped(tmp_path):
    rows = [["video", "views"], ["a.mp4", 1], ["http://127.0.0.1:1/b.mp4", 2], ["Total", 3]]
    catalog = read_source(write_workbook(tmp_path / "c.xlsx", rows))
    assert len(catalog) == 2
    assert ["row 3" in cause for cause in catalog.missing_causes.values()] == [True]
