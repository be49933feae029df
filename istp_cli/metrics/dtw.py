"""Dynamic time warping (DTW) between many short unit sequences, vectorized over the pairs."""

import numpy as np

# Keeps the working arrays of one batch in the CPU cache.
BATCH_FRAMES = 1 << 17


def compute_dtw_distances(
    units: np.ndarray, starts: np.ndarray, lengths: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return, for each pair of segments, the mismatched frames on the best path divided by the path's length.

    Args:
        units: `(frames,)`, the unit ids that all segments index.
        starts: `(segments,)`, each segment's first frame.
        lengths: `(segments,)`, each segment's frame count, at least 1.
        first: `(pairs,)`, the segment index on the first axis of each pair's lattice.
        second: `(pairs,)`, the segment index on the second axis.
    """
    distinct_lengths, length_ids = np.unique(lengths, return_inverse=True)
    shape_count = len(distinct_lengths) ** 2
    # NumPy sorts 16-bit integers in linear time.
    shape_ids = (length_ids[first] * len(distinct_lengths) + length_ids[second]).astype(np.min_scalar_type(shape_count))
    order = np.argsort(shape_ids, kind="stable")
    distances = np.empty(len(order), np.float32)
    for pairs in np.split(order, np.flatnonzero(np.diff(shape_ids[order])) + 1):
        rows, columns = np.arange(lengths[first[pairs[0]]]), np.arange(lengths[second[pairs[0]]])
        for batch in np.array_split(pairs, min(len(pairs), 1 + len(pairs) * len(rows) // BATCH_FRAMES)):
            distances[batch] = _warp_batch(
                units[starts[first[batch]] + rows[:, None]], units[starts[second[batch]] + columns[::-1, None]]
            )
    return distances


def _warp_batch(first: np.ndarray, reversed_second: np.ndarray) -> np.ndarray:
    """Run DTW on `(n, pairs)` and `(m, pairs)`, one antidiagonal of the lattices at a time.

    A cell is one integer with the bit fields (cost, step priority, path length), so that `minimum` selects the cheapest
    predecessor, breaks ties as fastabx does (diagonal, then left, then up), and carries the path length along.
    """
    (row_count, pair_count), column_count = first.shape, len(reversed_second)
    length_bits = (row_count + column_count).bit_length()
    cost_shift = length_bits + 2
    infinity = (max(row_count, column_count) + 1) << cost_shift
    dtype = np.min_scalar_type(infinity + (1 << cost_shift) - 1).type
    left_priority, up_priority = dtype(1 << length_bits), dtype(2 << length_bits)
    priority_mask, mismatch_cost = ~(left_priority | up_priority), dtype(1 << cost_shift)

    # Row i of the lattice has index i + 1. Index 0 and the rows not yet reached are the boundary.
    before_previous, previous, current = np.full((3, row_count + 1, pair_count), infinity, dtype)
    previous[1] = (first[0] != reversed_second[-1]) * mismatch_cost + dtype(1)
    for diagonal in range(1, row_count + column_count - 1):
        low, high = max(0, diagonal - column_count + 1), min(row_count, diagonal + 1)
        offset = column_count - 1 - diagonal
        cells = current[low + 1 : high + 1]
        np.minimum(previous[low + 1 : high + 1] + left_priority, previous[low:high] + up_priority, out=cells)
        np.minimum(cells, before_previous[low:high], out=cells)
        cells &= priority_mask
        cells += (first[low:high] != reversed_second[offset + low : offset + high]) * mismatch_cost
        cells += dtype(1)
        before_previous, previous, current = previous, current, before_previous
    return (previous[-1] >> cost_shift) / (previous[-1] & (left_priority - dtype(1)))
