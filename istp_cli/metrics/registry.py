"""The table of metrics, which the CLI, the reports and the model card read.

To add a tokenizer metric, write a function from `MetricInputs` to `Scores` in a new module of this package, and add a
`MetricSpec` with `compute=` that function to `_METRIC_SPECS`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from istp_cli.metrics.bootstrap import Scores
from istp_cli.metrics.inputs import MetricInputs
from istp_cli.utils.keys import PERTURBATIONS

NOT_MEASURABLE = "not measurable"


class Direction(IntEnum):
    """The direction in which a metric improves, as the sign of an improvement."""

    HIGHER = 1
    NEUTRAL = 0
    LOWER = -1


@dataclass(frozen=True)
class MetricSpec:
    """How a metric is stored, displayed and, optionally, computed."""

    key: str
    """The key in results.json and --json. `SCOPE.KEY` overrides the entry `KEY` for one kind of evaluation."""
    label: str
    unit: str
    """Empty for counts and dimensionless values."""
    direction: Direction
    decimals: int
    definition: str
    """One line for the report's glossary. It expands any abbreviation in `label`."""
    compute: Callable[[MetricInputs], Scores] | None = None
    """Called for every tokenizer on every scored set. None for a metric that a dedicated evaluation step computes."""

    @property
    def json_key(self) -> str:
        """`key` without its scope."""
        return self.key.rpartition(".")[2]

    @property
    def label_with_unit(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def column_label(self) -> str:
        """The label for wide tables, which omits the unit of percentages."""
        return self.label if self.unit == "%" else self.label_with_unit

    def format_value(self, value: float | None, min_decimals: int = 0) -> str:
        """Format `value` with `decimals` digits after the point, or with `min_decimals` if that is larger."""
        return NOT_MEASURABLE if value is None else f"{value:z.{max(self.decimals, min_decimals)}f}"

    def format_interval(self, bounds: Sequence[float], min_decimals: int = 0) -> str:
        """Format `bounds` as "LOW to HIGH", or as "" if there are none. `min_decimals` is as in `format_value`."""
        return " to ".join(self.format_value(bound, min_decimals) for bound in bounds)


HIGHER, NEUTRAL, LOWER = Direction

# fmt: off
_METRIC_SPECS = (
    # Tokenizers: agreement and consistency.
    MetricSpec("wer", "Agreement WER", "%", LOWER, 1,
               "Word error rate on units: how much the units predicted from text differ from those of the speech."),
    MetricSpec("bleu", "BLEU-4", "", HIGHER, 1,
               "Agreement BLEU: n-gram overlap, 0 to 100, of the units predicted from text and those of the speech."),
    MetricSpec("ued", "UED", "%", LOWER, 1,
               "Unit edit distance: how much the units differ when different speakers read the same sentence."),
    MetricSpec("self_bleu4", "SelfBLEU-4", "", HIGHER, 1,
               "N-gram overlap, 0 to 100, between the units of different recordings of the same sentence."),
    *(
        MetricSpec(f"ued_{kind}", f"UED, {kind}", "%", LOWER, 1,
                   f"Unit edit distance between a recording and a perturbed version of it ({kind}).")
        for kind in PERTURBATIONS
    ),
    # Tokenizers: content.
    MetricSpec("content_per", "Content PER", "%", LOWER, 1,
               "Phone error rate: the speech sounds that a small recognizer gets wrong when given only the units."),
    MetricSpec("per", "Decoder PER", "%", LOWER, 1,
               "Phone error rate of round 0's phone decoder."),
    MetricSpec("pnmi", "PNMI", "%", HIGHER, 1,
               "Phone-normalized mutual information: how well a frame's unit determines its phone."),
    MetricSpec("across_speaker", "ABX across speakers", "%", LOWER, 1,
               "Error rate in discriminating two triphones, given an example from another speaker."),
    MetricSpec("within_speaker", "ABX within speakers", "%", LOWER, 1,
               "Error rate in discriminating two triphones, given an example from the same speaker."),
    # Tokenizers: bitrate and codebook usage.
    MetricSpec("bitrate", "Bitrate", "bit/s", NEUTRAL, 1,
               "Information per second of speech. A lower bitrate is more compact, but may lose content."),
    MetricSpec("bitrate_uniform", "Uniform bitrate", "bit/s", NEUTRAL, 1,
               "The bitrate of a fixed-length code over the whole vocabulary."),
    MetricSpec("entropy", "Entropy", "bit", NEUTRAL, 2,
               "Unigram entropy of the deduplicated units."),
    MetricSpec("units_per_second", "Units/s", "", NEUTRAL, 1,
               "Deduplicated units per second of speech."),
    MetricSpec("live_units", "Active units", "", NEUTRAL, 0,
               "Codebook usage: the number of distinct unit ids that occur."),
    MetricSpec("effective_units", "Effective units", "", NEUTRAL, 0,
               "Codebook perplexity: 2 to the power of the entropy."),
    # Tokenizers: speaker and prosody.
    MetricSpec("speaker_accuracy", "Speaker probe", "%", LOWER, 1,
               "How often a classifier identifies the speaker when given only the units."),
    MetricSpec("phones_accuracy", "Speaker probe, phones", "%", NEUTRAL, 1,
               "The speaker probe's accuracy on the transcripts' phones."),
    MetricSpec("control_accuracy", "Speaker probe, control", "%", NEUTRAL, 1,
               "The speaker probe's accuracy on k-means units of an early encoder layer: its positive control."),
    MetricSpec("duration_r2", "Duration R²", "%", HIGHER, 1,
               "The variance in phone durations that the units explain, beyond the phone's identity."),
    MetricSpec("pitch_r2", "Pitch R²", "%", HIGHER, 1,
               "The variance in phone-level pitch (F0) that the units explain, beyond the phone's identity."),
    # Generated speech.
    MetricSpec("error_rate", "WER", "%", LOWER, 1,
               "Word error rate of a speech recognizer on the generated speech, averaged over utterances."),
    MetricSpec("zh.error_rate", "CER", "%", LOWER, 1,
               "Character error rate of a speech recognizer on the generated speech, averaged over utterances."),
    MetricSpec("capped_error_rate", "Capped error rate", "%", LOWER, 1,
               "The WER or CER, with each utterance capped at 100."),
    MetricSpec("reference_similarity", "Reference similarity", "", HIGHER, 2,
               "Cosine similarity between the speaker embeddings of the output and the reference recording."),
    MetricSpec("source_similarity", "Source similarity", "", LOWER, 2,
               "Cosine similarity between the speaker embeddings of the output and the source recording."),
    MetricSpec("nearer_reference_voice", "Closer to reference voice", "%", HIGHER, 0,
               "The pairs whose reference similarity exceeds their source similarity."),
    MetricSpec("mos", "Predicted MOS", "", HIGHER, 2,
               "Mean opinion score: a model's prediction of listeners' quality rating, from 1 to 5."),
    MetricSpec("rate", "Phones/s", "", NEUTRAL, 1,
               "The speaking rate, in phones per second."),
    MetricSpec("rate_pairs", "Pairs", "", NEUTRAL, 0,
               "The number of pairs whose source and reference differ in speaking rate by 20% or more."),
    MetricSpec("gap_to_reference", "Gap to reference", "phones/s", LOWER, 2,
               "Mean absolute difference between the speaking rates of the output and the reference."),
    MetricSpec("gap_to_source", "Gap to source", "phones/s", HIGHER, 2,
               "Mean absolute difference between the speaking rates of the output and the source."),
    MetricSpec("nearer_reference_rate", "Closer to reference rate", "%", HIGHER, 0,
               "The pairs whose speaking rate is closer to the reference's than to the source's."),
    # Resynthesis.
    MetricSpec("resynthesis.wer", "WER", "%", LOWER, 1,
               "Word error rate of a speech recognizer on the resynthesized speech, over the corpus."),
    MetricSpec("mcd", "MCD", "dB", LOWER, 2,
               "Mel-cepstral distortion: the spectral distance from the ground-truth recording."),
    MetricSpec("log_f0_rmse", "Log-F0 RMSE", "", LOWER, 3,
               "Root mean square error of the log pitch (F0) against the ground-truth recording."),
    # Unit language models and their continuations.
    MetricSpec("ulm.perplexity", "Unit perplexity", "", NEUTRAL, 2,
               "Perplexity per unit of the unit language model. It is not comparable across tokenizers."),
    MetricSpec("bigram_perplexity", "Bigram perplexity", "", NEUTRAL, 2,
               "Perplexity per unit of a Kneser-Ney bigram baseline."),
    MetricSpec("bits_per_second", "LM bitrate", "bit/s", NEUTRAL, 1,
               "The unit language model's cross-entropy per second of speech, which is comparable across tokenizers."),
    # A repetitive transcript has a low perplexity, so lower is not always better.
    MetricSpec("perplexity", "Text perplexity", "", NEUTRAL, 0,
               "Perplexity of the continuations' transcripts under a text language model."),
    MetricSpec("vert", "VERT", "", NEUTRAL, 1,
               "Repetitiveness of the transcripts: the geometric mean of self-BLEU-2 and auto-BLEU-2."),
    MetricSpec("self_bleu2", "Self-BLEU-2", "", NEUTRAL, 1,
               "Unigram and bigram overlap between a transcript and the other transcripts."),
    MetricSpec("auto_bleu2", "Auto-BLEU-2", "", NEUTRAL, 1,
               "Unigram and bigram repetition within a transcript."),
    MetricSpec("temperature", "Temperature", "", NEUTRAL, 1,
               "The sampling temperature of the unit language model."),
    # The LLM judge.
    MetricSpec("judge", "Judge", "", HIGHER, 2,
               "A language model's mean preference for this system's continuations over the others', from -1 to 1."),
    MetricSpec("score", "Preference", "", NEUTRAL, 2,
               "The judge's mean preference, from 1 for the first system to -1 for the second."),
    MetricSpec("orders_agree", "Order consistency", "%", NEUTRAL, 0,
               "The prompts on which the judge prefers the same system in both presentation orders."),
    MetricSpec("unreadable", "Unparsable answers", "", NEUTRAL, 0,
               "The number of the judge's answers that are not a single digit from 1 to 5."),
)
# fmt: on
METRICS: dict[str, MetricSpec] = {metric.key: metric for metric in _METRIC_SPECS}


def get_metric(key: str, scope: str = "") -> MetricSpec:
    """Return the entry `SCOPE.KEY` if there is one, and otherwise the entry `KEY`.

    Args:
        key: A key in results.json or --json.
        scope: The kind of evaluation, or the language, for keys such as `wer` whose meaning depends on it.

    Raises:
        KeyError: Neither entry exists.
    """
    metric = METRICS.get(f"{scope}.{key}") or METRICS.get(key)
    if metric is None:
        raise KeyError(f"unknown metric {key!r}. Add a MetricSpec for it to istp_cli/metrics/registry.py.")
    return metric


def list_computed_metrics() -> list[MetricSpec]:
    """Return the entries that have a `compute` function."""
    return [metric for metric in METRICS.values() if metric.compute]


def compute_registered_metrics(inputs: MetricInputs) -> Scores:
    """Call each distinct `compute` function once on `inputs`, and merge the results."""
    scores = Scores()
    for compute in dict.fromkeys(metric.compute for metric in METRICS.values() if metric.compute):
        scores.merge_scores(compute(inputs))
    return scores
