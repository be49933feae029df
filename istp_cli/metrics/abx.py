"""The triphone ABX error rate of discrete units, as in ZeroSpeech, without subsampling."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from istp_cli.errors import TableError
from istp_cli.metrics.alignments import LABEL_RATE_HZ, AlignedUnits, join_alignments
from istp_cli.metrics.bootstrap import MIN_SPEAKERS, Scores, bootstrap_sums, check_speakers, divide_or_nan
from istp_cli.metrics.dtw import compute_dtw_distances
from istp_cli.metrics.sequences import Tokens
from istp_cli.progress import Progress

SILENCE_LABELS = ("sil", "sp", "spn", "nsn", "<eps>")
# The cost is quadratic in the amount of speech. This is about 20 hours at 50 Hz.
MAX_DTW_CELLS = 10**11
PAIRS_PER_BATCH = 1 << 22
TRIPLETS_PER_BATCH = 1 << 24


@dataclass(frozen=True)
class _Triphones:
    """One entry per triphone, sorted by context (the two outer phones), then speaker, then center phone."""

    contexts: np.ndarray
    speakers: np.ndarray
    phones: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True)
class _TriphoneGroup:
    """Triphone indices: one speaker's in one context, and every X that can be compared with them."""

    targets: np.ndarray
    queries: np.ndarray


def compute_abx(
    units: Mapping[str, Tokens],
    alignments: Mapping[str, Tokens],
    utt2spk: Mapping[str, str],
    silence_labels: Collection[str] = SILENCE_LABELS,
) -> Scores:
    """Compute `across_speaker` and `within_speaker` ABX error rates, in percent.

    Args:
        units: One unit per frame, at any constant frame rate.
        alignments: One phone label per 10 ms.
        utt2spk: Each utterance's speaker.
        silence_labels: Triphones that contain one of these labels, in any case, are excluded.
    """
    aligned = join_alignments(units, alignments)
    check_speakers(aligned.keys, utt2spk)
    speaker_names, speakers = np.unique([utt2spk[key] for key in aligned.keys], return_inverse=True)
    triphones = _find_triphones(aligned, speakers, silence_labels)
    cell_count = 0
    for group in _iterate_groups(triphones):
        cell_count += int(triphones.lengths[group.queries].sum()) * int(triphones.lengths[group.targets].sum())
        if cell_count > MAX_DTW_CELLS:
            raise TableError(
                f"ABX on {len(triphones.phones):,} triphones needs more than the limit of {MAX_DTW_CELLS:.0e} DTW "
                "cells. Score a subset of at most 10 hours."
            )

    unit_ids = aligned.units.tokens.astype(np.min_scalar_type(aligned.units.tokens.max()))
    cell_rows = [np.zeros((0, 6))]
    with Progress("ABX", cell_count) as progress:
        for groups in _batch_groups(_iterate_groups(triphones)):
            queries = np.concatenate([np.repeat(group.queries, len(group.targets)) for group in groups])
            targets = np.concatenate([np.tile(group.targets, len(group.queries)) for group in groups])
            distances = compute_dtw_distances(unit_ids, triphones.starts, triphones.lengths, queries, targets)
            ends = np.cumsum([len(group.queries) * len(group.targets) for group in groups])
            for group, matrix in zip(groups, np.split(distances, ends[:-1]), strict=True):
                cell_rows.append(_score_group(triphones, group, matrix.reshape(len(group.queries), -1)))
            progress.advance(int(triphones.lengths[queries] @ triphones.lengths[targets]))

    cells = np.concatenate(cell_rows)
    scores = Scores()
    for key, is_within in (("across_speaker", 0), ("within_speaker", 1)):
        scores.add_estimate(key, 100 * _average_cells(cells[cells[:, 0] == is_within, 1:]), recenter=True)
    scores.update(
        frame_rate=float(aligned.frame_rate),
        triphones=len(triphones.phones),
        speakers=len(speaker_names),
        utterances=len(aligned.keys),
        without_alignment=len(units) - len(aligned.keys),
    )
    return scores


def _find_triphones(aligned: AlignedUnits, speakers: np.ndarray, silence_labels: Collection[str]) -> _Triphones:
    labels = aligned.labels.tokens
    boundaries = np.append(_find_run_starts(labels, aligned.labels.sequence_ids), len(labels))
    phones = labels[boundaries[:-1]]
    utterances = aligned.labels.sequence_ids[boundaries[:-1]]
    silence_names = {label.casefold() for label in silence_labels}
    silence_ids = [index for name, index in aligned.label_index.items() if str(name).casefold() in silence_names]
    is_speech = ~np.isin(phones, silence_ids)
    is_triphone = (utterances[:-2] == utterances[2:]) & is_speech[:-2] & is_speech[1:-1] & is_speech[2:]
    left_indices = np.flatnonzero(is_triphone)
    utterances = utterances[left_indices]
    onsets = boundaries[left_indices] - aligned.labels.offsets[utterances]
    offsets = boundaries[left_indices + 3] - aligned.labels.offsets[utterances]

    # A triphone has the frames whose midpoints lie in [onset, offset]. Integer arithmetic keeps ties exact.
    numerator, denominator = (aligned.frame_rate / LABEL_RATE_HZ).as_integer_ratio()
    starts = -((denominator - 2 * numerator * onsets) // (2 * denominator))
    ends = (2 * numerator * offsets - denominator) // (2 * denominator) + 1
    ends = np.minimum(ends, aligned.units.lengths[utterances])
    contexts = phones[left_indices] * (labels.max() + 1) + phones[left_indices + 2]
    columns = (
        contexts,
        speakers[utterances],
        phones[left_indices + 1],
        starts + aligned.units.offsets[utterances],
        ends - starts,
    )
    order = np.lexsort(columns[2::-1])
    order = order[(ends > starts)[order]]
    return _Triphones(*(column[order] for column in columns))


def _find_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return the indices at which any of the nonnegative `columns` changes, starting with 0."""
    return np.flatnonzero(np.any([np.diff(column, prepend=-1) != 0 for column in columns], axis=0))


def _iterate_groups(triphones: _Triphones) -> Iterator[_TriphoneGroup]:
    for start, end in pairwise([*_find_run_starts(triphones.contexts), len(triphones.contexts)]):
        phones = triphones.phones[start:end]
        order = np.argsort(phones, kind="stable")
        sorted_phones = phones[order]
        for low, high in pairwise([*_find_run_starts(triphones.speakers[start:end]), end - start]):
            if phones[low] != phones[high - 1]:
                is_target_phone = np.bincount(phones[low:high], minlength=sorted_phones[-1] + 1) > 0
                yield _TriphoneGroup(
                    np.arange(start + low, start + high), start + order[is_target_phone[sorted_phones]]
                )


def _batch_groups(groups: Iterator[_TriphoneGroup]) -> Iterator[Sequence[_TriphoneGroup]]:
    batch = []
    pair_count = 0
    for group in groups:
        batch.append(group)
        pair_count += len(group.queries) * len(group.targets)
        if pair_count >= PAIRS_PER_BATCH:
            yield batch
            batch = []
            pair_count = 0
    if batch:
        yield batch


def _score_group(triphones: _Triphones, group: _TriphoneGroup, distances: np.ndarray) -> np.ndarray:
    """Score the cells of one group, given `distances` of shape `(queries, targets)`.

    A cell is all triplets with the same context, phone of A, phone of B, speaker of A and B, and speaker of X.
    Returns rows of (is_within, speaker, phone of A, phone of B, sum of cell error rates, cell count).
    """
    speaker = triphones.speakers[group.targets[0]]
    query_phones = triphones.phones[group.queries]
    query_speakers = triphones.speakers[group.queries]
    phones, target_starts, target_ids, target_counts = np.unique(
        triphones.phones[group.targets], return_index=True, return_inverse=True, return_counts=True
    )
    query_ids = np.searchsorted(phones, query_phones)
    # The NaN drops the triplets in which X is A itself.
    distances = np.where(group.queries[:, None] == group.targets, np.nan, distances)
    is_a = (query_ids[:, None] == target_ids) & ~np.isnan(distances)
    x_indices, a_indices = np.nonzero(is_a)

    # For each X and phone of B, sum sign(d(X, A) - d(X, B)) over all A and B. A tie then counts as half an error.
    signs = np.zeros((len(group.queries), len(phones)))
    batch_size = max(1, TRIPLETS_PER_BATCH // len(group.targets))
    for start in range(0, len(x_indices), batch_size):
        x_batch = x_indices[start : start + batch_size]
        a_batch = a_indices[start : start + batch_size]
        triplet_signs = np.sign(distances[x_batch, a_batch, None] - distances[x_batch])
        signs_by_phone = np.add.reduceat(triplet_signs, target_starts, axis=1)
        x_starts = _find_run_starts(x_batch)
        signs[x_batch[x_starts]] += np.add.reduceat(signs_by_phone, x_starts)

    cell_starts = _find_run_starts(query_phones, query_speakers)
    triplet_counts = np.add.reduceat(is_a.sum(axis=1), cell_starts)[:, None] * target_counts
    errors = 0.5 + 0.5 * divide_or_nan(np.add.reduceat(signs, cell_starts), triplet_counts)
    a_ids = query_ids[cell_starts]
    is_within = query_speakers[cell_starts] == speaker
    cells, b_ids = np.nonzero((triplet_counts > 0) & (a_ids[:, None] != np.arange(len(phones))))
    shape = 2, len(phones), len(phones)
    bins = np.ravel_multi_index((is_within[cells].astype(np.intp), a_ids[cells], b_ids), shape)
    sums = np.bincount(bins, errors[cells, b_ids])
    counts = np.bincount(bins)
    (nonempty_bins,) = counts.nonzero()
    conditions, a_ids, b_ids = np.unravel_index(nonempty_bins, shape)
    speakers = np.full(len(nonempty_bins), speaker)
    return np.column_stack(
        [conditions, speakers, phones[a_ids], phones[b_ids], sums[nonempty_bins], counts[nonempty_bins]]
    )


def _average_cells(rows: np.ndarray) -> np.ndarray:
    """Average over cells, then speakers, then ordered phone pairs. Returns the estimate and its bootstrap resamples.

    `rows` are (speaker, phone of A, phone of B, sum of cell error rates, cell count).
    """
    if not len(rows):
        return np.array([np.nan])
    speakers = np.unique(rows[:, 0], return_inverse=True)[1]
    pairs = np.unique(rows[:, 1] * (rows[:, 2].max() + 1) + rows[:, 2], return_inverse=True)[1]
    sums, counts = np.zeros((2, speakers.max() + 1, pairs.max() + 1))
    np.add.at(sums, (speakers, pairs), rows[:, 3])
    np.add.at(counts, (speakers, pairs), rows[:, 4])
    # With fewer than MIN_SPEAKERS speakers, all form one cluster, which gives no interval.
    clusters = np.arange(len(sums)) * (len(sums) >= MIN_SPEAKERS)
    totals, speaker_counts = (bootstrap_sums(values, clusters) for values in (sums / counts.clip(min=1), counts > 0))
    return divide_or_nan((totals / speaker_counts.clip(min=1)).sum(axis=0), (speaker_counts > 0).sum(axis=0))
