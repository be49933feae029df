"""Bitrate and codebook usage of deduplicated units."""

import math
import re
from collections.abc import Mapping

import numpy as np
from scipy import sparse

from istp_cli.errors import TableError
from istp_cli.metrics.bootstrap import (
    Scores,
    assign_bootstrap_clusters,
    bootstrap_entropy,
    bootstrap_sums,
    count_by_cluster,
    divide_or_nan,
)
from istp_cli.metrics.sequences import PackedSequences, TokenIndex, Tokens

UTTERANCES_PER_BATCH = 2000


def bitrate(
    units: Mapping[str, Tokens],
    seconds: Mapping[str, float],
    utt2spk: Mapping[str, str] | None = None,
    vocabulary_size: int | None = None,
) -> Scores:
    """Compute the bitrate of the deduplicated units: by their unigram entropy, and by a uniform code.

    Args:
        units: Units by utterance key.
        seconds: Each utterance's duration.
        utt2spk: Speakers, for the bootstrap.
        vocabulary_size: For `bitrate_uniform`. The default is the largest unit plus one if all units are nonnegative
            integers, and otherwise the number of distinct units.
    """
    for key in units:
        if key not in seconds:
            raise TableError(f"utterance {key} has units but no duration. Add its length in seconds.")
        if not 0 <= seconds[key] < math.inf:
            raise TableError(f"utterance {key} has the duration {seconds[key]}. Give its length in seconds.")
    clusters = assign_bootstrap_clusters(list(units), utt2spk)
    token_index = TokenIndex()
    entropy, unit_count, distinct_count = bootstrap_entropy(_count_units(list(units.values()), clusters, token_index))
    if vocabulary_size is None:
        vocabulary_size = _infer_vocabulary_size({str(token) for token in token_index})
    elif vocabulary_size < distinct_count[0]:
        raise TableError(
            f"there are {distinct_count[0]:.0f} distinct units, more than the vocabulary size of {vocabulary_size}. "
            "Give the vocabulary size of the tokenizer that wrote them."
        )
    (total_seconds,) = bootstrap_sums(np.array([[seconds[key] for key in units]]).T, clusters)
    units_per_second = divide_or_nan(unit_count, total_seconds)
    scores = Scores()
    scores.add_estimate("bitrate", entropy * units_per_second, recenter=True)
    scores.add_estimate("bitrate_uniform", math.log2(max(vocabulary_size, 1)) * units_per_second)
    scores.add_estimate("entropy", entropy, recenter=True)
    scores.add_estimate("units_per_second", units_per_second)
    scores.add_estimate("live_units", distinct_count, recenter=True)
    scores.add_estimate("effective_units", 2**entropy, recenter=True)
    scores.update(
        live_units=int(distinct_count[0]),
        vocabulary_size=vocabulary_size,
        utterances=len(units),
        seconds=math.fsum(seconds[key] for key in units),
    )
    return scores


def _infer_vocabulary_size(tokens: set[str]) -> int:
    if all(re.fullmatch(r"0|[1-9][0-9]{0,17}", token) for token in tokens):
        return max(map(int, tokens), default=-1) + 1
    return len(tokens)


def _count_units(sequences: list[Tokens], clusters: np.ndarray, token_index: TokenIndex) -> sparse.csc_array:
    """Return `(clusters, vocabulary)` counts. Batching bounds the working memory, which is 50 bytes per unit."""
    counts = sparse.csc_array((clusters.max(initial=-1) + 1, 1))
    for start in range(0, len(sequences), UTTERANCES_PER_BATCH):
        batch = PackedSequences.from_sequences(sequences[start : start + UTTERANCES_PER_BATCH], token_index)
        batch = batch.collapse_repeats()
        batch_counts = count_by_cluster(batch.tokens, batch.sequence_ids + start, clusters)
        for matrix in (counts, batch_counts):
            matrix.resize(counts.shape[0], len(token_index) + 1)
        counts += batch_counts
    return counts
