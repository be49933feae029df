"""Detection of defective T2U pseudo-labels, from the units and the transcript alone."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

# A loop is a pattern of two or more units, with at least this many repetitions and this total length.
MIN_LOOP_REPETITIONS = 4
MIN_LOOP_LENGTH = 16
MAX_LOOP_PERIOD = 24
# Leading and trailing silence varies the length of a short sentence by about this many units.
LENGTH_TOLERANCE_UNITS = 6

PseudoLabelDefect = Literal["looping", "truncated", "too long"]


def compute_median_units_per_phone(lengths: Iterable[tuple[int, int]]) -> float:
    """Return the median ratio of the (phone count, unit count) `lengths` with no zero, or 1 if there are none."""
    ratios = [unit_count / phone_count for phone_count, unit_count in lengths if phone_count and unit_count]
    return float(np.median(ratios)) if ratios else 1.0


def find_pseudo_label_defect(
    units: np.ndarray, phones: Sequence[str], units_per_phone: float, max_length_ratio: float
) -> PseudoLabelDefect | None:
    """Return the defect of one pseudo-label, or None.

    Args:
        units: The deduplicated pseudo-label.
        phones: The phones of its transcript.
        units_per_phone: The language's `compute_median_units_per_phone`.
        max_length_ratio: The largest accepted ratio between the actual and the expected length, in either direction.
    """
    # A transcript such as "no, no, no, no" justifies a loop of the corresponding length.
    expected_loop_length = max_length_ratio * units_per_phone * find_longest_loop(np.array(phones))
    if find_longest_loop(units) >= MIN_LOOP_LENGTH + expected_loop_length:
        return "looping"
    expected_length = units_per_phone * len(phones)
    if len(units) + LENGTH_TOLERANCE_UNITS < expected_length / max_length_ratio:
        return "truncated"
    return "too long" if len(units) - LENGTH_TOLERANCE_UNITS > expected_length * max_length_ratio else None


def find_longest_loop(
    tokens: np.ndarray,
    min_repetitions: int = MIN_LOOP_REPETITIONS,
    min_period: int = 2,
    max_period: int = MAX_LOOP_PERIOD,
) -> int:
    """Return the length of the longest span of `tokens` that repeats one pattern, or 0.

    Args:
        tokens: Units or words.
        min_repetitions: The number of times that the pattern must occur consecutively.
        min_period: The length of the shortest pattern.
        max_period: The length of the longest pattern.
    """
    max_length = 0
    for period in range(min_period, min(max_period, len(tokens) // min_repetitions) + 1):
        match_mask = (tokens[period:] == tokens[:-period]).tobytes()
        if b"\1" * period * (min_repetitions - 1) in match_mask:
            max_length = max(max_length, period + max(map(len, match_mask.split(b"\0"))))
    return max_length
