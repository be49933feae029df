"""Phone-normalized mutual information (PNMI): I(phone; unit) / H(phone), over frames."""

from collections.abc import Sequence

import numpy as np

from istp_cli.metrics.alignments import EDGE_FRAMES, RELATIVE_LENGTH_TOLERANCE, AlignedUnits
from istp_cli.metrics.bootstrap import bootstrap_entropy, count_by_cluster, divide_or_nan

# A table has a constant frame rate if this fraction of its lengths is proportional to the durations.
MIN_PROPORTIONAL_FRACTION = 0.95


def compute_pnmi(units: Sequence[np.ndarray], phones: Sequence[np.ndarray], clusters: np.ndarray) -> np.ndarray:
    """Return the PNMI in percent, followed by its value in each bootstrap resample.

    Args:
        units: Each utterance's frame-level units, at any frame rate.
        phones: Each utterance's frame-level phone ids, at any frame rate.
        clusters: The bootstrap cluster of each utterance.
    """
    resampled_units = [
        frame_units[get_frame_indices(np.arange(len(labels)) + 0.5, len(labels), len(frame_units))]
        for frame_units, labels in zip(units, phones, strict=True)
    ]
    sequence_ids = np.repeat(np.arange(len(phones)), list(map(len, phones)))
    unit_ids = _to_dense_ids(np.concatenate(resampled_units))
    phone_ids = _to_dense_ids(np.concatenate(phones))
    return _compute_frame_pnmi(unit_ids, phone_ids, sequence_ids, clusters)


def compute_aligned_pnmi(aligned: AlignedUnits, clusters: np.ndarray) -> np.ndarray:
    """As `compute_pnmi`, over the 10 ms labels of `aligned`. `clusters` has each utterance's bootstrap cluster."""
    return _compute_frame_pnmi(*aligned.pair_frames(), clusters)


def _compute_frame_pnmi(
    unit_ids: np.ndarray, phone_ids: np.ndarray, sequence_ids: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    pair_ids = _to_dense_ids(unit_ids * (phone_ids.max() + 1) + phone_ids)
    unit_entropy, phone_entropy, joint_entropy = (
        bootstrap_entropy(count_by_cluster(ids, sequence_ids, clusters))[0] for ids in (unit_ids, phone_ids, pair_ids)
    )
    return 100 * divide_or_nan(np.maximum(unit_entropy + phone_entropy - joint_entropy, 0), phone_entropy)


def get_frame_indices(times: np.ndarray, duration: int, num_frames: int) -> np.ndarray:
    """Map `times` to frame indices, in an utterance of `num_frames` frames. `duration` has the unit of `times`."""
    return (times * num_frames / duration).astype(np.intp)


def has_constant_frame_rate(lengths: np.ndarray, seconds: np.ndarray) -> bool:
    """Return whether the sequence `lengths` are proportional to the durations in `seconds`.

    That holds for frame-level units, and not for deduplicated ones.
    """
    expected_lengths = seconds * lengths.sum() / max(seconds.sum(), 1e-9)
    is_proportional = np.abs(lengths - expected_lengths) <= EDGE_FRAMES + RELATIVE_LENGTH_TOLERANCE * expected_lengths
    return bool(np.mean(is_proportional) >= MIN_PROPORTIONAL_FRACTION)


def _to_dense_ids(tokens: np.ndarray) -> np.ndarray:
    return np.unique(tokens, return_inverse=True)[1]
