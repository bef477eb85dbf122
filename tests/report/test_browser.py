"""Reports in headless Chromium: the verdict is first, figures render, nothing is requested, and names are escaped."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.runtime.runner import Result, write_report
from lhcml_dist.store.run_directory import FORMAT_VERSION, RunDirectory
from lhcml_dist.studies.base import list_study_names
from tests.conftest import ROOT

SAMPLES = ROOT / "storage" / "samples" / f"v{FORMAT_VERSION}"
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)<\\script>$\\frac{$&amp;\"'"
NAME_COLUMNS = [
    "file",
    "batch",
    "gauge",
    "collimator",
    "name",
    "study",
    "case",
    "suspect",
    "top_feature",
    "feature",
    "channel",
]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


def render_page(browser, path):
    """Load a page, assert its layout and that it runs and requests nothing, and return its text."""
    page, events = browser.new_page(viewport={"width": 1200, "height": 800}, bypass_csp=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    url = Path(path).absolute().as_uri()
    page.goto(url)
    assert events == [url]
    assert page.locator("script, img:not([src^='data:'])").count() == 0
    assert page.locator("h1 + p.verdict").bounding_box()["y"] < 150
    assert len(page.locator("p.verdict").inner_text().split()) > 4
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && document.body.scrollHeight < 9000")
    text = page.locator("body").inner_text()
    page.close()
    return text


@pytest.mark.parametrize("study", list_study_names())
def test_markup_in_names_is_escaped(browser, study):
    shutil.copytree(SAMPLES / study / "results", "results")
    summary, tables = lhcml_dist.load("results")
    for table in tables.values():
        for name in (name for name in NAME_COLUMNS if name in table and table[name].dtype.kind == "O"):
            table[name] = table[name].astype("str").str.replace(r"(?<=.)$", lambda _: MARKUP, regex=True)
    summary = json.loads(json.dumps(summary).replace('.csv"', json.dumps(f".csv{MARKUP}")[1:]))
    summary["notes"] = [MARKUP]
    assert MARKUP in render_page(browser, write_report(RunDirectory("results"), Result(summary, tables)))


def test_a_report_of_1000_batches_is_small_and_escaped(browser, rng):
    def draw_events(count, shift=0):
        return pd.DataFrame(rng.normal([shift, 0], 1, (count, 2)), columns=[MARKUP, "b"])

    batches = {f"{index}{MARKUP}": draw_events(30, 2 * (index == 500)) for index in range(1000)}
    settings = {"sigma": 2, "toys": 200, "max_toys": 200, "centres": 20, "workers": 0}
    tests = lhcml_dist.run("nplm", "out", reference=draw_events(20_000), data=batches, **settings).tables["tests"]
    assert np.argmax(tests["t"]) == 500
    assert f"500{MARKUP}" in render_page(browser, "out/report.html")
    assert Path("out/report.html").stat().st_size < 2_000_000
    assert len(json.loads(Path("out/summary.json").read_text())["verdict"]) < 900


def test_a_campaign_page_renders(browser):
    Path("nightly.yaml").write_text("out: page\nsettle_seconds: 0\nstages:\n  long: {study: aperture, files: in}\n")
    Path("in").mkdir()
    Path("in", f"{MARKUP}.csv").write_text("seed,angle,da\n1,45,12\n")
    lhcml_dist.run_campaign("nightly.yaml", workers=0)
    assert "long" in render_page(browser, next(Path("page").glob("*.html")))
