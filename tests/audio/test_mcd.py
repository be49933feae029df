"""MCD and log-F0 RMSE."""

import numpy as np
import pytest
from scipy.spatial.distance import euclidean

from istp_cli.audio.mcd import compute_log_f0_rmse, compute_mcd, import_analysis_libraries

pytest.importorskip("fastdtw", reason="needs the distortion extra")


def synthesize_vowel(f0_hz, seconds=0.4, sample_rate=22050):
    times_s = np.arange(int(seconds * sample_rate)) / sample_rate
    tone = sum(np.sin(2 * np.pi * f0_hz * harmonic * times_s) / harmonic for harmonic in range(1, 30))
    return np.round(3000 * tone + np.random.default_rng(0).normal(0, 10, len(times_s))).astype(np.int16)


def test_mcd_matches_framewise_reference_on_pcm16():
    sptk = import_analysis_libraries().sptk
    signals = [synthesize_vowel(120), np.pad(synthesize_vowel(150, 0.3), (0, 3000))]
    generated_mcep, reference_mcep = (
        np.array(
            [
                sptk.mcep(samples[start : start + 1024] * sptk.sptk.hamming(1024), 34, 0.45, eps=1e-6, etype=1)
                for start in range(0, len(samples) - 1023, 256)
            ]
        )
        for samples in signals
    )
    path = import_analysis_libraries().dtw(generated_mcep, reference_mcep, dist=euclidean)[1]
    expected = np.mean(
        [10 / np.log(10) * np.sqrt(2) * euclidean(generated_mcep[i], reference_mcep[j]) for i, j in path]
    )
    assert compute_mcd(*(samples / 32768 for samples in signals), 22050) == pytest.approx(expected)


def test_gain_changes_only_c0():
    assert compute_mcd(synthesize_vowel(120) / 32768, synthesize_vowel(120) / 16384, 22050) == pytest.approx(
        10 / np.log(10) * np.sqrt(2) * np.log(2), rel=0.05
    )


def test_log_f0_rmse_equals_log_frequency_ratio():
    assert compute_log_f0_rmse(
        synthesize_vowel(120) / 32768, synthesize_vowel(150, 0.5) / 32768, 22050
    ) == pytest.approx(np.log(1.25), abs=0.01)
    assert np.isnan(compute_log_f0_rmse(np.zeros(10), synthesize_vowel(150) / 32768, 22050))
