"""The HTML page in a real browser. Set NUMLENS_SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
from pathlib import Path

import pytest

from numlens._report import render
from tests.report.samples import hostile, many, report

webdriver = pytest.importorskip("selenium.webdriver")

OFFLINE = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in OFFLINE + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


class Page:
    def __init__(self, browser, path, scheme, width):
        self.browser = browser
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        size = {"width": width, "height": 1100, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get(path.as_uri())

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def ask(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def codes(self):
        shown = "document.querySelectorAll('.section:not([hidden]) article:not([hidden])')"
        return self.ask(f"[...{shown}].map(article => article.dataset.code)")

    def picture(self, name):
        if folder := os.environ.get("NUMLENS_SCREENSHOTS"):
            self.browser.save_screenshot(Path(folder, f"{name}.png"))


@pytest.fixture
def show(browser, tmp_path):
    def opened(sample, scheme="light", width=1100):
        (tmp_path / "report.html").write_text(render(sample, "html"), "utf-8")
        return Page(browser, tmp_path / "report.html", scheme, width)

    yield opened
    assert browser.get_log("browser") == []


def luminance(colour):
    channels = [int(part) / 255 for part in colour.strip("rgba()").split(",")[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(c * weight for c, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_schemes_are_legible(show, scheme):
    page = show(report(), scheme)
    page.picture(scheme)
    ground = luminance(page["body"].value_of_css_property("background-color"))
    assert (ground > 0.5) == (scheme == "light")
    for selector in ("h1", ".tally", ".k", ".s", ".n", ".c", ".green b", ".red h3 b"):
        low, high = sorted([ground, luminance(page[selector].value_of_css_property("color"))])
        assert (high + 0.05) / (low + 0.05) >= 4.5, selector


@pytest.mark.parametrize("sample", [report(), hostile("long" * 99)], ids=["narrow", "long"])
def test_a_narrow_screen_needs_no_sideways_scrolling(show, sample, request):
    page = show(sample, width=360)
    page.picture(request.node.callspec.id)
    assert page.ask("document.documentElement.scrollWidth") <= 360


def test_the_filters(show):
    page = show(report())
    assert page["mark"].text == "values.new_zeros(8).index_add(0, group, values * 0.5)"
    page[".verdict [value=raises]"].click()
    assert (page.codes(), page["#shown"].text) == (["ND102"], "Showing 1 of 3")
    page[".verdict [value=raises]"].click()
    page["option[value=cpu]"].click()
    assert page.codes() == ["ND102", "ND201"]
    page["option[value=certain]"].click()
    assert page.codes() == ["ND201"]
    page["#words"].send_keys("STUDY randn")
    assert page.codes() == ["ND201"]
    page["option[value=ND101]"].click()
    assert page.codes() == []


def test_five_thousand_findings_start_folded_and_filter(show):
    page = show(many(5000))
    page.picture("many")
    assert (page["#shown"].text, page["article"].is_displayed()) == (
        "Showing 5,000 of 5,000",
        False,
    )
    page["#words"].send_keys("part499")
    assert len(page.codes()) == 10
    assert page[".section:not([hidden]) article"].is_displayed()


def test_users_text_does_not_run(show):
    text = "</script><img src=x onerror=document.title='run'>"
    page = show(hostile(text))
    assert (page[".section summary code"].text, page.ask("document.images.length")) == (text, 0)
