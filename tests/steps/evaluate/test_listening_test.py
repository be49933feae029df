"""Listening test pages and statistics. All ratings here are synthetic."""

import csv
import json
import time
from itertools import product

import numpy as np
import pytest
import soundfile
from scipy import stats

from istp_cli.kaldi.utterance import Utterance
from istp_cli.steps.evaluate.listening_test import write_listening_test

SAMPLE_RATE_BY_SYSTEM = {"<script>one": 16000, "two": 22050, "three": 24000}
CSV_HEADER = "listener,item,rating"


@pytest.fixture
def key_items(tmp_path):
    """The key of a listening test in `tmp_path`/test, of three systems that differ in sample rate and level."""
    speech = {system: {} for system in SAMPLE_RATE_BY_SYSTEM}
    scores = {system: {} for system in SAMPLE_RATE_BY_SYSTEM}
    for (system, sample_rate), index in product(SAMPLE_RATE_BY_SYSTEM.items(), range(4)):
        path = tmp_path / f"{sample_rate}-{index}.wav"
        soundfile.write(path, sample_rate / 1e5 * np.sin(np.arange(4000) / (2 + index)), sample_rate)
        speech[system][f"../k{index}"] = Utterance("k", "k", str(path))
        scores[system][f"../k{index}"] = {"perplexity": sample_rate + index, "judge": None}
    write_listening_test(speech, scores, tmp_path / "test", 4)
    return json.loads((tmp_path / "test/key.json").read_bytes())


@pytest.fixture
def run_stats(run_cli, tmp_path):
    """A function that runs `istp listening stats` on CSV contents, and returns its results or its error message."""

    def run_command(*csv_contents, expect_failure=False):
        paths = [tmp_path / f"{index}.csv" for index in range(len(csv_contents))]
        for path, content in zip(paths, csv_contents, strict=True):
            path.write_bytes(content.encode())
        output = run_cli("listening", "stats", tmp_path / "test", *paths, "--json", expect_failure=expect_failure)
        return output.stderr if expect_failure else json.loads(output.stdout)

    return run_command


def test_pages_and_clips_do_not_identify_the_systems(key_items, tmp_path):
    pages_dir = tmp_path / "test/pages"
    page_bodies = [path.read_text().partition("<body>")[2] for path in pages_dir.glob("*.html")]
    visible_text = " ".join([*page_bodies, *(path.name for path in pages_dir.rglob("*"))])
    assert all(page_bodies)
    assert not any(name in visible_text for name in (*SAMPLE_RATE_BY_SYSTEM, "../k"))
    clips = [soundfile.read(path) for path in pages_dir.glob("clips/*.wav")]
    assert len(clips) == 12
    assert {(round(samples.std(), 3), sample_rate) for samples, sample_rate in clips} == {(0.05, 24000)}
    assert [item["systems"][0] for item in key_items.values() if "systems" in item].count("two") == 4


def test_statistics_match_scipy(key_items, run_stats):
    rng = np.random.default_rng(0)
    rows = [CSV_HEADER]
    ratings_by_system = {system: [] for system in SAMPLE_RATE_BY_SYSTEM}
    ratings_by_item = {}
    for listener, (item_id, item) in product("abcde", key_items.items()):
        if "systems" in item:
            last_system_index = item["systems"].index(max(item["systems"]))
            rating = "same" if listener == "e" else "ab"[last_system_index == (listener != "a")]
        else:
            rating = int(rng.integers(1, 4)) + list(SAMPLE_RATE_BY_SYSTEM).index(item["system"])
            ratings_by_system[item["system"]].append(rating)
            ratings_by_item.setdefault(item_id, []).append(rating)
        rows.append(f"{listener},{item_id},{rating}")
    results = run_stats("\n".join(rows))

    for system, ratings in ratings_by_system.items():
        expected_interval = list(stats.ttest_1samp(ratings, 0).confidence_interval())
        assert results["mos"][system]["interval"] == pytest.approx(expected_interval)
    for test in results["mos_tests"]:
        p_value = stats.mannwhitneyu(ratings_by_system[test["first"]], ratings_by_system[test["second"]]).pvalue
        assert test["p"] == pytest.approx(min(1, 3 * p_value))
    assert [(test["for_first"], test["for_second"], test["ties"]) for test in results["ab"]] == [(4, 12, 4)] * 3
    assert results["ab"][0]["p"] == pytest.approx(2 * stats.binom.cdf(4, 16, 0.5))
    expected_correlation = stats.spearmanr(
        [np.mean(ratings) for ratings in ratings_by_item.values()],
        [key_items[item_id]["scores"]["perplexity"] for item_id in ratings_by_item],
    )
    assert results["spearman"]["perplexity"]["rho"] == pytest.approx(expected_correlation.statistic)
    assert results["spearman"]["judge"]["rho"] is None

    spreadsheet_rows = [";".join(row.upper().split(",")[2:] + row.split(",")[:2]) for row in rows]
    spreadsheet_export = "\r\n".join(["\ufeffMy ratings", *spreadsheet_rows, ";;", ""])
    assert run_stats(spreadsheet_export, "\n".join(rows)) == results


def test_rejects_invalid_ratings(key_items, run_stats):
    item_id = next(iter(key_items))
    for csv_contents, expected_message in (
        ([f"{CSV_HEADER}\na,{item_id},6"], "0.csv:2: the rating is '6'"),
        ([f"{CSV_HEADER}\na,other,3"], "has no item other"),
        ([f"{CSV_HEADER}\na,{item_id},3", f"{CSV_HEADER}\na,{item_id},4"], "conflicting ratings"),
        ([f"{CSV_HEADER}\n"], "no ratings"),
        ([""], "no header"),
    ):
        assert expected_message in run_stats(*csv_contents, expect_failure=True)


@pytest.mark.parametrize(("page", "option"), [("mos", "4"), ("ab", "same")])
def test_page_shuffles_items_persists_ratings_and_exports_valid_csv(
    browser, key_items, run_stats, tmp_path, page, option
):
    def load_option_buttons():
        browser.get((tmp_path / f"test/pages/{page}.html").as_uri())
        return browser.find_elements("css selector", f"input[value='{option}']")

    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    initial_order = [button.get_attribute("name") for button in load_option_buttons()]
    for button in load_option_buttons()[:3]:
        button.click()
    assert [button.get_attribute("name") for button in load_option_buttons()] != initial_order
    browser.find_element("name", "listener").send_keys('=SUM(A1), "x"')
    browser.find_element("css selector", "button").click()
    csv_path = tmp_path / f"{page}.csv"
    deadline = time.monotonic() + 30
    while not csv_path.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    rows = list(csv.reader(csv_path.read_text(encoding="utf-8-sig").splitlines()))[1:]
    assert [(listener, rating) for listener, _, rating in rows] == [('\'=SUM(A1), "x"', option)] * 3
    assert run_stats(csv_path.read_text(encoding="utf-8"))["listeners"] == 1
