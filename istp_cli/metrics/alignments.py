"""Joining frame-level units with reference phone alignments."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from istp_cli.errors import TableError
from istp_cli.metrics.sequences import PackedSequences, TokenIndex, Tokens

LABEL_RATE_HZ = 100
# Encoders pad or drop this many frames at the ends of an utterance.
EDGE_FRAMES = 2
RELATIVE_LENGTH_TOLERANCE = 0.02


@dataclass(frozen=True)
class AlignedUnits:
    """The utterances that have both units and an alignment, in key order, as dense integer ids."""

    keys: list[str]
    units: PackedSequences
    labels: PackedSequences
    label_index: TokenIndex
    frame_rate: Fraction
    """Units per second."""

    def pair_frames(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the unit, the label and the utterance index of each 10 ms. Labels after the last unit are dropped."""
        utterances = self.labels.sequence_ids
        rate = self.frame_rate / LABEL_RATE_HZ
        label_indices = np.arange(len(utterances)) - self.labels.offsets[utterances]
        frames = (2 * label_indices + 1) * rate.numerator // (2 * rate.denominator)
        has_unit = frames < self.units.lengths[utterances]
        unit_indices = (self.units.offsets[utterances] + frames)[has_unit]
        return self.units.tokens[unit_indices], self.labels.tokens[has_unit], utterances[has_unit]


def join_alignments(units: Mapping[str, Tokens], alignments: Mapping[str, Tokens]) -> AlignedUnits:
    """Join two tables by key, and infer the units' frame rate from their lengths.

    Args:
        units: One unit per frame, at any constant frame rate.
        alignments: One phone label per 10 ms.
    """
    keys = sorted(key for key in units.keys() & alignments.keys() if len(alignments[key]))
    if not keys:
        raise TableError("the units and the alignments have no utterance in common. Use the same keys in both.")
    label_index = TokenIndex()
    packed_units = PackedSequences.from_sequences([units[key] for key in keys])
    labels = PackedSequences.from_sequences([alignments[key] for key in keys], label_index)
    seconds = labels.lengths / LABEL_RATE_HZ
    frame_rate = _infer_frame_rate(packed_units.lengths, seconds)
    expected_lengths = seconds * float(frame_rate)
    tolerances = EDGE_FRAMES + 1 + RELATIVE_LENGTH_TOLERANCE * expected_lengths
    excess = np.abs(packed_units.lengths - expected_lengths) - tolerances
    worst_index = int(excess.argmax())
    if excess[worst_index] > 0:
        raise TableError(
            f"utterance {keys[worst_index]} has {packed_units.lengths[worst_index]} units, but its alignment of "
            f"{seconds[worst_index]:.2f} s needs {expected_lengths[worst_index]:.0f} at the table's mean rate of "
            f"{float(frame_rate):.4g} Hz. Give one unit per frame, without deduplication, and one phone label per "
            "10 ms of the same audio."
        )
    if not len(packed_units.tokens):
        raise TableError("every aligned utterance has zero units. Give one unit per frame.")
    return AlignedUnits(keys, packed_units, labels, label_index, frame_rate)


def _infer_frame_rate(frame_counts: np.ndarray, seconds: np.ndarray) -> Fraction:
    """Edge frames bias the mean rate, so prefer a multiple of 10 ms or a whole number of Hz if it fits."""
    mean_rate = max(int(frame_counts.sum()), 1) / seconds.sum()
    for rate in (Fraction(LABEL_RATE_HZ, max(1, round(LABEL_RATE_HZ / mean_rate))), Fraction(round(mean_rate))):
        if rate and np.median(np.abs(frame_counts - seconds * float(rate))) <= EDGE_FRAMES:
            return rate
    return Fraction(mean_rate).limit_denominator(1000)
