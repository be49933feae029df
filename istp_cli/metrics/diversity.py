"""Perplexity and diversity of generated text, as defined for GSLM (Lakhotia et al. 2021)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from istp_cli.metrics.bootstrap import Scores, bootstrap_sums, divide_or_nan
from istp_cli.metrics.consistency import count_shared_ngrams
from istp_cli.metrics.pseudo_label_checks import find_longest_loop
from istp_cli.metrics.sequences import PackedSequences
from istp_cli.text.scoring import get_scoring_language, tokenize_hypothesis

Words = Sequence[str]

# A transcript loops if one phrase fills this many consecutive words, in at least this many repetitions.
MIN_LOOP_WORDS = 8
MIN_LOOP_REPETITIONS = 3
MAX_LOOPING_FRACTION = 0.25


def compute_self_bleu2(texts: Sequence[Words]) -> np.ndarray:
    """Return the BLEU-2 of each of `texts` against all the others, with no smoothing and no brevity penalty."""
    packed = PackedSequences.from_sequences(list(texts))
    precisions = count_shared_ngrams(packed)[:2] / np.maximum(packed.lengths - np.arange(2)[:, None], 1)
    return 100 * np.sqrt(precisions.prod(axis=0))


def compute_auto_bleu2(words: Words) -> float:
    """Return the geometric mean of the percentages of unigrams and of bigrams that are repeated within `words`."""
    repeated_fractions = []
    for order in (1, 2):
        starts_by_ngram: dict[tuple[str, ...], list[int]] = {}
        for start in range(len(words) - order + 1):
            starts_by_ngram.setdefault(tuple(words[start : start + order]), []).append(start)
        # An overlapping occurrence is not a repetition.
        is_repeated = [
            max(start - starts[0], starts[-1] - start) >= order
            for starts in starts_by_ngram.values()
            for start in starts
        ]
        repeated_fractions.append(sum(is_repeated) / max(len(is_repeated), 1))
    return float(100 * np.sqrt(np.prod(repeated_fractions)))


def compute_text_scores(texts: Sequence[Words], losses: np.ndarray, clusters: np.ndarray) -> Scores:
    """Compute `perplexity`, `vert`, `self_bleu2` and `auto_bleu2`.

    Args:
        texts: The words of each transcript.
        losses: `(texts, 2)`, a text language model's summed loss in nats and its token count.
        clusters: The bootstrap cluster of each transcript.
    """
    auto_bleus = [compute_auto_bleu2(words) for words in texts]
    rows = np.column_stack([losses, compute_self_bleu2(texts), auto_bleus, np.ones(len(texts))])
    loss_sum, token_count, self_bleu_sum, auto_bleu_sum, text_count = bootstrap_sums(rows, clusters)
    scores = Scores(utterances=len(texts))
    scores.add_estimate("perplexity", np.exp(divide_or_nan(loss_sum, token_count)))
    scores.add_estimate("vert", divide_or_nan(np.sqrt(self_bleu_sum * auto_bleu_sum), text_count))
    scores.add_estimate("self_bleu2", divide_or_nan(self_bleu_sum, text_count))
    scores.add_estimate("auto_bleu2", divide_or_nan(auto_bleu_sum, text_count))
    return scores


def has_loop(words: Words) -> bool:
    """Return whether `words` repeats a phrase consecutively, as a degenerate generator or recognizer does."""
    return (
        find_longest_loop(np.array(words), MIN_LOOP_REPETITIONS, min_period=1, max_period=len(words)) >= MIN_LOOP_WORDS
    )


def compute_selection_perplexity(scores: Mapping[str, Any]) -> float | None:
    """Return the perplexity by which continuations are ranked. A loop is easy to predict, so it must not lower this.

    Args:
        scores: `perplexity`, and under `each`, every transcript's `text` and `perplexity`.

    Returns:
        The perplexity of the transcripts without a loop, or None if more than `MAX_LOOPING_FRACTION` have one.
    """
    transcripts = [transcript for transcript in scores.get("each", {}).values() if transcript["perplexity"]]
    texts = [
        tokenize_hypothesis(transcript["text"], get_scoring_language(transcript["text"])) for transcript in transcripts
    ]
    is_looping = np.array(list(map(has_loop, texts)))
    if not is_looping.any():
        return scores["perplexity"]
    if is_looping.mean() > MAX_LOOPING_FRACTION:
        return None
    # Token counts are not stored, so word counts weight the mean.
    weights = np.array(list(map(len, texts))) * ~is_looping
    return float(np.exp(np.average(np.log([transcript["perplexity"] for transcript in transcripts]), weights=weights)))


def select_temperature(sweep: Mapping[float, Mapping[str, Any]], ground_truth: Mapping[str, Any]) -> float:
    """Return the temperature whose scores are closest to the ground truth's, after min-max scaling.

    Args:
        sweep: The scores by sampling temperature. One with no `vert` or no selection perplexity ranks last.
        ground_truth: `perplexity` and `vert` of the ground-truth transcripts.
    """
    points = np.array(
        [[compute_selection_perplexity(scores), scores["vert"]] for scores in (ground_truth, *sweep.values())], float
    )
    ranges = np.fmax.reduce(points) - np.fmin.reduce(points)
    distances = np.linalg.norm((points[1:] - points[0]) / np.where(ranges > 0, ranges, 1), axis=1)
    return list(sweep)[np.nan_to_num(distances, nan=np.inf).argmin()]
