"""A voice's report in Chromium."""

import json
import shutil

import numpy as np
import pytest

from speechlab.training.exhibits import Clip, Exhibits, Table
from speechlab.training.reporting.html import render_template, write_report
from speechlab.training.reporting.summary import RunSummary

pytestmark = pytest.mark.integration

SENTENCES = ["mwalimu alipata dhahabu", "<b>mtoto</b> anasoma"]


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser, tmp_path):
    """The report of `SENTENCES`, at the width of a phone."""
    clip = Clip(np.zeros(1600, "f4"), 16000)
    items = [
        {"id": f"s{index}", "clip": clip, "text": text, "by_letter": False}
        for index, text in enumerate(SENTENCES)
    ]
    rows = [[item["id"] * 40, item["text"], clip, clip] for item in items]
    exhibits = Exhibits(
        tables={"test/sentences": Table("Sentences", ["id", "text", "voice", "recording"], rows)},
        sections=[render_template("listening_test.html", "speechlab.tts", items=items)],
    )
    write_report(
        tmp_path,
        "run.html",
        summary=RunSummary({}, "val/mcd", "min", [], [], [], f"speak {SENTENCES[0]}"),
        exhibits=exhibits,
        column_labels={},
        **dict.fromkeys(["title", "description", "problems", "config"], ""),
        **dict.fromkeys(["rates", "score_names", "curves"], ()),
    )
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    return page


def find_visible_sentences(page):
    return [text for text in SENTENCES if text in page.inner_text("body")]


def test_scoring_reveals_answers_and_saves_result(page):
    assert find_visible_sentences(page) == []
    page.get_by_role("textbox").first.fill("Mwalimu alikata dhahabu!")
    page.get_by_role("button", name="Score").click()
    assert find_visible_sentences(page) == SENTENCES
    assert page.get_by_role("textbox").first.is_disabled()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    result = json.loads(download.value.path().read_text(encoding="utf-8"))
    assert (result["errors"], result["reference_tokens"], result["units"]) == (5, 7, "words")
    assert result["sentences"][0]["hypothesis"] == "Mwalimu alikata dhahabu!"


def test_skipping_reveals_table_that_fits_phone_width(page):
    page.get_by_role("button", name="Skip").click()
    assert find_visible_sentences(page) == SENTENCES
    assert page.get_by_role("button").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("table").evaluate("table => table.scrollWidth") <= 390
