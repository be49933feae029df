"""Waveform perturbations and their assignment to utterances."""

import numpy as np
import pytest
from scipy import signal

from istp_cli.audio.augment import (
    ROBUSTNESS_PERTURBATIONS,
    Perturbation,
    plan_robustness_augmentations,
    plan_training_augmentations,
)
from istp_cli.config import AugmentConfig
from istp_cli.utils.keys import PERTURBATIONS

TIMES_S = np.arange(32000) / 16000
TONE = (0.1 * np.sin(2 * np.pi * 440 * TIMES_S)).astype("f")


def find_peak_hz(samples):
    return np.abs(np.fft.rfft(samples, 160000)).argmax() / 10


@pytest.mark.parametrize(("tempo", "semitones"), [(0.8, 0), (1.25, 0), (1, 3), (1, -3), (1.1, -4)])
def test_tempo_and_pitch_change_independently(tempo, semitones):
    burst = TONE * (TIMES_S < 1)
    perturbed = Perturbation(tempo=tempo, semitones=semitones)(burst)
    assert len(perturbed) == round(32000 / tempo)
    assert find_peak_hz(perturbed) == pytest.approx(440 * 2 ** (semitones / 12), rel=0.01)
    assert np.flatnonzero(np.abs(perturbed) > 0.05)[-1] / 16000 == pytest.approx(1 / tempo, abs=0.05)


def test_pink_noise_has_requested_snr_and_slope():
    noise = Perturbation(snr_db=10)(TONE) - TONE
    assert 10 * np.log10(TONE.var() / noise.var()) == pytest.approx(10, abs=0.1)
    frequencies_hz, power = signal.welch(noise, 16000)
    assert np.polyfit(np.log2(frequencies_hz[4:-1]), 10 * np.log10(power[4:-1]), 1)[0] == pytest.approx(-3, abs=0.3)


def test_reverb_has_requested_rt60():
    response = Perturbation(rt60_seconds=0.5)(np.eye(1, 16000, dtype="f")[0])
    decay_db = 10 * np.log10(np.cumsum(response[::-1].astype(float) ** 2)[::-1][800:4000])
    assert -60 / np.polyfit(TIMES_S[800:4000], decay_db, 1)[0] == pytest.approx(0.5, rel=0.1)


def test_telephone_channel_attenuates_outside_passband():
    white_noise = np.random.default_rng(0).normal(0, 0.1, 64000).astype("f")
    frequencies_hz, input_power = signal.welch(white_noise, 16000, nperseg=1024, detrend=False)
    gain_db = 10 * np.log10(
        signal.welch(Perturbation(telephone=True)(white_noise), 16000, nperseg=1024, detrend=False)[1] / input_power
    )
    assert np.abs(gain_db[(frequencies_hz > 500) & (frequencies_hz < 2800)]).max() < 1
    assert gain_db[(frequencies_hz < 120) | (frequencies_hz > 4200)].max() < -35


@pytest.mark.parametrize("length", [0, 1, 399, 5000])
@pytest.mark.parametrize("level", [0, 1])
def test_output_is_in_range_for_short_silent_and_full_scale_input(length, level):
    for _, perturbation in plan_robustness_augmentations(["a"], 0).values():
        perturbed = perturbation(np.sign(TONE[:length]) * level)
        assert len(perturbed) == round(perturbation.get_output_seconds(length / 16000) * 16000)
        assert np.all(np.abs(perturbed) <= 1)


def test_perturbation_depends_only_on_key_and_seed():
    assert tuple(ROBUSTNESS_PERTURBATIONS) == PERTURBATIONS
    spec = plan_robustness_augmentations(["a"], 0)["noise-a"]
    assert (
        plan_robustness_augmentations(["z", "a"], 0)["noise-a"]
        == spec
        != plan_robustness_augmentations(["a"], 1)["noise-a"]
    )
    assert np.array_equal(spec.perturbation(TONE), spec.perturbation(TONE))


@pytest.mark.parametrize(("budget_seconds", "expected_count"), [(0, 0), (30, 3), (150, 15), (10**6, 30)])
def test_training_plan_fills_budget_with_at_most_three_per_utterance(budget_seconds, expected_count):
    specs = plan_training_augmentations(dict.fromkeys("abcdefghij", 10), budget_seconds, 0, AugmentConfig())
    assert len(specs) == len({spec.perturbation for spec in specs.values()}) == expected_count
