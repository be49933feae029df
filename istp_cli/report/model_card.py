"""A packed model's README.md, which the Hugging Face hub shows as its model card."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from istp_cli.evaluation.result_types import MetricValues
from istp_cli.metrics.registry import MetricSpec, get_metric
from istp_cli.models.manifest import BUNDLED_MODELS, PACKED_PREFIX
from istp_cli.models.metadata import UNKNOWN_ENCODER, ModelMetadata
from istp_cli.report.elements import Block, Cell, ReportSection, Table, make_metric_cell
from istp_cli.report.markdown import render_markdown
from istp_cli.report.tokenizer_tables import SUMMARY_KEYS

COMPONENT_DESCRIPTIONS = {
    "s2u": "speech to units",
    "t2u": "text to units",
    "u2s": "units to speech",
    "ulm": "unit language model",
}
USAGE_EXAMPLES = {
    "s2u": 'tokenizer.encode("a.flac", dedup=True)',
    "t2u": 'tokenizer.encode_text("hello world")',
    "u2s": 'tokenizer.convert("a.flac", reference="me.wav").save("out.wav")',
}
NON_HUB_ENCODERS = {UNKNOWN_ENCODER: "another tool", f"{PACKED_PREFIX}encoder": "the encoder that is packed with it"}


class ModelCardScores(NamedTuple):
    """The scores that a model card shows."""

    note: str
    """How the scores were measured."""
    units: dict[str, MetricValues]
    """The tokenizer's scores, by row label."""
    speech: dict[str, MetricValues]
    """The generated speech's scores, by row label."""


def render_model_card(
    metadata_by_component: Mapping[str, ModelMetadata],
    scores: ModelCardScores | None,
    is_half: bool = False,
    credits_markdown: str = "",
) -> str:
    """Return the model card as Markdown.

    Args:
        metadata_by_component: The packed models' metadata, by subdirectory.
        scores: The scores, if they were measured on these models.
        is_half: Whether the weights are stored as fp16.
        credits_markdown: Appended unchanged.
    """
    s2u = metadata_by_component["s2u"]
    front_matter: dict[str, Any] = {"library_name": "istp", "tags": ["audio", "speech-tokenizer"]}
    if s2u.config.encoder.name not in NON_HUB_ENCODERS:
        front_matter["base_model"] = s2u.config.encoder.name
    rows = [
        [Cell(component), Cell(COMPONENT_DESCRIPTIONS[component]), Cell(metadata.kind)]
        for component, metadata in metadata_by_component.items()
    ]
    description: list[Block] = [*_describe_tokenizer(s2u), Table(["Directory", "Model", "Kind"], rows)]
    if is_half:
        description.append(
            "Its weight matrices are stored as fp16 and load as fp32. Any scores are from before the rounding."
        )
    score_blocks = _describe_scores(scores) if scores else ["This card holds no scores."]
    sections = [ReportSection("A speech tokenizer made with istp", description), ReportSection("Scores", score_blocks)]
    usage = ["from istp_cli import load_tokenizer", "", 'tokenizer = load_tokenizer("NAME_OR_DIRECTORY")']
    usage += [example for component, example in USAGE_EXAMPLES.items() if component in metadata_by_component]
    lines = [f"---\n{yaml.safe_dump(front_matter)}---\n", render_markdown(sections)]
    lines += ["## Use\n\n```python", *usage, "```\n"]
    if credits_markdown := credits_markdown.strip():
        lines.append(f"{credits_markdown}\n" if credits_markdown[0] == "#" else f"## Credits\n\n{credits_markdown}\n")
    return "\n".join(lines)


def _describe_tokenizer(s2u: ModelMetadata) -> Iterator[str]:
    """Yield a paragraph each on the units, the encoder and any adaptation."""
    encoder = s2u.config.encoder
    is_sparse = bool(s2u.live_units) and not s2u.has_prosody_marks
    yield (
        f"It gives one of {s2u.num_units:,} units for each {1000 * s2u.unit_seconds:g} ms of speech"
        + (f"; {len(s2u.live_units):,} of the unit ids are in use." if is_sparse else ".")
        + (" It was trained on SYNTHETIC speech." if s2u.synthetic_speech else "")
    )
    source = NON_HUB_ENCODERS.get(encoder.name, f"the encoder of {encoder.name} (revision {encoder.revision})")
    sentences = [f"Its features come from layer {encoder.layer} of {source}."]
    if encoder.name == UNKNOWN_ENCODER:
        sentences = [f"It takes features from {source}."]
    if encoder.trainable_layers:
        method = f" with LoRA of rank {encoder.lora_rank}" if encoder.lora_rank else ""
        layers = f"Layers {encoder.frozen_layers + 1} to {encoder.layer} were"
        layers = f"Layer {encoder.layer} was" if encoder.trainable_layers == 1 else layers
        sentences.append(f"{layers} fine-tuned{method}; the result is in the s2u directory.")
    if encoder.name not in NON_HUB_ENCODERS:
        sentences.append("The pretrained weights are downloaded from the Hugging Face hub on first use.")
    yield " ".join(sentences)
    if init_model := s2u.config.init_model:
        name = init_model if init_model in BUNDLED_MODELS else "an earlier istp model"
        yield f"It was adapted from {name}, and has the same unit ids and the same text-to-unit model."


def _describe_scores(scores: ModelCardScores) -> Sequence[Block]:
    # One column holds the error rates of all languages.
    error_rate = replace(get_metric("error_rate"), label="WER; CER in zh")
    tables = [
        _build_table(scores.units, [get_metric(key) for key in SUMMARY_KEYS]),
        _build_table(scores.speech, [error_rate, get_metric("reference_similarity"), get_metric("mos")]),
    ]
    note = f"{scores.note} Rates are percentages, with 95% confidence intervals."
    return [note, *(table for table in tables if table.rows)]


def _build_table(scores_by_label: Mapping[str, MetricValues], metrics: Sequence[MetricSpec]) -> Table:
    metrics = [
        metric for metric in metrics if any(scores.get(metric.key) is not None for scores in scores_by_label.values())
    ]
    rows = [
        [Cell(label), *(make_metric_cell(metric, scores) for metric in metrics)]
        for label, scores in scores_by_label.items()
    ]
    return Table(["Set", *(metric.column_label for metric in metrics)], rows)
