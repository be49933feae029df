"""The de-tokenizer's input format: an integer matrix `(units + 1, 4)`, with a start row and one row per unit."""

from collections.abc import Sequence

import numpy as np

from istp_cli.utils.units import Units

# The unit id, 1 if a T2U predicted it, its duration in mel frames, and the duration of the pause after it.
UNIT_COLUMN, FROM_TEXT_COLUMN, DURATION_COLUMN, PAUSE_COLUMN = range(4)


def build_unit_inputs(units: Units, from_text: bool, durations: np.ndarray | None = None) -> np.ndarray:
    """Return the input matrix of a unit sequence.

    Args:
        units: Deduplicated unit ids.
        from_text: Whether a T2U predicted the units.
        durations: For training, each row's duration and pause in mel frames, `(units + 1, 2)`.
    """
    rows = np.zeros((len(units) + 1, 4), np.int64)
    rows[1:, UNIT_COLUMN] = units
    rows[:, FROM_TEXT_COLUMN] = from_text
    if durations is not None:
        rows[:, DURATION_COLUMN:] = durations
    return rows


def build_clause_inputs(clauses: Sequence[Units]) -> np.ndarray:
    """Return the input matrix of a sentence, with a forced pause between its clauses.

    Args:
        clauses: Each clause's deduplicated units, as predicted by a T2U.
    """
    rows = build_unit_inputs(np.concatenate(clauses), from_text=True)
    rows[np.cumsum([len(units) for units in clauses[:-1]], dtype=int), PAUSE_COLUMN] = 1
    return rows
