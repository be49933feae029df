"""The study's results, end to end."""

import copy
import json
import re
from importlib.util import find_spec

from istp_cli.report.render import write_gslm_reports


def test_scores_every_setting_and_continues_the_two_lowest_wers(study):
    settings = study.results["settings"]
    assert list(settings) == ["N20_K12", "N40_K12", "istp", "N280_K4"]
    assert settings["N280_K4"]["units"]["test"]["bitrate"] < settings["N40_K12"]["units"]["test"]["bitrate"]
    assert settings["N280_K4"].keys() == {"width_ms", "clusters", "in_grid", "units"}
    rows = {name: settings[name] for name in ("N20_K12", "N40_K12", "istp")}
    for row in rows.values():
        assert row["units"]["test"]["content_per"] is not None
        assert 1 < row["ulm"]["perplexity"] < row["ulm"]["bigram_perplexity"]
        assert (row["resynthesis"]["mcd"] is None) == (find_spec("fastdtw") is None)
    assert (
        study.results["gold"]["resynthesis"]["wer"] == 0
        and min(row["resynthesis"]["wer"] for row in rows.values()) < 40
    )
    best_names = sorted(rows, key=lambda name: (rows[name]["resynthesis"]["wer"], name))[:2]
    assert {name for name in rows if "continuation" in rows[name]} == set(best_names)
    assert rows[best_names[0]]["judge"]["judge"] == -rows[best_names[1]]["judge"]["judge"]
    assert (study.exp_dir / "RESULTS.md").read_text(encoding="utf-8").count("(fails the gate)") == 2
    page = (study.exp_dir / "report.html").read_text(encoding="utf-8")
    assert (page.count("<svg"), page.count("<audio")) == (2, 2 * 4 + 2 * 2)


def test_looping_continuations_are_not_the_best_setting(study, tmp_path):
    results = copy.deepcopy(study.results) | {"examples": {}}
    looping_name, other_name = (name for name, setting in results["settings"].items() if "continuation" in setting)
    for name, text, judge_score in ((looping_name, "see do " * 9, 1), (other_name, "see do may", -1)):
        transcripts = {"a": {"text": text, "perplexity": 50, "vert": 0}}
        results["settings"][name]["continuation"] |= {"perplexity": 50, "each": transcripts}
        results["settings"][name]["judge"]["judge"] = judge_score
    write_gslm_reports(results, tmp_path)
    report = (tmp_path / "RESULTS.md").read_text(encoding="utf-8").replace("\\", "")
    assert re.search(r"^\| +Judge \| +(\S+) \|", report, re.MULTILINE)[1] == other_name


def test_writes_the_report_when_no_setting_passes_the_gate(study, tmp_path):
    runner = study.copy(tmp_path)
    runner("configure", "study.continuation.at_least=0", "ulm.layers=2")
    results = json.loads(study.run_stages("continue", "judge", "listening", "report --json", target=runner).stdout)
    assert results["judge"] is None and not any(
        {"continuation", "ulm"} & setting.keys() for setting in results["settings"].values()
    )
