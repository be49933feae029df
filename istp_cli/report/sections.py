"""The order of a tokenizer report's sections, and the sections that describe the whole experiment."""

from collections import Counter
from collections.abc import Iterator, Sequence

from istp_cli.evaluation.result_types import RoundResults, TokenizerResults
from istp_cli.metrics.bootstrap import MIN_SPEAKERS
from istp_cli.metrics.registry import get_metric
from istp_cli.report.elements import Block, Cell, DefinitionList, ReportSection, Table, define_metrics
from istp_cli.report.results_view import SIGNIFICANCE_LEVEL, list_primary_sets, list_set_results
from istp_cli.report.synthesis_tables import build_generation_sections, build_u2s_cost_table, list_generation_metrics
from istp_cli.report.tokenizer_tables import build_set_section, build_set_summary, list_reported_metrics
from istp_cli.report.verdict import build_verdict, describe_selection

VALIDATION_KEYS = ("wer", "content_per", "bitrate")
MODEL_DEFINITIONS = {
    "S2U": "Speech-to-unit model: the tokenizer.",
    "T2U": "Text-to-unit model. Its output is the pseudo-label on which the next round's S2U is trained.",
    "FSQ": "Finite scalar quantization.",
    "CTC": "Connectionist temporal classification.",
}


def build_opening_sections(results: TokenizerResults) -> list[ReportSection]:
    """Return the sections of `results` that precede the charts: the verdict, the setup and the round selection."""
    return [
        ReportSection(_format_title(results), build_verdict(results)),
        ReportSection("Setup", [_describe_training(results), *_describe_tokenizers(results)]),
        *_build_selection_sections(results),
    ]


def build_detail_sections(results: TokenizerResults) -> list[ReportSection]:
    """Return the sections of `results` that follow the charts: all scores, the glossary, and last the cost."""
    test_sections = [build_set_section(set_results) for set_results in list_set_results(results, "test")]
    valid_sections = [
        build_set_section(set_results, is_collapsed=bool(test_sections))
        for set_results in list_set_results(results, "valid")
    ]
    return [
        *build_generation_sections(results.get("generation")),
        *test_sections,
        *valid_sections,
        _build_glossary(results),
        *([_build_cost_section(results)] if results["rounds"] else []),
    ]


def build_summary_sections(results: TokenizerResults) -> list[ReportSection]:
    """Return the extract of `results` that is printed to the terminal."""
    return [
        ReportSection(_format_title(results), [describe_selection(results), _describe_training(results)]),
        *_build_selection_sections(results),
        *map(build_set_summary, list_primary_sets(results)),
    ]


def _format_title(results: TokenizerResults) -> str:
    return f"{'Results of' if results['rounds'] else 'Tokenizers on'} {results['experiment']}"


def _describe_training(results: TokenizerResults) -> str:
    encoder = results["encoder"]
    if not results["rounds"]:
        return f"Scorer: istp compare. The speaker probe's control is k-means of an early layer of {encoder['name']}."
    name, train_set = next((name, stats) for name, stats in results["sets"].items() if stats["role"] == "train")
    hours = ", ".join(f"{stats['hours']:.2f} h of {language}" for language, stats in train_set["languages"].items())
    if results["augmented_hours"]:
        hours += f", and {results['augmented_hours']:.2f} h of augmented data"
    action = "Trained"
    if init_model := results.get("init_model"):
        action = f"Round 0 is a copy of the model {init_model}. Adapted"
    tuning = f"top {encoder['trainable_layers']} fine-tuned" if encoder["trainable_layers"] else "frozen"
    return (
        f"{action} on {'SYNTHETIC speech, ' if train_set['synthetic'] else ''}{name}: {hours}. "
        f"Encoder: {encoder['name']}, layer {encoder['layer']}, {tuning}. Scorer: istp eval."
    )


def _describe_tokenizers(results: TokenizerResults) -> list[Block]:
    metric = get_metric("live_units")
    rows = [
        [Cell(name), Cell(metric.format_value(system["live_units"])), Cell(system["description"])]
        for name, system in results["tokenizers"].items()
        if "live_units" in system
    ]
    return [
        Table(["Tokenizer", f"{metric.label}, all test sets", "Description"], rows, reference=results["reference"]),
        "A constant output is perfectly consistent, so read each consistency score together with the content PER. "
        "Rates are percentages. Each value has a 95% bootstrap confidence interval: over speakers if the set has "
        f"{MIN_SPEAKERS} or more, and otherwise over utterances; over sentences for UED and SelfBLEU-4; over "
        f"utterances for the speaker probe. Below, ▲ is better and ▼ is worse than {results['reference']}, by a paired "
        f"test at p < {SIGNIFICANCE_LEVEL}. results.json holds that test for every pair.",
    ]


def _build_selection_sections(results: TokenizerResults) -> list[ReportSection]:
    rounds = results["rounds"]
    if not rounds or "validation" not in rounds[0]:
        return []
    best_round = results["best_round"]
    languages = rounds[0]["validation"]
    outcome = "No round is eligible" if best_round is None else f"Round {best_round} is the best"
    sentences = [
        f"{outcome} on the validation sets.",
        "The criterion is the lowest agreement WER, averaged over languages. A round is ineligible if its content PER "
        "rises too far above round 0's, or if its bitrate collapses.",
    ]
    if "max_content_per" in results:
        sentences.append(f"A content PER above {results['max_content_per']:g} in any language also excludes a round.")
    if "zh" in languages and "tones" in results:
        sentences.append(f"Mandarin PER {'counts' if results['tones'] else 'ignores'} tones.")
    if results["stopped_early"]:
        sentences.append(f"Training stopped early after round {len(rounds) - 1}, which did not improve enough.")
    columns = [(language, get_metric(key)) for language in languages for key in VALIDATION_KEYS]
    header = ["Round", *(f"{metric.column_label}, {language}" for language, metric in columns), "Outcome"]
    rows = []
    for round_results in rounds:
        validation = round_results["validation"]
        values = [Cell(metric.format_value(validation[language][metric.key])) for language, metric in columns]
        rows.append([Cell(str(round_results["round"])), *values, Cell(round_results["verdict"])])
    return [ReportSection("Round selection", [" ".join(sentences), Table(header, rows, reference=str(best_round))])]


def _build_glossary(results: TokenizerResults) -> ReportSection:
    entries = define_metrics([*list_reported_metrics(results), *list_generation_metrics(results.get("generation"))])
    if results["rounds"]:
        entries |= MODEL_DEFINITIONS
    if results.get("generation"):
        entries |= {"TTS": "Text to speech.", "U2S": "Unit-to-speech model: the de-tokenizer."}
    return ReportSection("Glossary", [DefinitionList(entries)])


def _build_cost_section(results: TokenizerResults) -> ReportSection:
    rounds = results["rounds"]
    preparation = results["preparation"]
    total_seconds = preparation["seconds"] + sum(round_results["seconds"] for round_results in rounds)
    text = (
        f"Phone and feature extraction took {preparation['seconds'] / 60:.1f} min and {preparation['memory_gib']:.1f} "
        f"GiB. All steps before scoring took {total_seconds / 60:.1f} min. The times of parallel jobs are summed."
    )
    header = ["Round", "T2U", "Excluded from S2U", "Excluded from T2U", "S2U (min)", "T2U (min)", "Total (min)"]
    rows = []
    for round_results in rounds:
        s2u = round_results["s2u"]
        t2u = round_results["t2u"]
        fields = round_results["round"], t2u["kind"], s2u["left_out"], t2u["left_out"]
        costs = s2u["seconds"] / 60, t2u["seconds"] / 60, round_results["seconds"] / 60, round_results["memory_gib"]
        rows.append([*(Cell(str(field)) for field in fields), *(Cell(f"{cost:.1f}") for cost in costs)])
    blocks: list[Block] = [text, *_describe_exclusions(rounds), Table([*header, "Peak memory (GiB)"], rows)]
    if generation := results.get("generation"):
        blocks.append(build_u2s_cost_table(generation))
    return ReportSection("Cost", blocks)


def _describe_exclusions(rounds: Sequence[RoundResults]) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for round_results in rounds:
        for exclusion in (*round_results["s2u"]["left_out_by"], *round_results["t2u"]["left_out_by"]):
            counts[exclusion["reason"]] += exclusion["count"]
    if counts:
        reasons = "; ".join(f"{reason} ({count})" for reason, count in counts.items())
        yield f"Utterances excluded from training, over all rounds: {reasons}."
