"""Reports as self-contained HTML pages, which use no script and no external file."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from istp_cli.evaluation.result_types import AudioExample, StudyResults, TokenizerResults
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.audio_files import encode_audio
from istp_cli.kaldi.utterance import Utterance
from istp_cli.report.charts import Chart, plot_tokenizer_charts
from istp_cli.report.elements import SIGNIFICANCE_MARKS, ReportSection
from istp_cli.report.gslm import build_study_sections
from istp_cli.report.gslm_charts import plot_study_charts
from istp_cli.report.sections import build_detail_sections, build_opening_sections
from istp_cli.report.synthesis_tables import format_list_title
from istp_cli.report.unit_alignment import align_example

AUDIO_SAMPLE_RATE = 24000
MAX_AUDIO_SECONDS = 30


class PageSection(NamedTuple):
    """A section of an HTML report: a template, and the `content` variable that it renders."""

    title: str
    template: str
    content: Any
    is_collapsed: bool = False


def render_tokenizer_page(results: TokenizerResults, experiment_directory: Path) -> str:
    """Return report.html for `results`, whose relative audio paths start at `experiment_directory`."""
    verdict, *opening_sections = build_opening_sections(results)
    sections = [*map(_wrap_section, opening_sections), *map(_wrap_chart, plot_tokenizer_charts(results))]
    if example := results["example"]:
        content = {"example": example, "alignments": align_example(results, example)}
        sections.append(PageSection("One sentence, several speakers", "unit_alignment.html", content))
    if generation := results.get("generation"):
        examples = {format_list_title(list_results): list_results["examples"] for list_results in generation["lists"]}
        sections.append(_wrap_audio_examples(examples, experiment_directory))
    sections += map(_wrap_section, build_detail_sections(results))
    return render_template("report.html", opening=verdict, sections=sections)


def render_study_page(results: StudyResults, experiment_directory: Path) -> str:
    """Return report.html for the GSLM study's `results`, whose relative audio paths start at `experiment_directory`."""
    overview, *score_sections, glossary = build_study_sections(results)
    sections = [*map(_wrap_chart, plot_study_charts(results)), *map(_wrap_section, score_sections)]
    if any(results["examples"].values()):
        sections.append(_wrap_audio_examples(results["examples"], experiment_directory))
    return render_template("report.html", opening=overview, sections=[*sections, _wrap_section(glossary)])


def render_template(name: str, **variables: Any) -> str:
    """Render the file `name` of the templates directory. All `variables` are HTML-escaped."""
    return _get_environment().get_template(name).render(variables)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("istp_cli.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["significance_marks"] = SIGNIFICANCE_MARKS
    environment.filters["type_name"] = lambda value: type(value).__name__
    return environment


def _wrap_section(section: ReportSection) -> PageSection:
    return PageSection(section.title, "blocks.html", section.blocks, section.is_collapsed)


def _wrap_chart(chart: Chart) -> PageSection:
    return PageSection(chart.title, "chart.html", chart)


def _wrap_audio_examples(examples: Mapping[str, Sequence[AudioExample]], experiment_directory: Path) -> PageSection:
    content = {"examples_by_title": examples, "encode_data_url": partial(_encode_data_url, experiment_directory)}
    return PageSection("Audio examples", "players.html", content)


def _encode_data_url(experiment_directory: Path, audio_path: str) -> str:
    utterance = Utterance(audio_path, audio_path, str(experiment_directory / audio_path))
    ((_, waveform),) = read_audio([utterance], AUDIO_SAMPLE_RATE)
    mp3_bytes = encode_audio(waveform[: MAX_AUDIO_SECONDS * AUDIO_SAMPLE_RATE], AUDIO_SAMPLE_RATE, ".mp3")
    return f"data:audio/mpeg;base64,{b64encode(mp3_bytes).decode()}"
