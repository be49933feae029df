"""The sections of the GSLM study's report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from istp_cli.evaluation.result_types import JudgeSummary, MetricValues, SettingResults, StudyResults
from istp_cli.metrics.diversity import compute_selection_perplexity
from istp_cli.metrics.registry import Direction, MetricSpec, get_metric
from istp_cli.report.elements import Block, Cell, DefinitionList, ReportSection, Table, define_metrics, make_metric_cell

GROUND_TRUTH_SPEECH = "ground-truth recordings"
GROUND_TRUTH_TEXT = "ground-truth transcripts"
JUDGE_PAIR_KEYS = ("score", "orders_agree", "unreadable")


class StudyColumn(NamedTuple):
    """A metric, and where a setting's results store it."""

    stage: str
    """A key of `SettingResults`. Under "units", the test set's scores are used."""
    key: str

    @property
    def metric(self) -> MetricSpec:
        return get_metric(self.key, scope=self.stage)

    def get_scores(self, results: StudyResults, setting: Mapping[str, Any]) -> MetricValues:
        """Return the scores of `setting`, an entry of `results`, that contain this metric. They may be empty."""
        scores = setting.get(self.stage) or {}
        return scores.get(results["roles"]["test"], {}) if self.stage == "units" else scores

    def get_values(self, results: StudyResults) -> dict[str, float]:
        """Return this metric's value for each setting of `results` that has one."""
        return {
            name: value
            for name, setting in results["settings"].items()
            if (value := self.get_scores(results, setting).get(self.key)) is not None
        }

    def make_cell(self, results: StudyResults, setting: Mapping[str, Any]) -> Cell:
        """Return the cell of `setting`, an entry of `results`."""
        return make_metric_cell(self.metric, self.get_scores(results, setting))


BITRATE = StudyColumn("units", "bitrate")
CONTENT_PER = StudyColumn("units", "content_per")
LM_BITRATE = StudyColumn("ulm", "bits_per_second")
MCD = StudyColumn("resynthesis", "mcd")
TEMPERATURE = StudyColumn("continuation", "temperature")
UNIT_COLUMNS = (
    BITRATE,
    StudyColumn("units", "units_per_second"),
    StudyColumn("units", "live_units"),
    CONTENT_PER,
    StudyColumn("ulm", "perplexity"),
    StudyColumn("ulm", "bigram_perplexity"),
    LM_BITRATE,
)
RESYNTHESIS_COLUMNS = tuple(StudyColumn("resynthesis", key) for key in ("wer", "mcd", "log_f0_rmse", "mos"))
CONTINUATION_COLUMNS = (
    StudyColumn("continuation", "perplexity"),
    StudyColumn("continuation", "vert"),
    StudyColumn("judge", "judge"),
)
CHART_COLUMNS = (CONTENT_PER, LM_BITRATE, *RESYNTHESIS_COLUMNS, *CONTINUATION_COLUMNS)


def build_study_sections(results: StudyResults) -> list[ReportSection]:
    """Return the sections of `results`: an overview, one section per completed stage, and the glossary."""
    return [
        _build_overview(results),
        _build_unit_section(results),
        *_build_resynthesis_section(results),
        *_build_continuation_section(results),
        _build_glossary(results),
    ]


def _build_table(
    results: StudyResults, columns: Sequence[StudyColumn], rows: Mapping[str, Mapping[str, Any]], reference: str = ""
) -> Table:
    cells = [[Cell(name), *(column.make_cell(results, row) for column in columns)] for name, row in rows.items()]
    return Table(["Setting", *(column.metric.column_label for column in columns)], cells, reference=reference)


def _get_settings_with(results: StudyResults, stage: str) -> dict[str, SettingResults]:
    return {name: setting for name, setting in results["settings"].items() if setting.get(stage)}


def _describe_set(results: StudyResults, role: str) -> str:
    name = results["roles"][role]
    stats = results["sets"][name]
    return f"{name} ({stats['hours']:.2f} h{' of SYNTHETIC speech' if stats['synthetic'] else ''})"


def _get_ranking_values(results: StudyResults, column: StudyColumn) -> dict[str, float]:
    """Return the values that select the best setting for `column`. Looping continuations cannot win."""
    values = column.get_values(results)
    if column.stage != "judge":
        return values
    return {
        name: value
        for name, value in values.items()
        if compute_selection_perplexity(results["settings"][name]["continuation"]) is not None
    }


def _build_overview(results: StudyResults) -> ReportSection:
    settings = results["settings"]
    bitrates = BITRATE.get_values(results)
    columns = []
    rows = []
    for column in CHART_COLUMNS:
        has_differences = len(set(column.get_values(results).values())) > 1
        values = _get_ranking_values(results, column)
        if column.metric.direction and has_differences and values:
            name = (max if column.metric.direction == Direction.HIGHER else min)(values, key=values.__getitem__)
            value_cell = column.make_cell(results, settings[name])
            bitrate_cell = Cell(BITRATE.metric.format_value(bitrates[name]))
            rows.append([Cell(column.metric.label_with_unit), Cell(name), value_cell, bitrate_cell])
            columns.append(column)
    blocks: list[Block] = []
    if rows:
        blocks.append(Table(["Metric", "Best setting", "Value", BITRATE.metric.column_label], rows))
    if continued_settings := _get_settings_with(results, "continuation"):
        passed = [name for name, setting in continued_settings.items() if setting["continuation"]["passed_gate"]]
        if passed:
            name = min(passed, key=bitrates.__getitem__)
            blocks.append(f"Of the settings that pass the resynthesis quality gate, {name} has the lowest bitrate.")
        else:
            blocks.append("No setting passes the resynthesis quality gate.")
    encoder = results["encoder"]
    blocks.append(
        f"A setting's name gives its unit width and cluster count: N80_K1024 is layer {encoder['layer']} of "
        f"{encoder['name']}, averaged over 80 ms, in 1,024 clusters. K-means and the language models were trained on "
        f"{_describe_set(results, 'train')}, and the TTS models on {_describe_set(results, 'voice')}. Rates are "
        "percentages. The range with a value is its 95% bootstrap confidence interval."
    )
    blocks.append(DefinitionList(define_metrics(column.metric for column in (*columns, BITRATE))))
    return ReportSection(f"Unit width and vocabulary size: {results['experiment']}", blocks)


def _build_unit_section(results: StudyResults) -> ReportSection:
    text = (
        f"On {_describe_set(results, 'test')}. Perplexities per unit are comparable only within a row. The LM bitrate "
        "is comparable across rows."
    )
    settings = results["settings"]
    probed_settings = {name: settings[name] for name in CONTENT_PER.get_values(results)}
    set_names = list(next(iter(settings.values()))["units"])
    bitrate_rows = [
        [Cell(name), *(make_metric_cell(BITRATE.metric, setting["units"].get(set_name, {})) for set_name in set_names)]
        for name, setting in settings.items()
    ]
    bitrate_table = Table(["Setting", *set_names], bitrate_rows, f"{BITRATE.metric.label_with_unit} by set")
    unit_table = _build_table(results, UNIT_COLUMNS, probed_settings)
    return ReportSection("Units and their language models", [text, unit_table, bitrate_table])


def _build_resynthesis_section(results: StudyResults) -> Iterator[ReportSection]:
    if not (settings := _get_settings_with(results, "resynthesis")):
        return
    utterance_count = MCD.get_scores(results, next(iter(settings.values())))["utterances"]
    text = (
        f"{utterance_count} utterances of {results['roles']['voice_test']}. "
        f"TTS model: {results['config']['voice']['kind']}. "
        f"Recognizer: {results['scorers']['asr']}. MOS scorer: {results['scorers']['mos']}."
    )
    if not MCD.get_values(results):
        text += " MCD and log-F0 RMSE were not measured: they need the distortion extra, and so a C++ compiler."
    rows = {GROUND_TRUTH_SPEECH: results["gold"], **settings}
    table = _build_table(results, [BITRATE, *RESYNTHESIS_COLUMNS], rows, GROUND_TRUTH_SPEECH)
    yield ReportSection("Resynthesis", [text, table])


def _build_continuation_section(results: StudyResults) -> Iterator[ReportSection]:
    if not (settings := _get_settings_with(results, "continuation")):
        return
    config = results["config"]["continuation"]
    prompt_count = next(iter(settings.values()))["continuation"]["utterances"]
    text = (
        f"{prompt_count} prompts of {config['prompt_seconds']:g} s from {results['roles']['test']} are continued to "
        f"about {config['seconds']:g} s. Text model: {config['text_model']}. Each temperature is the one whose scores "
        "are closest to the ground-truth transcripts' on the validation set. The gate is a resynthesis WER under "
        f"{config['max_wer']:g} and a predicted MOS over {config['min_mos']:g}. Read the perplexity together with "
        "VERT: repetition lowers the perplexity and raises VERT."
    )
    ground_truth = {**(results["gold"].get("continuation") or {}), "temperature": None}
    rows: dict[str, Mapping[str, Any]] = {GROUND_TRUTH_TEXT: {"continuation": ground_truth}}
    for name, setting in settings.items():
        rows[name if setting["continuation"]["passed_gate"] else f"{name} (fails the gate)"] = setting
    table = _build_table(results, [BITRATE, TEMPERATURE, *CONTINUATION_COLUMNS], rows, GROUND_TRUTH_TEXT)
    judge_blocks = _describe_judge(results["judge"]) if results["judge"] else []
    yield ReportSection("Continuation", [text, table, *judge_blocks])


def _describe_judge(judge: JudgeSummary) -> list[Block]:
    text = (
        f"Judge: {judge['model']}, on {judge['prompts']} prompts, each in both presentation orders. 1 is a strong "
        "preference for the first setting. A low order consistency indicates position bias, and unreliable scores."
    )
    metrics = [get_metric(key) for key in JUDGE_PAIR_KEYS]
    rows = [
        [Cell(f"{pair['first']} against {pair['second']}"), *(make_metric_cell(metric, pair) for metric in metrics)]
        for pair in judge["pairs"]
    ]
    return [text, Table(["Settings", *(metric.column_label for metric in metrics)], rows)]


def _build_glossary(results: StudyResults) -> ReportSection:
    columns = (*UNIT_COLUMNS, *RESYNTHESIS_COLUMNS, TEMPERATURE, *CONTINUATION_COLUMNS)
    metrics = [column.metric for column in columns if column.get_values(results)]
    if results["judge"]:
        metrics += map(get_metric, JUDGE_PAIR_KEYS)
    return ReportSection("Glossary", [DefinitionList(define_metrics(metrics))])
