"""Agreement between reference and hypothesis sequences: corpus error rate and BLEU-4."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

import numpy as np
from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU

from istp_cli.errors import TableError
from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters, bootstrap_sums, divide_or_nan
from istp_cli.metrics.sequences import BLEU_ORDER, PackedSequences, Tokens, check_sequence_lengths

PAIRS_PER_BATCH = 256


def agreement(
    references: Mapping[str, Tokens], hypotheses: Mapping[str, Tokens], utt2spk: Mapping[str, str] | None = None
) -> Scores:
    """Compute the corpus `wer` and `bleu`.

    Args:
        references: Tokens by utterance key.
        hypotheses: Tokens by utterance key. A missing hypothesis is scored as an empty sequence.
        utt2spk: Speakers, for the bootstrap.
    """
    missing_count = len(references.keys() - hypotheses.keys())
    if missing_count == len(references):
        raise TableError("the references and the hypotheses have no utterance in common. Use the same keys in both.")
    check_sequence_lengths(references.items())
    check_sequence_lengths((key, tokens) for key, tokens in hypotheses.items() if key in references)
    batches = _batch_pairs(references.values(), (hypotheses.get(key, []) for key in references))
    statistics = np.vstack([_compute_pair_statistics(batch) for batch in batches])
    sums = bootstrap_sums(statistics, assign_bootstrap_clusters(list(references), utt2spk))
    edit_count, reference_length, hypothesis_length = sums[[0, 1, 2 + BLEU_ORDER]]
    scores = Scores()
    scores.add_estimate("wer", 100 * divide_or_nan(edit_count, reference_length))
    scores.add_estimate("bleu", np.array([_compute_bleu(*column) for column in sums[1:].T.tolist()]))
    scores.update(
        utterances=len(references),
        missing=missing_count,
        extra=len(hypotheses.keys() - references.keys()),
        edits=int(edit_count[0]),
        reference_units=int(reference_length[0]),
        hypothesis_units=int(hypothesis_length[0]),
    )
    return scores


def count_edits(references: Iterable[Tokens], hypotheses: Iterable[Tokens]) -> np.ndarray:
    """Return `(pairs, 3)`: the edit distance, and the lengths of each of `references` and `hypotheses`."""
    batches = _batch_pairs(references, hypotheses)
    rows = [np.column_stack([_compute_edit_distances(pairs), pairs.lengths.reshape(-1, 2)]) for pairs in batches]
    return np.vstack(rows) if rows else np.zeros((0, 3), np.int64)


def compute_error_rate(references: Iterable[Tokens], hypotheses: Iterable[Tokens]) -> float:
    """Return the corpus error rate of `hypotheses` in percent. Empty `references` count as one token in total."""
    edit_count, reference_length, _ = count_edits(references, hypotheses).sum(axis=0).tolist()
    return 100 * edit_count / max(reference_length, 1)


def bootstrap_error_rate(
    references: Iterable[Tokens], hypotheses: Iterable[Tokens], clusters: np.ndarray
) -> np.ndarray:
    """Return the corpus error rate in percent, followed by its value in each bootstrap resample.

    Args:
        references: One sequence per utterance.
        hypotheses: One sequence per utterance, in the same order.
        clusters: The bootstrap cluster of each utterance.
    """
    edit_count, reference_length, _ = bootstrap_sums(count_edits(references, hypotheses), clusters)
    return 100 * divide_or_nan(edit_count, reference_length)


def _batch_pairs(references: Iterable[Tokens], hypotheses: Iterable[Tokens]) -> Iterator[PackedSequences]:
    """Yield batches with the references at even indices and their hypotheses at odd indices."""
    sequences = chain.from_iterable(zip(references, hypotheses, strict=True))
    while batch := list(islice(sequences, 2 * PAIRS_PER_BATCH)):
        yield PackedSequences.from_sequences(batch)


def _compute_pair_statistics(pairs: PackedSequences) -> np.ndarray:
    """Return one row per pair: edit distance, reference length, n-gram matches by order, n-gram totals by order."""
    pair_count = len(pairs.lengths) // 2
    matches = []
    for ngram_ids, sequence_ids, counts in pairs.count_ngrams():
        # The rows are sorted, so an n-gram that occurs in both sequences of a pair has two adjacent rows.
        is_match = (ngram_ids[1:] == ngram_ids[:-1]) & (sequence_ids[1:] // 2 == sequence_ids[:-1] // 2)
        clipped_counts = np.minimum(counts[1:], counts[:-1])[is_match]
        matches.append(np.bincount(sequence_ids[1:][is_match] // 2, clipped_counts, pair_count))
    totals = np.maximum(pairs.lengths[1::2, None] - np.arange(BLEU_ORDER), 0)
    return np.column_stack([_compute_edit_distances(pairs), pairs.lengths[::2], *matches, totals])


def _compute_edit_distances(pairs: PackedSequences) -> list[int]:
    strings = pairs.to_strings()
    # Unlike map, a comprehension handles Ctrl-C between pairs.
    return [Levenshtein.distance(first, second) for first, second in zip(strings[::2], strings[1::2], strict=True)]


def _compute_bleu(reference_length: float, *ngram_counts: float) -> float:
    if not reference_length > 0:
        return np.nan
    matches = list(map(int, ngram_counts[:BLEU_ORDER]))
    totals = list(map(int, ngram_counts[BLEU_ORDER:]))
    # The effective order matters only when no hypothesis has four units: identical tables then still score 100.
    bleu = BLEU.compute_bleu(
        matches, totals, totals[0], int(reference_length), smooth_method="exp", effective_order=True
    )
    return round(bleu.score, 10)
