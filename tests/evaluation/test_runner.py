"""All metrics on tokenizers with known scores, and the extension point for metrics."""

import json

import numpy as np
import pytest

from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters, bootstrap_sums
from istp_cli.metrics.registry import METRICS, Direction, MetricSpec
from tests.fixtures.comparison import write_text_table


def test_constant_tokenizer_is_consistent_but_has_no_content(comparison):
    scores = comparison.scores["constant"]
    assert (scores["ued"], scores["ued_noise"]) == (0, 0)
    assert (scores["live_units"], scores["entropy"], scores["bitrate"]) == (1, 0, 0)
    assert scores["pnmi"] == pytest.approx(0, abs=1e-6)
    assert scores["content_per"] > 60


def test_random_tokenizer_has_a_high_bitrate_but_no_content(comparison):
    scores = comparison.scores["random"]
    assert scores["bitrate"] > 5 * comparison.scores["phones"]["bitrate"]
    assert min(scores["content_per"], scores["ued"], scores["ued_noise"]) > 60
    assert max(scores["pnmi"], scores["self_bleu4"]) < 10


def test_every_metric_has_an_interval_and_every_pair_a_paired_test(comparison):
    scores = comparison.scores["prosody"]
    assert {key for key, value in scores.items() if isinstance(value, float)} <= scores["intervals"].keys()
    paired_tests = {
        (test["first"], test["second"]): test
        for test in comparison.stats["paired_tests"]
        if test["figure"] == "pitch_r2"
    }
    assert len(paired_tests) == 10
    assert paired_tests["phones", "prosody"]["p"] < 0.01
    expected_difference = comparison.scores["phones"]["pitch_r2"] - scores["pitch_r2"]
    assert paired_tests["phones", "prosody"]["difference"] == pytest.approx(expected_difference)


def compute_mean_run_length(inputs):
    """A toy metric: frames per deduplicated unit."""
    keys = list(inputs.units)
    lengths = np.array([[len(inputs.frame_units[key]), len(inputs.units[key])] for key in keys])
    frame_counts, unit_counts = bootstrap_sums(lengths, assign_bootstrap_clusters(keys, inputs.speakers))
    scores = Scores()
    scores.add_estimate("run_length", frame_counts / unit_counts)
    return scores


def test_registered_metric_is_computed_and_shown_by_the_cli_and_both_reports(
    tone_corpus, run_cli, tmp_path, monkeypatch
):
    spec = MetricSpec(
        "run_length", "Mean run length", "frames", Direction.HIGHER, 3, "Frames per unit.", compute_mean_run_length
    )
    monkeypatch.setitem(METRICS, spec.key, spec)
    # With one speaker no probe can be trained, which keeps this test fast.
    tables = {
        name: {key: units for key, units in tone_corpus.units[name].items() if key.startswith("s0")}
        for name in ("phones", "random")
    }
    options = []
    for name, table in tables.items():
        options += ["--units", f"{name}={write_text_table(tmp_path / name, table)}"]
    output_dir = tmp_path / "out"
    summary = run_cli("compare", tone_corpus.data_dir, *options, "--out-dir", output_dir, *tone_corpus.overrides).stdout

    results = json.loads((output_dir / "results.json").read_bytes())
    reports = [summary, *((output_dir / name).read_text(encoding="utf-8") for name in ("RESULTS.md", "report.html"))]
    for name, table in tables.items():
        run_count = sum(1 + np.count_nonzero(np.diff(units)) for units in table.values())
        expected = sum(map(len, table.values())) / run_count
        scores = results["tokenizers"][name]["scores"]["data"]["und"]
        assert scores["run_length"] == pytest.approx(expected)
        lower_bound, upper_bound = scores["intervals"]["run_length"]
        assert lower_bound < expected < upper_bound
        for report in reports:
            assert "Mean run length" in report
            assert f"{expected:.3f}" in report
    paired_tests = results["sets"]["data"]["languages"]["und"]["paired_tests"]
    (p_value,) = [test["p"] for test in paired_tests if test["figure"] == "run_length"]
    assert p_value < 0.01
