"""Cluster bootstrap confidence intervals and paired tests.

Each metric is a function of sums. The sums are arrays of length `1 + NUM_RESAMPLES`, with the observed data at index 0,
so one vectorized expression gives the estimate and all its resamples. The resamples depend only on the number of
clusters, so any two systems that were scored on the same utterances are paired.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from istp_cli.errors import TableError

NUM_RESAMPLES = 1000
# Resampling fewer speakers gives too narrow an interval, so utterances are resampled instead.
MIN_SPEAKERS = 8
# Clusters beyond this number are merged, which does not change the variance of a sum.
MAX_CLUSTERS = 1000
COLUMNS_PER_BATCH = 4096


class Scores(dict[str, Any]):
    """Values by metric key. `resampled` holds the bootstrap resamples of those that have a confidence interval."""

    def __init__(self, **values: Any) -> None:
        super().__init__(values)
        self.resampled: dict[str, np.ndarray] = {}

    def add_estimate(self, key: str, values: np.ndarray, recenter: bool = False) -> None:
        """Store a metric's estimate and its resamples.

        Args:
            key: The metric's key.
            values: The estimate, followed by its resamples. A non-finite estimate is stored as None.
            recenter: Shift the resamples' mean onto the estimate, for a metric that duplicate clusters bias.
        """
        self[key] = float(values[0]) if np.isfinite(values[0]) else None
        if self[key] is not None and np.isfinite(values[1:]).any():
            self.resampled[key] = values[1:] + (values[0] - np.nanmean(values[1:]) if recenter else 0)

    def merge_scores(self, other: "Scores", *keys: str) -> None:
        """Copy the values and resamples of `keys` from `other`, or all of them if no key is given."""
        for key in keys or other:
            self[key] = other[key]
            if key in other.resampled:
                self.resampled[key] = other.resampled[key]

    def to_dict(self) -> dict[str, Any]:
        """Return the values as JSON data, with their 95% confidence intervals under `intervals`."""
        return {**self, "intervals": {key: _compute_interval(values) for key, values in self.resampled.items()}}


class PairedDifference(TypedDict):
    """The first system's value minus the second's, its 95% confidence interval, and the two-sided p-value."""

    difference: float
    interval: list[float]
    p: float


class PairedTest(PairedDifference):
    """A paired test as results.json stores it. `figure` is the metric's key."""

    first: str
    second: str
    figure: str


def run_paired_test(first: Scores, second: Scores, key: str) -> PairedDifference:
    """Test whether `first` and `second`, which were scored on the same clusters, differ in the metric `key`."""
    differences = first.resampled[key] - second.resampled[key]
    differences = differences[np.isfinite(differences)]
    tail_count = min((differences <= 0).sum(), (differences >= 0).sum())
    p_value = min(1.0, 2 * (int(tail_count) + 1) / (len(differences) + 1))
    return {"difference": first[key] - second[key], "interval": _compute_interval(differences), "p": p_value}


def run_paired_tests(scores_by_system: Mapping[str, Scores]) -> list[PairedTest]:
    """Test every pair of systems in `scores_by_system` on every metric for which both have resamples."""
    return [
        {"first": first_name, "second": second_name, "figure": key, **run_paired_test(first, second, key)}
        for (first_name, first), (second_name, second) in combinations(scores_by_system.items(), 2)
        for key in first.resampled
        if key in second.resampled and np.isfinite(first.resampled[key] - second.resampled[key]).any()
    ]


def assign_bootstrap_clusters(keys: Sequence[str], utt2spk: Mapping[str, str] | None = None) -> np.ndarray:
    """Return the cluster index of each utterance.

    Args:
        keys: Utterance keys.
        utt2spk: With `MIN_SPEAKERS` speakers or more, a cluster is a speaker. Otherwise it is an utterance.
    """
    if utt2spk is not None:
        check_speakers(keys, utt2spk)
    speakers = [utt2spk[key] for key in keys] if utt2spk else []
    labels = speakers if len(set(speakers)) >= MIN_SPEAKERS else keys
    cluster_indices = {label: index % MAX_CLUSTERS for index, label in enumerate(sorted(set(labels)))}
    return np.array([cluster_indices[label] for label in labels], np.intp)


def check_speakers(keys: Sequence[str], utt2spk: Mapping[str, str]) -> None:
    """Raise TableError if one of `keys` is missing from `utt2spk`."""
    if missing_keys := [key for key in keys if key not in utt2spk]:
        raise TableError(f"utterance {missing_keys[0]} has no speaker. Add it to utt2spk, or score without that table.")


def bootstrap_sums(rows: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Sum each column over the observed data and over each resample.

    Args:
        rows: `(utterances, columns)`.
        clusters: `(utterances,)`, from `assign_bootstrap_clusters`.

    Returns:
        `(columns, 1 + NUM_RESAMPLES)`.
    """
    weights = _draw_cluster_weights(clusters.max(initial=-1) + 1)
    return np.array([weights @ np.bincount(clusters, column, weights.shape[1]) for column in rows.T])


def bootstrap_entropy(counts: sparse.csc_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute unigram statistics from `counts`, of shape `(clusters, vocabulary)`.

    Returns:
        The entropy in bits, the token count and the distinct token count, each `(1 + NUM_RESAMPLES,)`.
    """
    weights = np.ascontiguousarray(_draw_cluster_weights(counts.shape[0]).T)
    token_count, distinct_count, weighted_logs = np.zeros((3, 1 + NUM_RESAMPLES))
    for start in range(0, counts.shape[1], COLUMNS_PER_BATCH):
        sums = counts[:, start : start + COLUMNS_PER_BATCH].T @ weights
        token_count += sums.sum(axis=0)
        distinct_count += (sums > 0).sum(axis=0)
        weighted_logs += np.einsum("ij,ij->j", sums, np.log2(np.maximum(sums, 1)))
    entropy = np.log2(np.maximum(token_count, 1)) - divide_or_nan(weighted_logs, token_count)
    entropy = np.where(distinct_count == 1, 0, entropy)
    return entropy, token_count, np.where(np.isnan(token_count), np.nan, distinct_count)


def count_by_cluster(tokens: np.ndarray, sequence_ids: np.ndarray, clusters: np.ndarray) -> sparse.csc_array:
    """Return token counts of shape `(clusters, vocabulary)`.

    Args:
        tokens: `(tokens,)`, dense token ids.
        sequence_ids: `(tokens,)`, the utterance index of each token.
        clusters: `(utterances,)`, the cluster index of each utterance.
    """
    shape = clusters.max(initial=-1) + 1, tokens.max(initial=0) + 1
    return sparse.csc_array((np.ones(len(tokens)), (clusters[sequence_ids], tokens)), shape=shape)


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return `numerator / denominator`, with NaN where `denominator` is 0."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


@lru_cache(maxsize=8)
def _draw_cluster_weights(cluster_count: int) -> np.ndarray:
    """Return how often each cluster occurs in the data and in each resample: `(1 + NUM_RESAMPLES, clusters)`."""
    if cluster_count < 2:
        # One cluster gives no variance estimate.
        return np.vstack([np.ones(cluster_count), np.full((NUM_RESAMPLES, cluster_count), np.nan)])
    probabilities = np.full(cluster_count, 1 / cluster_count)
    draws = np.random.default_rng(0).multinomial(cluster_count, probabilities, NUM_RESAMPLES)
    return np.vstack([np.ones(cluster_count), draws])


def _compute_interval(resamples: np.ndarray) -> list[float]:
    return np.nanpercentile(resamples, [2.5, 97.5]).tolist()
