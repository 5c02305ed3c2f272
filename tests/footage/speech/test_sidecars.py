"""Which video each subtitle file belongs to, under the names that other tools use."""

import pytest

from footage.io.inventory import VideoFile
from footage.speech.sidecars import match_sidecars


def match_paths(directory, video_paths, other_paths):
    for path in [*video_paths, *other_paths]:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()
    videos = [VideoFile(path, str(directory / path)) for path in video_paths]
    return match_sidecars(videos, [str(directory / path) for path in other_paths if path.endswith(".srt")])


@pytest.mark.parametrize(
    ("video_path", "subtitle_path"),
    [
        ("film.mp4", "film.mp4.SRT"),
        ("film.mp4", "Film.en-US.vtt"),
        ("film.mp4", "film.default.en.forced.sdh.srt"),
        ("film.mp4", "film_English.srt"),
        ("film.mp4", "film (pt-BR).srt"),
        ("film.mp4", "Subs/film.en.srt"),
        ("film.mp4", "subtitles/de/film.srt"),
        ("film.mp4", "Subs/film/2_English.srt"),
        ("film.1080p.mkv", "film.en.srt"),
        ("Talk [a-B_3].webm", "Talk [a-B_3].en-orig.vtt"),
        ("caf\u00e9.mp4", "cafe\u0301.srt"),
        ("GMT20260301-100000_Recording_gallery_1280x720.mp4", "GMT20260301-100000_Recording.cc.vtt"),
        ("podcast.m4a", "podcast.vtt"),
    ],
)
def test_a_subtitle_file_is_matched_to_one_of_several_videos(tmp_path, video_path, subtitle_path):
    matches = match_paths(tmp_path, [video_path, "2.mp4"], [subtitle_path])
    assert [uris for _, uris in matches.videos] == [(str(tmp_path / subtitle_path),), ()]
    assert matches.unmatched == []


@pytest.mark.parametrize("subtitle_path", ["Subs/2_English.srt", "transcript.vtt", "en.srt"])
def test_a_name_of_only_tags_needs_a_sole_video(tmp_path, subtitle_path):
    matches = match_paths(tmp_path, ["film.mp4"], [subtitle_path, "poster.jpg"])
    assert matches.videos[0][1] == (str(tmp_path / subtitle_path),)
    matches = match_paths(tmp_path, ["film.mp4"], ["sequel.mp4"])
    assert (matches.videos[0][1], matches.unmatched) == ((), [str(tmp_path / subtitle_path)])


@pytest.mark.parametrize(
    "subtitle_path", ["film_2.srt", "film II.srt", "films.srt", "2.srt", "Subs/pilot/en.srt", "old/film.srt"]
)
def test_the_subtitles_of_an_absent_video_are_unmatched(tmp_path, subtitle_path):
    matches = match_paths(tmp_path, ["film.mp4"], [subtitle_path])
    assert (matches.videos[0][1], matches.unmatched) == ((), [str(tmp_path / subtitle_path)])


def test_the_longest_name_wins_even_if_its_video_is_not_requested(tmp_path):
    matches = match_paths(tmp_path, ["film.mp4"], ["film.part2.mp4", "film.part2.en.srt"])
    assert (matches.videos[0][1], matches.unmatched) == ((), [])


def test_every_rendition_of_a_recording_gets_its_transcript(tmp_path):
    paths = ["Recording.m4a", "Recording_640x360.mp4", "Recording_avo_1280x720.mp4"]
    matches = match_paths(tmp_path, paths, ["Recording.transcript.vtt"])
    assert [uris for _, uris in matches.videos] == [(str(tmp_path / "Recording.transcript.vtt"),)] * 3
