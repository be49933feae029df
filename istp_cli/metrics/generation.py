"""Metrics of generated speech, aggregated from per-utterance values. NaN marks a missing value."""

from collections.abc import Iterable
from typing import NamedTuple

import jiwer
import numpy as np

from istp_cli.metrics.bootstrap import Scores, bootstrap_sums, divide_or_nan
from istp_cli.text.scoring import normalize_transcript

# Speaking rates are compared only on pairs whose faster speaker is at least this many times as fast as the slower.
MIN_SPEAKING_RATE_RATIO = 1.2


class UtteranceScores(NamedTuple):
    """One system's per-utterance values. Each array is `(utterances,)`."""

    error_rate: np.ndarray
    """WER or CER, in percent."""
    mos: np.ndarray
    speaking_rate: np.ndarray
    """Phones per second."""
    reference_similarity: np.ndarray
    """Cosine similarity of the speaker embeddings."""
    source_similarity: np.ndarray


def count_transcript_errors(reference: str, hypothesis: str, language: str) -> tuple[int, int]:
    """Return jiwer's edit count and the reference's token count, after Seed-TTS's normalization.

    Args:
        reference: The ground-truth transcript.
        hypothesis: The recognizer's output.
        language: "zh" counts characters, and any other value words.
    """
    counts = jiwer.process_words(
        normalize_transcript(reference, language), normalize_transcript(hypothesis, language, is_hypothesis=True)
    )
    reference_errors = counts.substitutions + counts.deletions
    return reference_errors + counts.insertions, reference_errors + counts.hits


def compute_transcript_error_rate(reference: str, hypothesis: str, language: str) -> float:
    """Return one utterance's WER or CER in percent. The arguments are those of `count_transcript_errors`."""
    edit_count, token_count = count_transcript_errors(reference, hypothesis, language)
    return 100 * edit_count / max(token_count, 1)


def compute_corpus_error_rates(transcripts: Iterable[tuple[str, str, str]], clusters: np.ndarray) -> np.ndarray:
    """Return the corpus WER or CER in percent, followed by its value in each bootstrap resample.

    Args:
        transcripts: The reference, hypothesis and language of each utterance.
        clusters: The bootstrap cluster of each utterance.
    """
    counts = np.array([count_transcript_errors(*transcript) for transcript in transcripts]).reshape(-1, 2)
    edit_counts, token_counts = bootstrap_sums(counts, clusters)
    return 100 * divide_or_nan(edit_counts, token_counts)


def compute_mean_scores(clusters: np.ndarray, **values_by_key: np.ndarray) -> Scores:
    """Average per-utterance values, ignoring NaN.

    Args:
        clusters: The bootstrap cluster of each utterance.
        **values_by_key: `(utterances,)` values by metric key.
    """
    scores = Scores()
    for key, values in values_by_key.items():
        total, count = bootstrap_sums(np.column_stack([np.nan_to_num(values), ~np.isnan(values)]), clusters)
        scores.add_estimate(key, divide_or_nan(total, count))
    return scores


def compute_speech_scores(utterance_scores: UtteranceScores, clusters: np.ndarray) -> Scores:
    """Average `utterance_scores`. `clusters` has the bootstrap cluster of each utterance."""
    reference_similarity = utterance_scores.reference_similarity
    source_similarity = utterance_scores.source_similarity
    return compute_mean_scores(
        clusters,
        error_rate=utterance_scores.error_rate,
        capped_error_rate=np.minimum(utterance_scores.error_rate, 100),
        reference_similarity=reference_similarity,
        source_similarity=source_similarity,
        nearer_reference_voice=_compare_as_percent(reference_similarity, source_similarity),
        mos=utterance_scores.mos,
        rate=utterance_scores.speaking_rate,
    )


def compute_speaking_rate_scores(
    output_rates: np.ndarray, reference_rates: np.ndarray, source_rates: np.ndarray, clusters: np.ndarray
) -> Scores:
    """Compare the output's speaking rate with the reference's and the source's, on pairs where those two differ.

    Args:
        output_rates: `(utterances,)`, in phones per second.
        reference_rates: `(utterances,)`, in phones per second.
        source_rates: `(utterances,)`, in phones per second.
        clusters: The bootstrap cluster of each utterance.
    """
    faster_rates = np.maximum(reference_rates, source_rates)
    slower_rates = np.minimum(reference_rates, source_rates)
    output_rates = np.where(faster_rates >= MIN_SPEAKING_RATE_RATIO * slower_rates, output_rates, np.nan)
    reference_gaps = np.abs(output_rates - reference_rates)
    source_gaps = np.abs(output_rates - source_rates)
    scores = compute_mean_scores(
        clusters,
        gap_to_reference=reference_gaps,
        gap_to_source=source_gaps,
        nearer_reference_rate=_compare_as_percent(source_gaps, reference_gaps),
    )
    scores["rate_pairs"] = int((~np.isnan(output_rates)).sum())
    return scores


def compute_cosine_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return the cosine similarity of the vectors `first` and `second`, or 0 if either is zero."""
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-12))


def _compare_as_percent(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return 100 where `first > second`, NaN where either is NaN, and 0 elsewhere."""
    return np.where(np.isnan(first - second), np.nan, 100.0 * (first > second))
