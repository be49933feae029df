"""Writing results.json, RESULTS.md and report.html, and formatting their terminal summaries."""

import json
from pathlib import Path

from istp_cli.evaluation.result_types import StudyResults, TokenizerResults
from istp_cli.files import write_text
from istp_cli.report.gslm import build_study_sections
from istp_cli.report.html import render_study_page, render_tokenizer_page
from istp_cli.report.markdown import render_markdown
from istp_cli.report.sections import build_detail_sections, build_opening_sections, build_summary_sections
from istp_cli.report.synthesis_tables import build_generation_sections

HTML_FILE_NAME = "report.html"


def write_reports(results: TokenizerResults, output_directory: Path) -> None:
    """Write the three files for `results` to `output_directory`, at which its relative audio paths start."""
    markdown = render_markdown([*build_opening_sections(results), *build_detail_sections(results)])
    _write_files(results, markdown, render_tokenizer_page(results, output_directory), output_directory)


def write_gslm_reports(results: StudyResults, output_directory: Path) -> str:
    """Write the three files for the study's `results` to `output_directory`, and return the terminal summary."""
    sections = build_study_sections(results)
    _write_files(results, render_markdown(sections), render_study_page(results, output_directory), output_directory)
    *score_sections, _glossary = sections
    return f"{render_markdown(score_sections)}\nFull report with charts and audio: {output_directory / HTML_FILE_NAME}"


def format_terminal_summary(results: TokenizerResults, output_directory: Path) -> str:
    """Return the main scores of `results`, and the path of the report in `output_directory`."""
    summary = render_markdown(build_summary_sections(results))
    return f"{summary}\nFull report with confidence intervals and charts: {output_directory / HTML_FILE_NAME}"


def format_generation_summary(results: TokenizerResults, output_directory: Path) -> str:
    """Return the scores of the generated speech in `results`, and the path of the report in `output_directory`."""
    summary = render_markdown(build_generation_sections(results.get("generation")))
    return f"{summary}\nFull report with audio examples: {output_directory / HTML_FILE_NAME}"


def _write_files(results: TokenizerResults | StudyResults, markdown: str, html: str, output_directory: Path) -> None:
    write_text(output_directory / "results.json", json.dumps(results, ensure_ascii=False))
    write_text(output_directory / "RESULTS.md", markdown)
    write_text(output_directory / HTML_FILE_NAME, html)
