"""Authentication and cross-site protection, directly and through nginx."""

import httpx
import pytest
from playwright.sync_api import expect

import reelray
from tests.support.processes import run_cli
from tests.support.programs import run_nginx
from tests.support.servers import run_server
from tests.support.videos import write_clips

TOKEN = "a-secret-of-enough-length"
PRIVATE_PATHS = (
    *("/", "/?token=", "/?token=wrong", "/report", "/docs", "/openapi.json", "/page/app.js", "/api/library"),
    *("/api/status", "/api/video?video=clip000.mp4", "/api/thumbnail?video=clip000.mp4"),
)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("access")
    reelray.extract(write_clips(root / "videos", 2), workspace=root / "ws", backbone="colour")
    return root / "ws"


@pytest.fixture(scope="module")
def server(workspace):
    with run_server(workspace) as client:
        yield client


@pytest.fixture(scope="module")
def proxy_ports(server, tmp_path_factory):
    with run_nginx(tmp_path_factory.mktemp("nginx"), server.base_url.port) as ports:
        yield ports


@pytest.fixture
def anonymous_client(server):
    with httpx.Client(base_url=server.base_url, trust_env=False) as client:
        yield client


def test_nothing_is_served_without_the_token(server, proxy_ports, anonymous_client):
    for port in (server.base_url.port, proxy_ports["http"]):
        anonymous_client.base_url = f"http://127.0.0.1:{port}"
        assert {anonymous_client.get(path).status_code for path in PRIVATE_PATHS} == {401}
        assert anonymous_client.post("/api/embed", data={"video": "clip000.mp4"}).status_code == 401
        assert anonymous_client.get("/api/health").is_success
        assert anonymous_client.get("/api/library", headers=server.headers).json()["total"] == 2


def test_the_link_sets_a_cookie_that_is_not_the_token(server, anonymous_client):
    response = anonymous_client.get(f"{server.link}&q=a", follow_redirects=True)
    assert response.is_success and response.url.query == b"q=a"
    cookie = response.history[0].headers["set-cookie"]
    assert server.token not in cookie and "HttpOnly" in cookie and "Secure" not in cookie
    tls_response = anonymous_client.get(server.link, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in tls_response.headers["set-cookie"]
    (session,) = anonymous_client.cookies.values()
    assert server.get("/api/status", headers={"Authorization": f"Bearer {session}"}).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_a_cross_site_request_is_refused_despite_its_cookie(server, anonymous_client, headers):
    anonymous_client.get(server.link)
    assert anonymous_client.get("/api/status").is_success
    assert anonymous_client.get("/api/status", headers=headers).status_code == 403
    assert (
        anonymous_client.post("/api/embed", data={"video": "clip000.mp4"}, headers=headers).status_code == 403
    )


def test_a_link_from_another_site_opens_the_page(server):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert server.get("/?q=a", headers=headers).is_success


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_page_works_behind_a_plain_proxy_pass(browser, server, proxy_ports, workspace, scheme):
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"{scheme}://videos.test:{proxy_ports[scheme]}/?token={server.token}")
        page.get_by_role("button", name="clip000.mp4").click()
        page.wait_for_function("() => document.querySelector('video')?.currentTime > 0")
        page.locator("#file-input").set_input_files(workspace.parent / "videos/clip001.mp4")
        expect(page.locator("#status")).to_contain_text("best matches")
        (cookie,) = context.cookies()
        assert cookie["secure"] == (scheme == "https") and server.token not in page.url


def test_a_configured_token_is_used_and_never_logged(workspace, server, tmp_path):
    with (
        (tmp_path / "stderr").open("w") as stderr,
        run_server(workspace, "-v", stderr=stderr, REELRAY_TOKEN=TOKEN) as verbose_server,
    ):
        assert verbose_server.get("/api/status", headers=server.headers).status_code == 401
        assert verbose_server.get(f"/?token={TOKEN}").status_code == 303
        verbose_server.get(f"/?token={TOKEN[:-1]}")
        verbose_server.get(f"/token={TOKEN}")
        verbose_server.process.terminate()
        output = (
            verbose_server.link + verbose_server.process.stdout.read() + (tmp_path / "stderr").read_text()
        )
    assert "GET /api/status" in output and TOKEN[:-1] not in output


def test_a_weak_token_is_refused(workspace, monkeypatch):
    monkeypatch.setenv("REELRAY_TOKEN", "short")
    assert "16 or more" in run_cli("serve", "-w", workspace, status=2).stderr
