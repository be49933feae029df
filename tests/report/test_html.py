"""The HTML templates, and report.html in Chromium."""

import shutil

import pytest
from selenium.webdriver.support.wait import WebDriverWait

from istp_cli.report.elements import Callout, Cell, DefinitionList, Subheading, Table
from istp_cli.report.html import render_template
from istp_cli.report.listening_test import render_mos_page
from istp_cli.report.render import write_reports

FITS_WINDOW_SCRIPT = "return document.documentElement.scrollWidth <= window.innerWidth"


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens a page without the files next to it, and returns a function that finds elements by CSS selector."""

    def open_isolated_copy(page_path, width=1200):
        browser.set_window_size(width, 900)
        browser.get(shutil.copy(page_path, tmp_path / "isolated.html").as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    return open_isolated_copy


def test_escapes_markup_in_every_block_type():
    table = Table(["<b>", "<b>"], [[Cell("=SUM(A1)"), Cell("<b>_1_")], [Cell("a", "<b>"), Cell("")]], "<b>")
    blocks = ["<img src=x> & *b*", table, Callout("<b>", "<b>"), DefinitionList({"<b>": "<b>"}), Subheading("<b>")]
    page = render_template("blocks.html", content=blocks)
    assert not any(tag in page for tag in ("<img", "<b>"))
    assert page.count("&lt;b&gt;") == 10
    assert ">=SUM(A1)</th><td>&lt;b&gt;_1_</td>" in page


def test_escapes_attribute_values_in_listening_pages():
    assert '"><b>' not in render_mos_page({'"><b>': ['"><b>']})


def test_verdict_tables_fit_a_narrow_window_without_scrolling(open_page, stored_results, tmp_path):
    write_reports(stored_results, tmp_path)
    containers = open_page(tmp_path / "report.html", 500)("#verdict .scroll")
    assert containers
    assert all(element.get_property("scrollWidth") <= element.get_property("clientWidth") for element in containers)


@pytest.mark.parametrize("width", [500, 1200])
def test_experiment_page_is_self_contained_and_fits_the_window(browser, open_page, evaluated_experiment, width):
    find_elements = open_page(evaluated_experiment.exp_dir / "report.html", width)
    titles = [figure.get_attribute("aria-label") for figure in find_elements("figure")]
    assert titles == ["By round", "Consistency and content against bitrate", "Codebook usage"]
    assert [svg.size["width"] > 400 and svg.size["height"] > 150 for svg in find_elements("figure svg")] == [True] * 3
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script(FITS_WINDOW_SCRIPT)
    assert browser.get_log("browser") == []
    assert all(find_elements(link.get_dom_attribute("href")) for link in find_elements("nav a"))


def test_bitrate_chart_labels_every_tokenizer(open_page, evaluated_experiment):
    find_elements = open_page(evaluated_experiment.exp_dir / "report.html")
    labels = {element.text for element in find_elements("figure[aria-label^=Consistency] text")}
    assert {"round 0", "round 1", "phone recogniser", "its triphones", "k-means", "k-means, like bitrate"} <= labels


def test_unit_alignments_are_collapsed_except_for_round_0_and_the_reference(open_page, evaluated_experiment):
    find_elements = open_page(evaluated_experiment.exp_dir / "report.html")
    assert [element.is_displayed() for element in find_elements(".aligned")] == [True] * 2 + [False] * 4
    find_elements("details:not([open]) summary")[0].click()
    assert find_elements(".aligned")[2].is_displayed()
    cells = find_elements(".aligned")[1].find_elements("css selector", "span")
    rows = [[int(cell.text) for cell in cells[row_index::2] if cell.text] for row_index in (0, 1)]
    assert rows == evaluated_experiment.results["example"]["units"]["round 1"]


def test_escapes_tokenizer_names_and_shows_scores_with_intervals(open_page, comparison):
    find_elements = open_page(comparison.output_dir / "report.html")
    assert not find_elements("script")
    for selector in ("svg text", "tbody th", "#verdict thead th"):
        assert "<script>_$x$|声" in {element.text for element in find_elements(selector)}
    table = next(table for table in find_elements("table") if table.text.startswith("Content"))
    row = next(row for row in table.find_elements("css selector", "tr") if row.text.startswith("random"))
    scores = comparison.scores["random"]
    low, high = scores["intervals"]["content_per"]
    assert row.find_element("css selector", "td").text == f"{scores['content_per']:.1f} ▼\n{low:.1f} to {high:.1f}"


def test_audio_players_embed_decodable_audio(browser, open_page, generation_experiment):
    find_elements = open_page(generation_experiment.exp_dir / "report.html", 500)
    players = find_elements(".clips")[0].find_elements("css selector", "audio")
    labels = {player.get_attribute("aria-label") for player in players}
    assert {"source", "reference", "conversion, round 0", "conversion, round 1", "TTS, round 1"} <= labels
    durations_script = "return [...document.querySelectorAll('audio')].map(player => player.duration || 0)"
    WebDriverWait(browser, 60).until(lambda _: min(browser.execute_script(durations_script)) > 0.3)
    assert browser.execute_script(FITS_WINDOW_SCRIPT)
    assert not find_elements("script")
    assert "<script>" in find_elements("q")[-1].text
