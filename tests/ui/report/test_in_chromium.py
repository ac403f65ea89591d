import io
from shutil import which

import pytest
from PIL import Image, ImageStat

from tests.support.pages import HOSTILE, report, rules, step
from tests.support.parts import need

pytestmark = pytest.mark.browser
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    need(which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=which("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    store = tmp_path_factory.mktemp("report") / "store"
    step(store, 2, 8, text=HOSTILE + "w" * 300)
    report(store)
    return (store.parent / "report.html").as_uri()


@pytest.mark.parametrize("width", [320, 1200])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_reads_offline_on_any_screen(browser, address, width, scheme):
    size = {"width": width, "height": 700}
    page = browser.new_page(viewport=size, color_scheme=scheme, offline=True)
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert ([url for url in asked if not url.startswith("data:")], complaints) == ([address], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    brightness = ImageStat.Stat(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean[0]
    assert brightness < 60 if scheme == "dark" else brightness > 200
    charts = page.evaluate(
        "[...document.images].map(one => [one.naturalWidth, one.currentSrc != one.src, one.alt])"
    )
    assert len(charts) == 6
    assert all(drawn and alt and is_dark == (scheme == "dark") for drawn, is_dark, alt in charts)


def test_the_family_tree_keeps_its_columns_on_a_phone(browser, tmp_path):
    rules(tmp_path / "store", proposals=20)
    report(tmp_path / "store")
    page = browser.new_page(viewport={"width": 360, "height": 700}, offline=True)
    page.goto((tmp_path / "report.html").as_uri())
    page.locator(".tree .chosen > details > summary").click()
    assert "+rule 1" in page.locator(".tree .chosen > details").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    edges = page.locator(".tree .row > :last-child").evaluate_all(
        "cells => cells.map(one => Math.round(one.getBoundingClientRect().right))"
    )
    assert len(edges) > 10
    assert len(set(edges)) == 1


def test_a_square_opens_its_case_and_text_stays_text(browser, address):
    # Without the page's own policy, so that escaping alone is what is tried.
    page = browser.new_page(bypass_csp=True)
    page.goto(address)
    last = page.locator("#development-10")
    assert not last.is_visible()
    page.locator(".grid[data-lane=development] a").last.click()
    assert last.is_visible()
    assert HOSTILE.replace("\u202e", "\\u202e") in last.inner_text()
    assert page.locator("script, img[src=x], .grid[data-lane=held-out] a").count() == 0
    assert page.title().startswith("Yes")
