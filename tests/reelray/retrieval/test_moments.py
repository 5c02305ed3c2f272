"""Moment retrieval with the default backbone, and filters, output files and tags."""

import csv
import shutil
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import reelray
from reelray import InputError
from tests.support.processes import run_cli
from tests.support.videos import decode_video, load_photograph, write_video

# (photograph, seconds); None is a black frame.
SCENES = [("brick", 6), ("cat", 6), (None, 20), ("rocket", 40), ("coffee", 6), ("moon", 8), ("cat", 4)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("moments")
    (root / "videos/shorts").mkdir(parents=True)
    frames = [
        load_photograph(name, 2 * i if seconds < 10 else 0)
        for name, seconds in SCENES
        for i in range(seconds)
    ]
    write_video(root / "videos/film.mp4", frames, rate=1, options={"qp": "10"})
    for name in ("astronaut", "grass"):
        write_video(root / f"videos/shorts/<{name}>.mp4", [load_photograph(name)] * 2, rate=1)
    Image.fromarray(load_photograph("coffee", 9)).save(root / "query.png")
    rows = [
        ("film.mp4", "Drama|Comedy", 1999),
        ("shorts/<astronaut>.mp4", "comedy", 2011),
        ("shorts/<grass>.mp4", "", ""),
    ]
    pd.DataFrame(rows, columns=["video", "genre", "year"]).to_csv(root / "videos/catalog.csv", index=False)
    reelray.extract(root / "videos/catalog.csv", workspace=root / "ws")
    return root


@pytest.fixture
def search(root):
    return lambda query=None, **options: reelray.search(query, workspace=root / "ws", **options)


def test_a_black_clip_ranks_first_only_for_a_matching_query(root, tmp_path):
    workspace = shutil.copytree(root / "ws", tmp_path / "ws")
    write_video(tmp_path / "black.mp4", [load_photograph(None)] * 8, rate=1)
    reelray.extract(tmp_path / "black.mp4", workspace=workspace)
    for query in ("a cup of coffee", "an astronaut", "a lawn", "a black screen"):
        best = reelray.search(query, workspace=workspace).hits[0]
        assert (best.video == "black.mp4") == (query == "a black screen")


def test_blank_and_repeated_frames_are_not_stored(root):
    table = reelray.load_features(root / "ws", "siglip2").to_pandas()
    seconds = table.query("video == 'film.mp4'")["seconds"]
    assert not seconds.between(12, 31).any()
    assert seconds.between(32, 71).sum() == 1
    assert seconds.between(72, 77).sum() == 3


@pytest.mark.parametrize(
    ("query", "start", "end"),
    [
        ("a cup of coffee", 72, 78),
        ("eine Tasse Kaffee", 72, 78),
        ("ракета на стартовой площадке", 32, 72),
        ("レンガの壁", 0, 6),
    ],
)
def test_a_scene_is_found_with_its_shot_in_any_language(search, root, query, start, end):
    result = search(query)
    hit = result.hits[0]
    assert (hit.video, hit.path, hit.text) == ("film.mp4", str(root / "videos/film.mp4"), "")
    assert start <= hit.seconds < end
    assert (hit.start, hit.end) == pytest.approx((start, end), abs=1.5)


@pytest.mark.parametrize(
    ("query", "expected"), [("a cup of coffee", True), ("a chess game", False), ("xqzt blorf", False)]
)
def test_matches_well_is_false_for_absent_content(search, query, expected):
    result = search(query)
    assert result.matches_well is expected
    assert any("Nothing matches well" in note for note in result.notes) != expected


def test_several_moments_of_a_video_are_different_shots(search):
    hits = search("a cat", moments=2, top=1).hits
    assert sorted(round(hit.start / 2) * 2 for hit in hits) == [6, 86]
    assert [hit.video for hit in search("a cat", within="film.mp4", top=4).hits] == ["film.mp4"] * 4


def test_an_image_query_finds_its_moment(search, root):
    hit = search(like=root / "query.png").hits[0]
    assert hit.video == "film.mp4" and 72 <= hit.seconds < 78


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"where": "genre=COMEDY"}, "fa"),
        ({"where": "genre!=drama"}, "ag"),
        ({"where": ["genre=comedy", "year > 2000"]}, "a"),
        ({"where": "genre=western"}, ""),
        ({"where": "folder=shorts"}, "ag"),
        ({"within": "shorts"}, "ag"),
        ({"within": ["<grass>.mp4", "film.mp4"]}, "fg"),
    ],
)
def test_filters_select_the_expected_videos(search, options, expected):
    names = {"f": "film.mp4", "a": "shorts/<astronaut>.mp4", "g": "shorts/<grass>.mp4"}
    result = search("a cat", **options)
    assert {hit.video for hit in result.hits} == {names[letter] for letter in expected}
    assert result.searched == len(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "genra=x"}, "Did you mean 'genre'"),
        ({"where": "genre"}, "not a condition"),
        ({"where": "year>soon"}, "not a number"),
        ({"within": "flim.mp4"}, "Did you mean 'film.mp4'"),
        ({"output": "hits.pdf"}, "must end in .html"),
    ],
)
def test_invalid_options_raise_input_error(search, options, message):
    with pytest.raises(InputError, match=message):
        search("a cat", **options)


def test_hits_are_written_as_csv_html_and_clips(root, search, tmp_path):
    arguments = ["-w", root / "ws", "--in", "film.mp4", "--top", 1]
    arguments += ["--export", tmp_path, "-o", tmp_path / "hits.csv"]
    assert "film.mp4  1:11 to 1:18" in run_cli("search", "a cup of coffee", *arguments).stdout
    (row,) = csv.DictReader((tmp_path / "hits.csv").open())
    assert list(row) == ["video", "score", "seconds", "start", "end", "path", "text"]
    clip = tmp_path / "01-film-1.11.mp4"
    errors = np.array(decode_video(clip), float) - decode_video(root / "videos/film.mp4")[71:78]
    assert np.abs(errors).mean(axis=(1, 2, 3)).max() < 5
    with av.open(str(clip)) as container:
        assert container.duration / av.time_base == pytest.approx(7, abs=0.1)

    search("<script>a cat", output=tmp_path / "hits.html")
    page = (tmp_path / "hits.html").read_text()
    assert page.count("data:image/jpeg") == 3
    assert "<script" not in page and "<astronaut" not in page


def test_searches_from_several_threads_agree(search):
    queries = ["a cat", "the moon", "grass"] * 3
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, queries)) == list(map(search, queries))


def test_tags_need_only_the_names_of_classes(root, tmp_path):
    workspace = shutil.copytree(root / "ws", tmp_path / "ws")
    arguments = ["-w", workspace, "--classes", "grass, an astronaut,a ship", "-o", tmp_path / "tags.csv"]
    assert "Extracting" not in run_cli("tag", root / "videos/shorts", *arguments).stderr
    table = pd.read_csv(tmp_path / "tags.csv")
    assert table["tag"].tolist() == ["an astronaut", "grass"]
    np.testing.assert_allclose(table.filter(like="tag_p_").sum(axis=1), 1)
    result = reelray.tag(root / "query.png", workspace=tmp_path / "new", classes=["tea or coffee", "a cat"])
    assert result.table["tag"][0] == "tea or coffee"
    with pytest.raises(InputError, match="two classes"):
        reelray.tag(root / "query.png", workspace=workspace, classes="cat")
