"""The page in Chromium."""

import pytest
from playwright.sync_api import expect

from reelray.workspace.opening import lock_workspace
from tests.support.servers import MARKUP_FILE_NAME, run_server
from tests.support.videos import decode_video


@pytest.fixture
def page(browser, server):
    """A signed-in page. Teardown fails after a script error, a dialog, or a request to another host."""
    page = browser.new_page(base_url=str(server.base_url))
    page.request.get(server.link)
    violations = []
    page.on("pageerror", violations.append)
    page.on("dialog", violations.append)
    local_prefixes = "http://127.0.0.1:", "blob:", "data:"
    page.on(
        "request", lambda request: request.url.startswith(local_prefixes) or violations.append(request.url)
    )
    yield page
    page.close()
    assert violations == []


def read_position_seconds(page):
    minutes, seconds = page.locator("#time").inner_text().partition(" ")[0].split(":")
    return 60 * int(minutes) + int(seconds)


def test_a_search_by_keyboard_plays_its_moment_and_can_be_shared(page, tmp_path):
    page.goto("/")
    page.keyboard.type("a rocket")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("best matches")
    page.goto(page.url)
    page.get_by_role("button", name="film.mp4").first.press("Enter")
    expect(page.locator("#markers button")).to_have_count(4)
    page.wait_for_function("() => document.querySelector('video').currentTime > 7")
    assert 7 <= read_position_seconds(page) < 16 or 23 <= read_position_seconds(page) <= 32

    page.get_by_label("From").fill("0:17")
    page.get_by_label("to", exact=True).fill("0:19")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download clip").click()
    assert download.value.suggested_filename == "film-0.17.mp4"
    assert len(decode_video(download.value.path())) == 10

    page.get_by_role("button", name="More like this").click()
    expect(page.locator(".chip")).to_contain_text("Like film.mp4")
    assert "like=film.mp4" in page.url


def test_an_unsupported_format_is_transcoded(page):
    page.goto("/?q=a+cat")
    page.get_by_role("button", name="old.avi").first.click()
    page.wait_for_function("() => document.querySelector('video')?.currentTime > 0.3")
    assert 7 <= read_position_seconds(page) < 17
    assert page.evaluate("document.querySelector('video').videoWidth") == 160


def test_markup_in_names_and_subtitles_is_escaped(page):
    page.goto("/?q=fish+and+chips")
    expect(page.locator("q").first).to_have_text("fish <u>and</u> chips")
    page.get_by_role("button", name=MARKUP_FILE_NAME).click()
    expect(page.locator("#player-title")).to_have_text(MARKUP_FILE_NAME)
    page.wait_for_function("() => document.querySelector('video')?.readyState > 0")


def test_the_library_on_a_narrow_screen(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/?view=library")
    expect(page.locator("li", has_text="cat0.mp4")).to_contain_text("predicted cat")
    page.get_by_text("1 video could not be read").click()
    expect(page.locator("details")).to_contain_text("broken.mp4: unreadable")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="gone.mp4").click()
    expect(page.locator("#player-status")).to_contain_text("moved or changed")
    page.keyboard.press("Escape")
    page.locator("#library [name=where]").fill("nope=1")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("no column or label 'nope'")


def test_new_videos_are_compared(page, library):
    page.goto("/?view=predict")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose videos").click()
    chooser.value.set_files([library / "new-chelsea.mp4", library / "new-rocket.mp4"])
    expect(page.locator(".verdict")).to_contain_text("new-rocket.mp4 probably has a higher appeal")
    expect(page.locator(".column").first).to_contain_text("cat")
    assert page.locator(".column polyline").count() == 2 and page.locator(".filmstrip img").count() >= 4


def test_the_report_and_the_api_docs_open_offline(page):
    page.goto("/report")
    expect(page.locator("h2").first).to_have_text("Results")
    page.goto("/docs")
    expect(page.get_by_text("/api/predict").first).to_be_visible()


def test_the_api_docs_send_each_text_and_no_unused_field(page):
    page.goto("/docs")
    page.get_by_text("/api/embed", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    text_field = page.locator("[data-property-name=text]")
    for text in ("a cat, asleep", "a rocket"):
        text_field.get_by_role("button", name="Add string item").click()
        text_field.get_by_role("textbox").last.fill(text)
    with page.expect_response("**/api/embed") as response:
        page.get_by_role("button", name="Execute").click()
    expected = page.request.post("/api/embed", form={"text": "a cat, asleep"}).json()["texts"][0]
    vectors = response.value.json()
    assert len(vectors["texts"]) == 2 and vectors["videos"] == []
    assert vectors["texts"][0] == pytest.approx(expected, abs=2e-2)


def test_an_empty_workspace_suggests_extract(page, tmp_path):
    with lock_workspace(tmp_path / "ws"):
        pass
    with run_server(tmp_path / "ws") as empty_server:
        page.goto(empty_server.link)
        expect(page.locator("#status")).to_contain_text("reelray extract")
