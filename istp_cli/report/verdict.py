"""The opening of a tokenizer report: the chosen model, five metrics beside the controls, and the terms used."""

from collections.abc import Sequence
from typing import NamedTuple

from istp_cli.evaluation.result_types import TokenizerResults
from istp_cli.metrics.registry import Direction, MetricSpec, get_metric
from istp_cli.metrics.system_names import KMEANS, MATCHED_KMEANS, PHONE_RECOGNIZER, format_round_name
from istp_cli.report.elements import Block, Callout, Cell, DefinitionList, Subheading, Table, define_metrics
from istp_cli.report.results_view import SIGNIFICANCE_LEVEL, SetResults, get_significance_sign, list_primary_sets

VERDICT_METRIC_COUNT = 5
# The property that each metric measures. The verdict shows the first five metrics that the data supports.
PROPERTY_BY_KEY = {
    "content_per": "content",
    "ued": "consistency",
    "ued_noise": "noise robustness",
    "speaker_accuracy": "speaker invariance",
    "bitrate": "information rate",
    "pnmi": "phone alignment",
    "duration_r2": "duration information",
    "pitch_r2": "pitch information",
    "units_per_second": "sequence length",
    "live_units": "codebook usage",
}
NOT_MEASURABLE_NOTES = {
    "content_per": "Content is not measurable: it needs several speakers with different sentences.",
    "ued": "Consistency is not measurable: it needs sentences that several speakers read.",
    "speaker_accuracy": "Speaker invariance is not measurable: it needs several speakers with several sentences.",
}
CONTROL_DEFINITIONS = {
    PHONE_RECOGNIZER: "Control: the same network, trained to output phones (speech sounds) instead of units.",
    MATCHED_KMEANS: "Control: k-means with its cluster count and frame width set to match the model's bitrate.",
    KMEANS: "Control: the standard baseline, which clusters the encoder's features without transcripts.",
}
DIRECTION_HINTS = {Direction.HIGHER: "higher is better", Direction.LOWER: "lower is better"}
OUTCOME_BY_SIGN = {1: "Better", -1: "Worse", 0: "No significant difference"}
LANGUAGE_NAMES = {"en": "English", "zh": "Mandarin", "und": "Undetermined language"}


class VerdictRow(NamedTuple):
    """A metric, and the set on which the verdict shows it."""

    metric: MetricSpec
    set_results: SetResults

    @property
    def property_name(self) -> str:
        return PROPERTY_BY_KEY[self.metric.key]


def build_verdict(results: TokenizerResults) -> list[Block]:
    """Return the blocks of the verdict on `results`."""
    tokenizer = _select_tokenizer(results)
    columns = _select_columns(results, tokenizer)
    rows_by_language = _select_rows(results, tokenizer)
    all_rows = [row for rows in rows_by_language.values() for row in rows]
    blocks: list[Block] = [describe_selection(results)]
    if any(row.set_results.is_synthetic for row in all_rows):
        blocks.append(Callout("Synthetic speech.", "Scores on real recordings may differ substantially.", True))
    comparisons = {
        f"{tokenizer} vs. {baseline}": outcome
        for baseline in columns[1:]
        if (outcome := _describe_comparison(all_rows, tokenizer, baseline))
    }
    if comparisons:
        blocks.append(DefinitionList(comparisons))
    for language, rows in rows_by_language.items():
        blocks.append(_build_table(rows, columns, _format_language(language)))
        if caveats := _describe_caveats(rows):
            blocks.append(caveats)
    blocks.append(
        f"▲ marks a value that is significantly better than that of {tokenizer}, and ▼ one that is significantly worse "
        f"(paired test, p < {SIGNIFICANCE_LEVEL}). The range with each value is its 95% confidence interval."
    )
    return [*blocks, Subheading("Terms and abbreviations"), _define_terms(results, all_rows, columns)]


def describe_selection(results: TokenizerResults) -> Callout:
    """State which model `results` selects, or why it selects none."""
    tokenizer = _select_tokenizer(results)
    rounds = results["rounds"]
    if not rounds:
        return Callout(
            f"Reference tokenizer: {tokenizer}.",
            "istp compare selects no model. It tests the other tokenizers against this one, which --reference sets.",
        )
    if "validation" not in rounds[0]:
        return Callout(
            "No model was chosen.", f"The experiment has no validation set. The last one, {tokenizer}, is shown.", True
        )
    best_round = results["best_round"]
    if best_round is None:
        return Callout(
            "No model was chosen.",
            f"No round passed validation; Round selection gives the reasons. The last one, {tokenizer}, is shown.",
            True,
        )
    return Callout(
        f"Chosen model: {tokenizer}.",
        "Of the rounds that passed the content and bitrate checks on the validation sets, it gives the units that are "
        f"most predictable from the text. It is in the directory round{best_round} of this experiment.",
    )


def _select_tokenizer(results: TokenizerResults) -> str:
    if not results["rounds"]:
        return results["reference"]
    best_round = results["best_round"]
    return format_round_name(results["rounds"][-1]["round"] if best_round is None else best_round)


def _select_columns(results: TokenizerResults, tokenizer: str) -> list[str]:
    """Return `tokenizer`, the controls, round 0, and the user's tokenizers."""
    systems = results["tokenizers"]
    compared = [name for name, system in systems.items() if system["role"] == "compared"]
    built_in = [*CONTROL_DEFINITIONS, format_round_name(0)] if results["rounds"] else []
    return [name for name in dict.fromkeys([tokenizer, *built_in, *compared]) if name in systems]


def _select_rows(results: TokenizerResults, tokenizer: str) -> dict[str, list[VerdictRow]]:
    """Return five metrics per language, each on the largest set on which `tokenizer` has a value for it."""
    primary_sets = list_primary_sets(results)
    rows_by_language = {}
    for language in sorted({set_results.language for set_results in primary_sets}):
        rows = []
        for key in PROPERTY_BY_KEY:
            candidates = [
                set_results
                for set_results in primary_sets
                if set_results.language == language and tokenizer in set_results.list_tokenizers_with(key)
            ]
            if candidates:
                largest_set = max(candidates, key=lambda set_results: set_results.stats["hours"])
                rows.append(VerdictRow(get_metric(key), largest_set))
        rows_by_language[language] = rows[:VERDICT_METRIC_COUNT]
    return rows_by_language


def _build_table(rows: Sequence[VerdictRow], columns: Sequence[str], language: str) -> Table:
    tokenizer = columns[0]
    set_names = {row.set_results.name for row in rows}
    cells = []
    for row in rows:
        metric, set_results = row
        notes = [metric.label_with_unit]
        if metric.direction:
            notes.append(DIRECTION_HINTS[metric.direction])
        if metric.key == "speaker_accuracy" and (speaker_probe := set_results.stats.get("speaker_probe")):
            notes.append(f"chance is {metric.format_value(speaker_probe['chance'])}")
        if len(set_names) > 1:
            notes.append(f"on {set_results.name}")
        values = [set_results.make_cell(name, metric.key, tokenizer) for name in columns]
        cells.append([Cell(row.property_name.capitalize(), "; ".join(notes)), *values])
    caption = f"{language}, on {set_names.pop()}" if len(set_names) == 1 else language
    return Table(["Metric", *columns], cells, caption, reference=tokenizer)


def _describe_caveats(rows: Sequence[VerdictRow]) -> str:
    """Name the primary metrics that are missing from `rows`, or inconclusive."""
    sets_by_key = {row.metric.key: row.set_results for row in rows}
    sentences = [note for key, note in NOT_MEASURABLE_NOTES.items() if key not in sets_by_key]
    speaker_set = sets_by_key.get("speaker_accuracy")
    if speaker_set and (probe := speaker_set.stats.get("speaker_probe")) and not probe["control_passed"]:
        cause = "there are too few speakers" if probe["control_passed"] is None else "its positive control failed"
        sentences.append(f"A low speaker probe accuracy is inconclusive here: {cause}.")
    return " ".join(sentences)


def _describe_comparison(rows: Sequence[VerdictRow], tokenizer: str, baseline: str) -> str:
    """Return text such as "Better: content. Worse: consistency in English.", or "" if no paired test exists."""
    languages_by_outcome: dict[int, dict[str, list[str]]] = {sign: {} for sign in OUTCOME_BY_SIGN}
    for row in rows:
        test = row.set_results.find_difference(tokenizer, baseline, row.metric.key)
        if test and row.metric.direction:
            languages_by_property = languages_by_outcome[get_significance_sign(test, row.metric)]
            languages_by_property.setdefault(row.property_name, []).append(_format_language(row.set_results.language))
    language_count = len({row.set_results.language for row in rows})
    sentences = []
    for sign, languages_by_property in languages_by_outcome.items():
        phrases = [
            name if len(languages) == language_count else f"{name} in {' and '.join(languages)}"
            for name, languages in languages_by_property.items()
        ]
        if phrases:
            sentences.append(f"{OUTCOME_BY_SIGN[sign]}: {'; '.join(phrases)}.")
    return " ".join(sentences)


def _format_language(language: str) -> str:
    return LANGUAGE_NAMES.get(language, language)


def _define_terms(results: TokenizerResults, rows: Sequence[VerdictRow], columns: Sequence[str]) -> DefinitionList:
    entries = {"Unit": "A discrete token. A tokenizer converts speech into a sequence of units."}
    if results["rounds"]:
        entries["Round"] = "One training iteration. Round 0 is the initial tokenizer; each later round retrains it."
        entries |= {name: definition for name, definition in CONTROL_DEFINITIONS.items() if name in columns}
    return DefinitionList(entries | define_metrics(row.metric for row in rows))
