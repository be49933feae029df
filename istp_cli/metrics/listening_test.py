"""Statistics of MOS and AB listening tests."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import TypedDict

import numpy as np
from scipy import stats

MIN_CORRELATION_ITEMS = 3


class MosResult(TypedDict):
    """A system's mean opinion score, its rating count, and Student's 95% interval if it has two ratings or more."""

    mos: float
    ratings: int
    interval: list[float] | None


class MannWhitneyResult(TypedDict):
    """The U statistic of two systems' ratings, and its Bonferroni-corrected p-value."""

    first: str
    second: str
    u: float
    p: float


class PreferenceResult(TypedDict):
    """The vote counts of an AB test, and the binomial test's p-value."""

    for_first: int
    for_second: int
    ties: int
    p: float


class CorrelationResult(TypedDict):
    """Spearman's correlation and its p-value, or None where undefined, and the number of items used."""

    rho: float | None
    p: float | None
    items: int


def compute_mos(ratings_by_system: Mapping[str, Sequence[float]]) -> dict[str, MosResult]:
    """Return the mean opinion score of each system in `ratings_by_system`."""
    results: dict[str, MosResult] = {}
    for system, ratings in ratings_by_system.items():
        mean = float(np.mean(ratings))
        interval = None
        if len(ratings) > 1:
            margin = stats.t.ppf(0.975, len(ratings) - 1) * stats.sem(ratings)
            interval = [mean - margin, mean + margin]
        results[system] = {"mos": mean, "ratings": len(ratings), "interval": interval}
    return results


def run_mann_whitney_tests(ratings_by_system: Mapping[str, Sequence[float]]) -> list[MannWhitneyResult]:
    """Test every pair of systems in `ratings_by_system`."""
    pairs = list(combinations(ratings_by_system, 2))
    results: list[MannWhitneyResult] = []
    for first, second in pairs:
        test = stats.mannwhitneyu(ratings_by_system[first], ratings_by_system[second])
        p_value = min(1.0, float(np.nan_to_num(test.pvalue, nan=1)) * len(pairs))
        results.append({"first": first, "second": second, "u": float(test.statistic), "p": p_value})
    return results


def run_preference_test(votes: Sequence[float]) -> PreferenceResult:
    """Run a binomial test on `votes`: 1 for the first system, -1 for the second. Ties, which are 0, are excluded."""
    first_count = sum(vote > 0 for vote in votes)
    second_count = sum(vote < 0 for vote in votes)
    trial_count = first_count + second_count
    p_value = float(stats.binomtest(first_count, trial_count).pvalue) if trial_count else 1.0
    return {"for_first": first_count, "for_second": second_count, "ties": len(votes) - trial_count, "p": p_value}


def compute_rank_correlation(mean_ratings: Sequence[float], scores: Sequence[float | None]) -> CorrelationResult:
    """Correlate listeners' ratings with an automatic metric. The result is undefined if either is constant.

    Args:
        mean_ratings: The mean rating of each item.
        scores: The metric's value for each item. Items with None are excluded.
    """
    pairs = np.array([mean_ratings, scores], float)
    pairs = pairs[:, ~np.isnan(pairs[1])]
    item_count = pairs.shape[1]
    if item_count < MIN_CORRELATION_ITEMS or not np.ptp(pairs, axis=1).all():
        return {"rho": None, "p": None, "items": item_count}
    result = stats.spearmanr(*pairs)
    return {"rho": float(result.statistic), "p": float(result.pvalue), "items": item_count}
