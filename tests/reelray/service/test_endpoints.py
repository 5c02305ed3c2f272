"""The HTTP endpoints, against the Python functions."""

import io
import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

import reelray
from reelray.service.limits import MAX_CONCURRENT_UPLOADS
from tests.support.processes import list_descendants, wait_until
from tests.support.servers import MARKUP_FILE_NAME, run_server
from tests.support.videos import decode_video, load_photograph, write_video


def fetch_hits(server, **parameters):
    return server.get("/api/search", params=parameters).raise_for_status().json()["hits"]


def build_uploads(*paths):
    return [("files", (path.name, path.read_bytes())) for path in paths]


def test_concurrent_searches_match_the_python_function(server, library):
    queries = ["a cat", "a cup of coffee", "a rocket"] * 8
    expected = {
        q: list(map(asdict, reelray.search(q, workspace=library / "ws", top=4).hits)) for q in set(queries)
    }
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda q: fetch_hits(server, q=q, top=4), queries)
        for query, hits in zip(queries, results, strict=True):
            assert hits == [pytest.approx(hit, abs=1e-3) for hit in expected[query]]
    filtered_hits = fetch_hits(server, q="a cat", where="subject=cup", top=5)
    assert {hit["video"][:3] for hit in filtered_hits} <= {"cup", "fil", "old"}
    assert not any("raylet" in process.name() for process in list_descendants(server.process))


def test_search_by_an_image_and_by_a_stored_frame(server):
    png = io.BytesIO()
    Image.fromarray(load_photograph("astronaut", 12)).save(png, "PNG")
    result = server.post("/api/search", files={"file": ("a.png", png.getvalue())}).json()
    assert result["hits"][0]["video"] == MARKUP_FILE_NAME
    hits = fetch_hits(server, like="film.mp4", like_seconds=20, where="subject!=cup")
    assert hits[2]["video"].startswith("cat")


def test_upload_predictions_match_python_and_leave_no_state(server, library):
    paths = sorted(library.glob("new-*.mp4"))
    initial_status = server.get("/api/status").json()
    uploads = [*build_uploads(*paths), ("files", ("../../cat0.mp4", b"no video"))]
    result = server.post("/api/predict", files=uploads).raise_for_status().json()
    for row, file in zip(result["predictions"], paths, strict=False):
        table = reelray.predict(file, workspace=library / "ws").table
        expected = json.loads(table.to_json(orient="records"))[0]
        for column in ("video", "subject", "appeal", "appeal_low", "subject_p_cat"):
            assert row[column] == pytest.approx(expected[column], abs=0.02)
    assert [row["subject"] for row in result["predictions"]] == ["cat", "cup", "rocket", None]
    assert result["failures"]["../../cat0.mp4"].startswith("unreadable")
    assert result["verdicts"][0].startswith("new-rocket.mp4 probably has a higher appeal than new-coffee.mp4")
    assert server.get("/api/status").json() == initial_status and not list((library / "uploads").iterdir())


def test_tags_and_embeddings_of_stored_and_uploaded_videos(server, library):
    uploads, form = build_uploads(library / "new-rocket.mp4"), {"video": ["cat0.mp4"]}
    tags = server.post("/api/tag", files=uploads, data=form | {"classes": "a cat,a rocket"}).json()
    expected_tags = [("cat0.mp4", "a cat"), ("new-rocket.mp4", "a rocket")]
    assert [(tag["video"], tag["tag"]) for tag in tags] == expected_tags
    vectors = server.post("/api/embed", files=uploads, data=form | {"text": ["a cat"]}).json()
    expected = reelray.embed_texts("a cat", workspace=library / "ws")
    np.testing.assert_allclose(vectors["texts"], expected, atol=2e-3)
    expected = reelray.embed_videos(library / "new-rocket.mp4", workspace=library / "ws")
    np.testing.assert_allclose(vectors["videos"][1:], expected, atol=2e-3)


def test_byte_ranges_of_a_file_and_clips_of_any_format(server, library, tmp_path):
    content = (library / "videos/film.mp4").read_bytes()
    ranges = {"": content, "bytes=10-19": content[10:20], "bytes=-5": content[-5:], "bytes=7-": content[7:]}
    for byte_range, expected in ranges.items():
        assert server.get("/api/video?video=film.mp4", headers={"Range": byte_range}).content == expected
    assert server.get("/api/video?video=film.mp4", headers={"Range": "bytes=99999999-"}).status_code == 416
    (tmp_path / "clip.mp4").write_bytes(server.get("/api/clip?video=old.avi&start=9&end=11").content)
    frames = decode_video(tmp_path / "clip.mp4")
    assert len(frames) == 10
    assert np.abs(frames[0] - decode_video(library / "videos/old.avi")[45].astype(int)).mean() < 4


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("/api/search", 400, "nothing to search for"),
        ("/api/search?q=a&top=0", 422, "`top`"),
        ("/api/search?q=a&where=nope=1", 400, "no column"),
        ("/api/search?q=a&output={library}/hits.csv", 422, "`output`"),
        ("/api/search?like={library}/new-rocket.mp4", 400, "no extracted video"),
        ("/api/video?video={library}/new-rocket.mp4", 404, "no video of that id"),
        ("/api/thumbnail?video=../new-rocket.mp4", 404, "no video of that id"),
        ("/api/thumbnail?video=gone.mp4", 410, "moved or changed"),
        ("/api/search?q=a&where=film", 400, "'film' is not a condition"),
        ("/api/search?q=a&where=appeal>high", 400, "not a number"),
        ("/api/search?q=a&in=nope", 400, "not an extracted video"),
        ("/api/clip?video=film.mp4&start=2&end=1", 400, "after its start"),
        ("/api/clip?video=film.mp4&start=0&end=9999", 400, "at most 300"),
        ("/api/clip?video=film.mp4&start=nan&end=1", 422, "`start`"),
    ],
)
def test_a_bad_request_is_explained_and_no_path_is_opened(server, library, url, status, message):
    response = server.get(url.format(library=library))
    assert response.status_code == status and message in response.json()["detail"]
    assert " --" not in f" {response.json()['detail']}"


def test_uploads_past_a_limit_are_refused(server, library):
    assert server.post("/api/predict", files=[("files", ("a.mp4", bytes(3 * 2**20)))]).status_code == 413
    assert server.post("/api/predict", files=[("files", ("a.mp4", b"a"))] * 9).status_code == 413
    part_header = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.mp4"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    chunked_body = iter([part_header, bytes(3 * 2**20)])
    assert server.post("/api/predict", content=chunked_body, headers=headers).status_code == 413

    partial_request = (
        b"POST /api/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n"
        b"Content-Type: multipart/form-data; boundary=x\r\n"
        + f"Authorization: Bearer {server.token}\r\n\r\n".encode()
    )
    with ExitStack() as stack:

        def stall_upload_and_check_full():
            """An upload that arrives during a check may be refused, so a fixed number might not fill it."""
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.base_url.port)))
            connection.sendall(partial_request)
            return server.post("/api/embed", data={"text": "a"}).status_code == 503

        assert not any(stall_upload_and_check_full() for _ in range(MAX_CONCURRENT_UPLOADS - 1))
        wait_until(stall_upload_and_check_full, timeout_seconds=10)
        assert server.get("/api/health").is_success and fetch_hits(server, q="a cat")
    wait_until(lambda: server.post("/api/embed", data={"text": "a"}).is_success, timeout_seconds=10)


def test_new_videos_and_models_are_loaded_during_searches(library, tmp_path):
    workspace = shutil.copytree(library / "ws", tmp_path / "ws")
    write_video(tmp_path / "bricks.mp4", [load_photograph("brick", i) for i in range(9)])
    with run_server(workspace) as server, ThreadPoolExecutor(1) as pool:
        expected = fetch_hits(server, q="a cat", top=3)

        def update_workspace():
            reelray.extract(tmp_path / "bricks.mp4", workspace=workspace)
            reelray.train(workspace=workspace, rating="appeal", epochs=0)

        future = pool.submit(update_workspace)
        while not future.done():
            assert fetch_hits(server, q="a cat", top=3) == [pytest.approx(hit, abs=1e-4) for hit in expected]
        future.result()
        assert fetch_hits(server, q="a brick wall")[0]["video"] == "bricks.mp4"
        response = server.post("/api/predict", files=build_uploads(tmp_path / "bricks.mp4"))
        assert "appeal_score" in response.json()["predictions"][0]
