import json
import re

from istp_cli.report.render import format_terminal_summary, write_reports


def test_reports_start_with_the_verdict_and_end_with_the_cost(stored_results, tmp_path):
    write_reports(stored_results, tmp_path)
    markdown = (tmp_path / "RESULTS.md").read_text(encoding="utf-8")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    headline = f"Chosen model: round {stored_results['best_round']}."
    assert markdown.splitlines()[2].startswith(f"**{headline}**")
    assert page.index(headline) < page.index("<table") < page.index("<nav")
    assert re.findall(r"^## (.*)", markdown, re.MULTILINE)[-2:] == ["Glossary", "Cost"]
    assert re.findall(r"<h2.*?>(.*?)</h2>", page)[-2:] == ["Glossary", "Cost"]
    assert json.loads((tmp_path / "results.json").read_bytes()) == stored_results


def test_terminal_summary_names_the_chosen_model_and_the_report(stored_results, tmp_path):
    summary = format_terminal_summary(stored_results, tmp_path)
    assert f"Chosen model: round {stored_results['best_round']}." in summary
    assert summary.endswith(str(tmp_path / "report.html"))
