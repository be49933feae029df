"""Forced alignment of phones and units."""

from functools import cache

import numpy as np
import pytest
from scipy import signal

from istp_cli.audio.forced_aligner import (
    PAUSE_COST,
    ForcedAligner,
    UnitAligner,
    compute_run_length_durations,
    decode_viterbi,
)
from istp_cli.audio.mfcc import compute_mfcc


def find_reference_path(scores, gaussians):
    """Return the best state sequence, by recursion over the HMM's arcs."""
    final_state = len(gaussians) - 1

    @cache
    def find_best_prefix(frame_index, state):
        if frame_index == 0:
            return (scores[0, gaussians[state]] if state < 2 else -np.inf), (state,)
        arcs = [(state, 0), (state - 1, PAUSE_COST * (state % 3 == 0 and state != final_state))]
        arcs += [(state - 2, 0)] if state % 3 == 1 else []
        score, path = max(
            (
                find_best_prefix(frame_index - 1, source_state)[0] - cost,
                find_best_prefix(frame_index - 1, source_state)[1],
            )
            for source_state, cost in arcs
            if source_state >= 0
        )
        return score + scores[frame_index, gaussians[state]], (*path, state)

    return max(find_best_prefix(len(scores) - 1, final_state), find_best_prefix(len(scores) - 1, final_state - 1))[1]


@pytest.mark.parametrize("seed", range(10))
def test_batched_viterbi_matches_recursive_reference(seed):
    rng = np.random.default_rng(seed)
    phone_counts = rng.integers(1, 5, 6)
    gaussians = [rng.permutation(13)[: 3 * phone_count + 1] for phone_count in phone_counts]
    scores = [
        rng.normal(0, 30, (2 * phone_count + rng.integers(0, 15), 13)).astype("f") for phone_count in phone_counts
    ]
    assert [tuple(path) for path in decode_viterbi(scores, gaussians)] == list(
        map(find_reference_path, scores, gaussians)
    )


def test_flat_start_training_recovers_boundaries_and_pauses():
    rng = np.random.default_rng(0)
    features = []
    transcripts = []
    expected = []
    bands = [signal.butter(2, (low, 1.5 * low), "bandpass", fs=16000) for low in (200, 500, 1000, 2200, 4500)]
    for _ in range(40):
        phones = np.cumsum(rng.integers(1, 5, 8)) % 5 + 1
        phone_indices = np.repeat([-1, 0, 1, 2, 3, -1, 4, 5, 6, 7, -1], rng.integers(4, 14, 11))
        band_noises = np.array([signal.lfilter(*band, rng.normal(size=320 * len(phone_indices))) for band in bands])
        speech = band_noises[np.repeat(phones[phone_indices] - 1, 320), np.arange(band_noises.shape[1])]
        features.append(
            compute_mfcc((speech * np.repeat(phone_indices >= 0, 320) + rng.normal(0, 1e-3, len(speech))).astype("f"))
        )
        transcripts.append(phones)
        expected.append(phone_indices[:-1])
    actual = ForcedAligner.train(features, transcripts, 5).align(features, transcripts)
    assert np.mean(np.concatenate(actual) == np.concatenate(expected)) > 0.88


def test_unit_durations_are_within_one_frame_of_ground_truth():
    rng = np.random.default_rng(0)
    unit_spectra = rng.normal(2, 1.5, (6, 20))
    mels = []
    sequences = []
    expected = []
    for _ in range(40):
        order = rng.permutation(6)
        durations = np.column_stack([np.append(0, rng.integers(4, 10, 6)), [6, 0, 0, 12, 0, 0, 6]])
        rows = np.stack([unit_spectra[np.append(0, order)], np.full((7, 20), -4)], axis=1).reshape(-1, 20)
        mels.append((rows.repeat(durations.ravel(), axis=0) + rng.normal(0, 0.5, (durations.sum(), 20))).astype("f"))
        sequences.append(100 * order)
        expected.append(durations)
    aligner = UnitAligner.train(mels, sequences)
    actual = np.array(aligner.compute_durations(mels, sequences)).reshape(40, -1).cumsum(axis=1)
    assert np.abs(actual - np.array(expected).reshape(40, -1).cumsum(axis=1)).mean() < 1
    assert aligner.compute_durations(mels[:1], [np.array([7, 999])])[0].sum() == len(mels[0])


def test_run_length_durations_sum_to_mel_frame_count():
    assert compute_run_length_durations(np.array([5, 5, 9, 5]), 2.5, 11).tolist() == [[0, 0], [5, 0], [3, 0], [3, 0]]
