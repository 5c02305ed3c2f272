"""One trained workspace, and a real `reelray serve` on it."""

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import reelray
from tests.support.programs import find_program
from tests.support.servers import MARKUP_FILE_NAME, run_server
from tests.support.videos import load_photograph, write_video

SUBJECTS = {"chelsea": "cat", "coffee": "cup", "rocket": "rocket"}
CHROMIUM_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.test 127.0.0.1",  # these get no Sec-Fetch headers, unlike localhost
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """A workspace of clips of three subjects, a film of all three as MP4 and AVI, and an invalid file."""
    root = tmp_path_factory.mktemp("library")
    (videos := root / "videos").mkdir()
    rows = []
    for score, (name, subject) in enumerate(SUBJECTS.items()):
        for index in range(5):
            frames = [load_photograph(name, index + 3 * step) for step in range(4)]
            path = write_video(videos / f"{subject}{index}.mp4", frames, rate=2)
            rows.append((path.name, subject, score + index / 20))
    scenes = "coffee", "rocket", "chelsea", "rocket"
    film = [load_photograph(name, step % 16) for name in scenes for step in range(40)]
    write_video(videos / "film.mp4", film, rate=5)
    write_video(videos / "old.avi", film[::-1], rate=5, codec="mpeg4", options={"b": "400k"})
    (videos / "film.srt").write_text("1\n00:00:01,000 --> 00:00:03,000\nfish &lt;u&gt;and&lt;/u&gt; chips\n")
    write_video(videos / "x.mp4", [load_photograph("astronaut", i) for i in range(9)])
    (videos / "x.mp4").rename(videos / MARKUP_FILE_NAME)
    write_video(videos / "gone.mp4", [load_photograph("camera", i) for i in range(9)])
    (videos / "broken.mp4").write_text("no video")
    pd.DataFrame(rows, columns=["video", "subject", "appeal"]).to_csv(videos / "catalog.csv", index=False)

    reelray.extract(videos, workspace=root / "ws", backbone="clip")
    reelray.train(videos / "catalog.csv", workspace=root / "ws", label="subject", epochs=0)
    reelray.tune(workspace=root / "ws", score="appeal", model="ridge")
    (videos / "gone.mp4").unlink()
    for name in SUBJECTS:
        frames = [load_photograph(name, 16 - 2 * step) for step in range(8)]
        write_video(root / f"new-{name}.mp4", frames, rate=2)
    return root


@pytest.fixture(scope="session")
def server(library):
    (library / "uploads").mkdir()
    with run_server(library / "ws", "--max-upload-mb", 2, TMPDIR=library / "uploads") as client:
        yield client
