"""Durations, clips and byte ranges, on videos whose frames show their own index."""

import base64
import io
import os
import wave

import av
import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient

import reelray
from footage.features.writing import add_videos
from footage.io.identity import add_fingerprint
from footage.io.inventory import stat_video_files
from footage.io.storage import Location
from reelray.service.app import create_app
from reelray.service.media import MAX_RANGE_BYTES
from reelray.settings.inspection import ServeSettings
from reelray.workspace.feature_sets import open_feature_set
from reelray.workspace.opening import open_workspace
from tests.support.servers import run_server
from tests.support.videos import make_numbered_frame, read_frame_number, remux_video, write_video

FRAME_RATE = 5


@pytest.fixture(scope="module")
def video_directory(tmp_path_factory):
    (directory := tmp_path_factory.mktemp("media") / "videos").mkdir()
    plain = write_video(directory / "plain.mp4", 20 * FRAME_RATE, rate=FRAME_RATE)
    remux_video(plain, directory / "late-start.mp4", shift_seconds=10)
    frames = [make_numbered_frame(i) for i in range(6 * FRAME_RATE)]
    write_video(directory / "black-ending.avi", frames + [0 * frames[0]] * 24 * FRAME_RATE, rate=FRAME_RATE)
    write_video(directory / "replaced.mp4", seed=1)
    padding = np.random.default_rng(0).bytes(2 * MAX_RANGE_BYTES)
    free_box = (8 + len(padding)).to_bytes(4) + b"free" + padding
    (directory / "large.mp4").write_bytes(plain.read_bytes() + free_box)
    assert not reelray.extract(directory, workspace=directory.parent / "ws", backbone="colour").failures
    return directory


@pytest.fixture(scope="module")
def server(video_directory):
    with run_server(video_directory.parent / "ws") as client:
        yield client


def decode_clip(server, video, start, end):
    response = server.get("/api/clip", params={"video": video, "start": start, "end": end}).raise_for_status()
    with av.open(io.BytesIO(response.content)) as container:
        assert container.duration / av.time_base <= 1.01  # no test expects a longer clip
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_a_black_ending_counts_in_the_duration(server):
    assert server.get("/api/playback?video=black-ending.avi").json() == {"way": "clips", "seconds": 30}
    assert server.get("/api/library?name=black").json()["videos"][0]["duration_seconds"] == 30
    assert np.max(decode_clip(server, "black-ending.avi", 29, 30)) < 8


def test_a_clip_ends_with_its_video(server):
    assert list(map(read_frame_number, decode_clip(server, "plain.mp4", 19, 25))) == [95, 96, 97, 98, 99]
    response = server.get("/api/clip?video=plain.mp4&start=20&end=25")
    assert response.status_code == 400 and "out of range" in response.json()["detail"]


@pytest.mark.parametrize("video", ["plain.mp4", "late-start.mp4"])
def test_the_player_displays_the_frame_that_is_downloaded(browser, server, video):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(server.link)
        page.get_by_role("button", name=video).click()
        page.wait_for_function("() => document.querySelector('video')?.currentTime > 0")
        page.evaluate("""() => Object.assign(document.querySelector('video'), {autoplay: false}).pause()""")
        page.locator("#position").fill("13.1")
        data_url = page.wait_for_function("""() => {
            const video = document.querySelector('video');
            video.dispatchEvent(new Event('timeupdate'));
            if (video.seeking || document.querySelector('#time').textContent !== '0:13 / 0:20') return false;
            const canvas = Object.assign(document.createElement('canvas'), {width: 96, height: 64});
            const context = canvas.getContext('2d');
            context.drawImage(video, 0, 0);
            const isOpaque = context.getImageData(0, 0, 1, 1).data[3] > 0;
            return isOpaque && canvas.toDataURL();
        }""").json_value()
    displayed_frame = np.asarray(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))))
    downloaded_frame = decode_clip(server, video, 13.1, 14)[0]
    assert read_frame_number(displayed_frame) == read_frame_number(downloaded_frame) == 65


def test_a_replaced_file_of_the_same_size_is_not_served(server, video_directory):
    paths = [f"/api/{route}video=replaced.mp4" for route in ("video?", "thumbnail?", "clip?start=0&end=1&")]
    assert {server.get(path).status_code for path in paths} == {200}
    file = video_directory / "replaced.mp4"
    os.utime(file)  # the content is unchanged
    assert {server.get(path).status_code for path in paths} == {200}
    file.write_bytes(file.read_bytes()[::-1])
    assert {server.get(path).status_code for path in paths} == {410}


def test_capped_ranges_add_up_to_the_file(server, video_directory):
    expected = (video_directory / "large.mp4").read_bytes()
    received = b""
    while len(received) < len(expected):
        response = server.get("/api/video?video=large.mp4", headers={"Range": f"bytes={len(received)}-"})
        assert response.status_code == 206 and 0 < len(response.content) <= MAX_RANGE_BYTES
        last_byte = len(received) + len(response.content) - 1
        assert response.headers["content-range"] == f"bytes {len(received)}-{last_byte}/{len(expected)}"
        received += response.content
    assert received == expected == server.get("/api/video?video=large.mp4").content


def test_a_server_that_buffers_responses_requires_a_range(video_directory):
    workspace = open_workspace(video_directory.parent / "ws")
    app = create_app(workspace, ServeSettings(), "token", buffers_responses=True)
    client = TestClient(app, headers={"Authorization": "Bearer token"})
    assert client.get("/api/video?video=large.mp4").status_code == 400
    assert client.get("/api/video?video=large.mp4", headers={"Range": "bytes=0-"}).status_code == 206
    assert client.get("/api/video?video=plain.mp4").status_code == 200


def test_an_audio_only_file_is_searched_listed_and_played(tmp_path):
    write_video(tmp_path / "film.mp4")
    (tmp_path / "film.srt").write_text("1\n00:00:00,500 --> 00:00:01,500\nfish and chips\n")
    reelray.extract(tmp_path / "film.mp4", workspace=tmp_path / "ws", backbone="colour")
    with wave.open(str(audio_path := tmp_path / "podcast.wav"), "w") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(48_000))
    workspace = open_workspace(tmp_path / "ws")
    subtitles = open_feature_set(workspace, "subtitles")
    ((_, rows),) = subtitles.scan_videos(["film.mp4"])
    (file,) = stat_video_files(["podcast.wav"], [Location.from_path(audio_path)])
    rows = rows._replace(video=add_fingerprint(file), duration_seconds=None)
    add_videos(subtitles, [rows])  # in place of a transcription

    client = TestClient(create_app(workspace, ServeSettings(), "token"))
    client.headers["Authorization"] = "Bearer token"
    (hit,) = client.get("/api/search?q=fish&in=podcast.wav").json()["hits"]
    assert (hit["path"], hit["text"]) == (str(audio_path), "fish and chips")
    assert "only audio" in client.get("/api/search?like=podcast.wav").json()["detail"]
    assert client.get("/api/library").json()["total"] == 2
    playback = client.get("/api/playback?video=podcast.wav").json()
    assert playback["way"] == "audio" and playback["seconds"] >= hit["end"]
    assert playback["seconds"] == 3  # the file's duration, not the end of its last passage
    assert client.get("/api/video?video=podcast.wav").content == audio_path.read_bytes()
