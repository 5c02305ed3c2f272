"""Match table rows to files, and merge the columns of several tables."""

import json

import pytest

from footage.catalog.sources import read_source
from footage.errors import InputError, VideoError
from footage.io.media import check_frame_sequence
from footage.io.storage import Location


def create_files(directory, *names):
    for name in names:
        Location.from_path(directory / name).write_bytes(b"")
    return directory


def write_table(path, *lines):
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def locate_videos(tmp_path, lines, file_names):
    directory = Location.from_path(create_files(tmp_path / "videos", *file_names))
    return read_source(write_table(tmp_path / "catalog.csv", *lines)).locate_videos(directory)


@pytest.mark.parametrize(
    ("cell", "file_names"),
    [
        ("-aB3_x9QwEr", ["-aB3_x9QwEr_000008_000018.mp4", "-ab3_x9QwEr_000008_000018.mp4"]),
        ("7", ["00007.mp4", "00070.mp4"]),
        ("7.0", ["00007.mp4", "00070.mp4"]),
        ("7", ["7.mp4", "007.mp4"]),
        ("a", ["a.mp4", "a/001.jpg"]),
        ("s1_12.mp4", ["s01_012.mp4", "s11_2.mp4"]),
        ("aB3_x-9QwEr", ["Bike [aB3_x-9QwEr].mp4", "Bike [aB3_x-9QwEr].webp"]),
        ("aB3_x-9QwEr", ["Bike-aB3_x-9QwEr.mp4"]),
        ("Why? A/B", ["Why\uff1f A\u29f8B [aB3_x-9QwEr].mp4"]),
        ("https://www.youtube.com/watch?v=aB3_x-9QwEr&t=1", ["Bike [aB3_x-9QwEr].mp4"]),
        ("/data/upload/3/1a2b3c4d-my_clip.mp4", ["my clip.mp4"]),
        ("/data/upload/3/1a2b3c4d-a.mp4", ["1a2b3c4d-a.mp4", "99999999-a.mp4"]),
        ("/data/local-files/?d=clips/my%20clip.mp4", ["my clip.mp4"]),
    ],
)
def test_cell_matches_the_first_file(tmp_path, cell, file_names):
    assert locate_videos(tmp_path, ["video", cell], file_names).locations[0].name == file_names[0]


def test_stem_matches_a_video_in_a_directory_of_that_name(tmp_path):
    catalog = locate_videos(tmp_path, ["video", "a", "7"], ["a/a.mp4", "a/cover.jpg", "7/007.mp4"])
    assert [location.name for location in catalog.locations] == ["a.mp4", "007.mp4"]


def test_time_range_selects_the_clip(tmp_path):
    file_names = ["a_000008_000010.mp4", "a_000020_000030.mp4", "b_000000_000010.mp4"]
    catalog = locate_videos(tmp_path, ["video,time_start,time_end", "a,20,30", "b,5,15"], file_names)
    assert [location.name for location in catalog.locations] == [file_names[1], "b"]
    assert file_names[2] in catalog.get_missing_cause("b", catalog.locations[1].uri)


def test_alias_does_not_take_the_file_of_another_row_or_a_frame(tmp_path):
    catalog = locate_videos(tmp_path, ["video", "07", "7", "1"], ["07.mp4", "1/001.jpg", "2/001.jpg"])
    assert [location.name for location in catalog.locations] == ["07.mp4", "7", "1"]


@pytest.mark.parametrize(
    ("cells", "file_names", "message"),
    [
        (["7"], ["07.mp4", "007.mp4"], "row 2: '7' may mean 007.mp4 or 07.mp4"),
        (["a"], ["a_0_10.mp4", "a_10_20.mp4"], "may mean"),
        (["upload/1/11111111-a.mp4", "upload/1/22222222-a.mp4"], ["a.mp4"], r"row 3.*both match a\.mp4"),
    ],
)
def test_ambiguous_matches_are_rejected(tmp_path, cells, file_names, message):
    with pytest.raises(InputError, match=message):
        locate_videos(tmp_path, ["video", *cells], file_names)


def test_tables_with_the_same_columns_add_rows(tmp_path):
    catalog = read_source(create_files(tmp_path / "videos", "001.mp4", "b.mp4", "c.mp4"))
    first = write_table(tmp_path / "first.csv", "video,label,score", "1,Cat,0.5", "b,dog,1")
    second = write_table(tmp_path / "second.csv", "video;label;score", "b.mp4;dog;1", "c.mp4;cat;2,5")
    joined = catalog.join_tables([first, second])
    assert joined.read_labels("label") == [("Cat",), ("dog",), ("Cat",)]
    assert joined.read_numbers("score").tolist() == [0.5, 1, 2.5]
    assert joined.read_texts("label") == ["Cat", "dog", "cat"]
    assert (joined.get_row_number(2, "score"), joined.read_values("video")[1]) == (3, "b")

    conflicting = catalog.join_tables([first, write_table(second, "video,label,score", "1,cow,3", "b,dog,4")])
    for read_column, column in (conflicting.read_labels, "label"), (conflicting.read_numbers, "score"):
        with pytest.raises(InputError, match=r"second.csv, row 2.*in row 2 of .*first.csv"):
            read_column(column)


@pytest.mark.parametrize("is_explicit", [False, True])
def test_metadata_files_describe_their_own_directory(tmp_path, is_explicit):
    create_files(tmp_path, "test/0.mp4", "test/1.mp4", "train/0.mp4")
    records = [json.dumps({"file_name": name, "label": "a"}) for name in ("0.mp4", "1.mp4")]
    tables = [
        write_table(tmp_path / "train/metadata.jsonl", *records),
        write_table(tmp_path / "test/metadata.csv", "file_name,label", "0.mp4,b"),
    ]
    catalog = read_source(tmp_path).join_tables(tables if is_explicit else [], video="file_name")
    assert catalog.read_values("label") == ["b", "", "a"]
    assert catalog.read_values(catalog.default_split) == ["test", "test", "train"]


def test_split_directories_may_have_subdirectories(tmp_path):
    create_files(tmp_path, "test/clips/0.mp4", "train/clips/0.mp4")
    write_table(tmp_path / "train/metadata.csv", "file_name,label", "clips/0.mp4,a")
    catalog = read_source(tmp_path)
    assert catalog.read_values(catalog.default_split) == ["test", "train"]
    assert read_source(create_files(tmp_path, "other/0.mp4")).default_split is None


def test_joined_table_covers_videos_outside_its_directory(tmp_path):
    catalog = read_source(write_table(tmp_path / "catalog.csv", "video", "a.mp4", "/other/b.mp4"))
    table = write_table(tmp_path / "labels.csv", "video,label", "a.mp4,x", "b,y")
    assert catalog.join_tables([table]).read_values("label") == ["x", "y"]


def test_unrelated_metadata_file_is_skipped(tmp_path):
    write_table(create_files(tmp_path, "a.mp4") / "metadata.csv", "camera,lens", "x,y")
    catalog = read_source(tmp_path)
    assert (catalog.ids, catalog.sheets, catalog.default_split) == (["a.mp4"], (), None)


def test_audio_files_are_listed_on_request(tmp_path):
    create_files(tmp_path, "a.mp4", "a.srt", "b.m4a")
    catalog = read_source(tmp_path)
    assert (catalog.ids, catalog.subtitle_files) == (["a.mp4"], (str(tmp_path / "a.srt"),))
    assert read_source(tmp_path, include_audio=True).ids == ["a.mp4", "b.m4a"]


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        (["img_{:05}.jpg", "flow_x_{:05}.jpg", "flow_y_{:05}.jpg"], r"flow_x_\*.jpg, flow_y_\*.jpg, img_\*"),
        (["cam1_{:04}.png", "cam2_{:04}.png"], r"cam1_\*.png, cam2_\*.png"),
        (["{}_rgb.png", "{}_depth.png"], r"\*_depth.png, \*_rgb.png"),
        (["2026-01-01_12-{:02}-00.jpg", "v2_clip{}.jpg"], "2 file name patterns"),
    ],
)
def test_frame_directory_must_hold_one_sequence(templates, message):
    sequences = [[template.format(index) for index in range(12)] for template in templates]
    for file_names in sequences:
        check_frame_sequence(file_names)
    with pytest.raises(VideoError, match=message):
        check_frame_sequence(name for file_names in sequences for name in file_names)


def test_frame_names_may_hold_timestamps():
    check_frame_sequence(f"{index / 4:.3f}.jpg" for index in range(48))
    check_frame_sequence(f"frame_{index}_{40 * index:06}.jpg" for index in range(48))
