"""The report section for one language of one set."""

from collections.abc import Sequence

from istp_cli.evaluation.result_types import TokenizerResults
from istp_cli.metrics.registry import METRICS, MetricSpec, get_metric, list_computed_metrics
from istp_cli.metrics.system_names import PHONE_RECOGNIZER, SPEAKER_CONTROL, TRANSCRIPT_PHONES, format_round_name
from istp_cli.report.elements import Block, Cell, ReportSection, Table
from istp_cli.report.results_view import SetResults, get_significance_sign, list_set_results
from istp_cli.utils.keys import PERTURBATIONS

ROBUSTNESS_KEYS = tuple(f"ued_{kind}" for kind in PERTURBATIONS)
KEYS_BY_TABLE = {
    "Consistency": ("wer", "bleu", "ued", "self_bleu4"),
    "Content": ("content_per", "pnmi", "live_units", "entropy", "units_per_second", "bitrate"),
    "Speaker and prosody": ("speaker_accuracy", "duration_r2", "pitch_r2"),
    "Robustness": ROBUSTNESS_KEYS,
}
DIFFERENCE_KEYS = ("ued", "content_per", "speaker_accuracy", "duration_r2", "pitch_r2")
SUMMARY_KEYS = ("wer", "ued", "self_bleu4", "content_per", "live_units", "bitrate", "speaker_accuracy")


def build_set_section(set_results: SetResults, is_collapsed: bool = False) -> ReportSection:
    """Return every table of `set_results`. `is_collapsed` is as in `ReportSection`."""
    notes = {
        "Content": _describe_content_probe(set_results),
        "Speaker and prosody": _describe_speaker_probe(set_results),
        "Robustness": _describe_perturbations(set_results),
    }
    blocks: list[Block] = [_describe_set(set_results), *_compare_with_phone_recognizer(set_results)]
    for caption, keys in (KEYS_BY_TABLE | {"Other metrics": _list_computed_keys()}).items():
        if (table := _build_table(set_results, keys, caption)).rows:
            blocks.append(table)
        if note := notes.get(caption):
            blocks.append(note)
    if (table := _build_difference_table(set_results)).rows:
        blocks.append(table)
    return ReportSection(f"{set_results.title} ({set_results.role})", blocks, is_collapsed)


def build_set_summary(set_results: SetResults) -> ReportSection:
    """Return one table of `set_results` without intervals, which fits a terminal."""
    table = _build_table(set_results, (*SUMMARY_KEYS, *_list_computed_keys()))
    rows = [[Cell(cell.text) for cell in row] for row in table.rows]
    blocks: list[Block] = [_describe_set(set_results), Table(table.header, rows)]
    blocks += _compare_with_phone_recognizer(set_results)
    return ReportSection(f"{set_results.title} ({set_results.role})", blocks)


def list_reported_metrics(results: TokenizerResults) -> list[MetricSpec]:
    """Return the metrics that appear in the tables of any set of `results`."""
    scored_sets = [*list_set_results(results, "test"), *list_set_results(results, "valid")]
    all_keys = [key for keys in (*KEYS_BY_TABLE.values(), _list_computed_keys()) for key in keys]
    return [
        get_metric(key) for key in all_keys if any(set_results.list_tokenizers_with(key) for set_results in scored_sets)
    ]


def _list_computed_keys() -> tuple[str, ...]:
    return tuple(metric.key for metric in list_computed_metrics())


def _build_table(set_results: SetResults, keys: Sequence[str], caption: str = "") -> Table:
    reference = set_results.results["reference"]
    keys = [key for key in keys if set_results.list_tokenizers_with(key)]
    rows = [
        [Cell(tokenizer), *(set_results.make_cell(tokenizer, key, reference) for key in keys)]
        for tokenizer in set_results.list_tokenizers_with(*keys)
    ]
    return Table(["Tokenizer", *(get_metric(key).column_label for key in keys)], rows, caption, reference)


def _build_difference_table(set_results: SetResults) -> Table:
    reference = set_results.results["reference"]
    keys = [key for key in DIFFERENCE_KEYS if reference in set_results.list_tokenizers_with(key)]
    rows = [
        [Cell(tokenizer), *(_make_difference_cell(set_results, tokenizer, key) for key in keys)]
        for tokenizer in set_results.list_tokenizers_with(*keys)
        if tokenizer != reference
    ]
    return Table(["Tokenizer", *(get_metric(key).column_label for key in keys)], rows, f"Difference from {reference}")


def _make_difference_cell(set_results: SetResults, tokenizer: str, key: str) -> Cell:
    test = set_results.find_difference(tokenizer, set_results.results["reference"], key)
    if test is None:
        return Cell("")
    metric = get_metric(key)
    note = f"{metric.format_interval(test['interval'])}, p {test['p']:.3f}"
    return Cell(f"{test['difference']:+z.{metric.decimals}f}", note)


def _describe_set(set_results: SetResults) -> str:
    results = set_results.results
    stats = set_results.stats
    group_count = set_results.get_scores(results["reference"]).get("groups")
    groups = f"{group_count} repeated sentences" if group_count else "no repeated sentence"
    speakers = f"Speakers: {stats['speakers']}"
    if "speakers_in_training" in stats:
        speakers += f", of whom {stats['speakers_in_training']} were in training"
    sentences = ["SYNTHETIC speech."] if set_results.is_synthetic else []
    sentences += [f"{stats['utterances']} utterances, {stats['hours']:.2f} h, {groups}.", f"{speakers}."]
    if stats["not_in_common"]:
        sentences.append(f"{stats['not_in_common']} more utterances are excluded, since a compared table lacks them.")
    if set_results.language == "zh" and "tones" in results:
        sentences.append("PER counts tones." if results["tones"] else "PER ignores tones.")
    if results["rounds"]:
        sentences += _compare_with_initial_round(set_results)
    return " ".join(sentences)


def _compare_with_initial_round(set_results: SetResults) -> list[str]:
    reference = set_results.results["reference"]
    reference_scores = set_results.get_scores(reference)
    initial_scores = set_results.get_scores(format_round_name(0))
    sentences = []
    if "per" in initial_scores:
        sentences.append(f"PER of round 0's phone decoder: {get_metric('per').format_value(initial_scores['per'])}.")
    changes = [
        f"{get_metric(key).label} by {100 * (reference_scores[key] / initial_scores[key] - 1):+.1f}%"
        for key in ("wer", "ued")
        if initial_scores.get(key) and reference_scores.get(key) is not None
    ]
    if changes and reference != format_round_name(0):
        sentences.append(f"Relative to round 0, {reference} changes {' and '.join(changes)}.")
    return sentences


def _compare_with_phone_recognizer(set_results: SetResults) -> list[str]:
    reference = set_results.results["reference"]
    if not set_results.results["rounds"] or reference == PHONE_RECOGNIZER:
        return []
    labels_by_sign: dict[int, list[str]] = {1: [], 0: [], -1: []}
    for key, metric in METRICS.items():
        if metric.direction and {reference, PHONE_RECOGNIZER} <= set(set_results.list_tokenizers_with(key)):
            sign = get_significance_sign(set_results.find_difference(PHONE_RECOGNIZER, reference, key), metric)
            labels_by_sign[sign].append(metric.label.replace(", ", " under "))
    predicates = {1: "does better than", 0: "does not differ significantly from", -1: "does worse than"}
    sentences = [
        f"The {PHONE_RECOGNIZER} {predicates[sign]} {reference} on {', '.join(labels)}."
        for sign, labels in labels_by_sign.items()
        if labels
    ]
    return [" ".join(sentences)] if sentences else []


def _describe_content_probe(set_results: SetResults) -> str:
    stats = set_results.stats
    if not (split := stats.get("probes")):
        return ""
    if not split["train_speakers"] or not split["test_utterances"]:
        return "The content and prosody probes could not run: they need two speakers or more, with different sentences."
    note = (
        f"The content and prosody probes were trained on {split['train_hours']:.2f} h of {split['train_set']}, and "
        f"tested on {split['test_utterances']} utterances. Speakers: {split['train_speakers']} for training, "
        f"{split['test_speakers']} for testing, {split['speakers_in_both']} in both."
    )
    if "reference_alignments" in stats:
        note += f" PNMI uses the given alignments, which cover {stats['reference_alignments']} utterances."
    tokenizers_without_pnmi = [
        tokenizer
        for tokenizer in set_results.list_tokenizers_with("content_per")
        if set_results.get_scores(tokenizer).get("pnmi") is None
    ]
    if tokenizers_without_pnmi and split["aligned_utterances"]:
        note += f" PNMI and prosody need one unit per frame, which {', '.join(tokenizers_without_pnmi)} did not give."
    return note


def _describe_speaker_probe(set_results: SetResults) -> str:
    if "speaker_probe" not in set_results.stats:
        return ""
    if not (probe := set_results.stats["speaker_probe"]):
        return "The speaker probe could not run: it needs two speakers or more, each with several sentences."
    control_outcome = {
        True: "reaches five times chance, so the probe can detect speaker information",
        False: "does NOT reach five times chance, so a low accuracy here is inconclusive",
        None: "cannot reach five times chance with so few speakers",
    }[probe["control_passed"]]
    return (
        f"The speaker probe has {probe['speakers']} classes, so chance is {probe['chance']:.1f}. It was tested on "
        f"{probe['test_utterances']} utterances with unseen sentences, and from unseen chapters for "
        f"{probe['in_other_chapters']} speakers. The row {TRANSCRIPT_PHONES} is the accuracy from the text alone. "
        f"The positive control, {SPEAKER_CONTROL}, {control_outcome}."
    )


def _describe_perturbations(set_results: SetResults) -> str:
    scored_tokenizers = set_results.list_tokenizers_with(*ROBUSTNESS_KEYS)
    if not scored_tokenizers:
        return ""
    utterance_count = set_results.get_scores(scored_tokenizers[0])["perturbed_utterances"]
    note = f"Each value is computed on perturbed versions of {utterance_count} utterances."
    unscored = [name for name in set_results.list_tokenizers_with("live_units") if name not in scored_tokenizers]
    if unscored:
        note += f" The tables of {', '.join(unscored)} contain no perturbed utterances: see istp perturb."
    return note
