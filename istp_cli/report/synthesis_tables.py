"""The report sections on generated speech."""

from collections.abc import Mapping, Sequence

from istp_cli.evaluation.result_types import GenerationResults, ListResults
from istp_cli.metrics.registry import MetricSpec, get_metric
from istp_cli.metrics.system_names import VOCODED, format_synthesis_name
from istp_cli.report.elements import Block, Cell, ReportSection, Table, make_metric_cell
from istp_cli.report.results_view import find_paired_difference, get_significance_sign

SPEECH_KEYS = (
    "error_rate",
    "capped_error_rate",
    "reference_similarity",
    "source_similarity",
    "nearer_reference_voice",
    "mos",
    "rate",
)
SPEAKING_RATE_KEYS = ("rate_pairs", "gap_to_reference", "gap_to_source", "nearer_reference_rate")
# A U2S model with fewer training steps does not produce clear speech.
MIN_TRAINING_STEPS = 5000


def build_generation_sections(generation: GenerationResults | None) -> list[ReportSection]:
    """Return an overview of `generation` and one section per list and language, or nothing if it is None."""
    if not generation:
        return []
    list_sections = [_build_list_section(list_results, generation["rounds"]) for list_results in generation["lists"]]
    return [_build_overview(generation), *list_sections]


def build_u2s_cost_table(generation: GenerationResults) -> Table:
    """Return the training statistics of the U2S models of `generation`."""
    rows = []
    for model in generation["models"]:
        fields = model["round"], model["upsampling"], model["utterances"], model["steps"]
        rows.append([*(Cell(str(field)) for field in fields), Cell(f"{model['seconds'] / 60:.1f}")])
    return Table(["Round", "Upsampling", "Utterances", "Steps", "Training (min)"], rows, "U2S, by round")


def list_generation_metrics(generation: GenerationResults | None) -> list[MetricSpec]:
    """Return the metrics of the tables of `generation`, which may be None."""
    languages = [list_results["language"] for list_results in generation["lists"]] if generation else []
    return [get_metric(key, language) for key in (*SPEECH_KEYS, *SPEAKING_RATE_KEYS) for language in languages]


def format_list_title(list_results: ListResults) -> str:
    """Return the name of `list_results`, followed by its language unless the name ends with it."""
    name = list_results["name"]
    language = list_results["language"]
    return name if name.endswith(f"_{language}") else f"{name}, {language}"


def _build_overview(generation: GenerationResults) -> ReportSection:
    synthesis = generation["synthesis"]
    paragraphs = [
        "The U2S models were trained on "
        f"{'SYNTHETIC speech, ' if generation['synthetic'] else ''}{generation['trained_on']}. Vocoder: "
        f"{synthesis['vocoder']}; {synthesis['steps']} steps, guidance {synthesis['guidance']:g}, temperature "
        f"{synthesis['temperature']:g}. Speaker scorer: {generation['speaker_scorer']}. MOS scorer: "
        f"{generation['mos_scorer']}. Each value has a 95% bootstrap confidence interval over references. ▲ is "
        f"better and ▼ is worse than round {generation['rounds'][0]} at the same task."
    ]
    step_count = min(model["steps"] for model in generation["models"])
    if step_count < MIN_TRAINING_STEPS:
        paragraphs.append(
            f"{step_count} steps are very little training. Expect audible artifacts at about the reference's pitch and "
            "speaking rate, and a high WER, most of all from round 0. These scores verify that the stages run; they do "
            "not represent the method's quality."
        )
    return ReportSection("Generated speech", paragraphs)


def _build_list_section(list_results: ListResults, rounds: Sequence[int]) -> ReportSection:
    text = f"{list_results['pairs']} pairs"
    if "sets" in list_results:
        text += f" of {list_results['speakers']} speakers, sampled from {', '.join(list_results['sets'])}"
    if list_results.get("synthetic"):
        text += " (SYNTHETIC speech)"
    text += f". Recognizer: {list_results['asr']}."
    speech_keys = list(SPEECH_KEYS)
    if list_results.get("same_speaker"):
        text += f" In {list_results['same_speaker']} pairs, the source and the reference have the same speaker."
        speech_keys.remove("nearer_reference_voice")
    baselines = {
        format_synthesis_name(round_index, is_conversion): format_synthesis_name(rounds[0], is_conversion)
        for round_index in rounds[1:]
        for is_conversion in (False, True)
    }
    systems = list_results["systems"]
    audio_systems = [name for name in systems if "mos" in systems[name]]
    blocks: list[Block] = [text, _build_table(list_results, audio_systems, speech_keys, baselines)]
    tts_systems = [format_synthesis_name(round_index, is_conversion=False) for round_index in rounds]
    if rate_systems := [name for name in systems if systems[name]["rate_pairs"] and name not in tts_systems]:
        blocks.append(
            "Speaking rate, on the pairs whose source and reference differ by 20% or more. The length formula "
            "multiplies the reference's frames per unit by the number of units, and synthesizes no speech."
        )
        blocks.append(_build_table(list_results, rate_systems, SPEAKING_RATE_KEYS, baselines))
    return ReportSection(f"Speech for {format_list_title(list_results)}", blocks)


def _build_table(
    list_results: ListResults, systems: Sequence[str], keys: Sequence[str], baselines: Mapping[str, str]
) -> Table:
    """`baselines` maps a system to the system that it is tested against."""
    metrics = [get_metric(key, list_results["language"]) for key in keys]

    def make_cell(system: str, metric: MetricSpec) -> Cell:
        baseline = baselines.get(system, "")
        test = find_paired_difference(list_results["paired_tests"], system, baseline, metric.json_key)
        return make_metric_cell(metric, list_results["systems"][system], get_significance_sign(test, metric))

    rows = [[Cell(system), *(make_cell(system, metric) for metric in metrics)] for system in systems]
    return Table(["System", *(metric.column_label for metric in metrics)], rows, reference=VOCODED)
