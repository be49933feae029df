"""Voice activity detection."""

import numpy as np
import pytest

from istp_cli.audio.vad import shorten_pauses, split_at_pauses, trim_silence


def synthesize_bursts(*seconds, noise_std=1e-4):
    """Return alternating pauses and tones with the durations in `seconds`, starting with a pause."""
    is_tone = np.repeat(np.arange(len(seconds)) % 2, (np.array(seconds) * 16000).astype(int))
    return (
        0.3 * is_tone * np.sin(np.arange(len(is_tone)) / 5)
        + np.random.default_rng(0).normal(0, noise_std, len(is_tone))
    ).astype("f")


@pytest.mark.parametrize(("noise_std", "gain", "offset"), [(0, 1, 0), (0.02, 1, 0), (1e-4, 0.01, 0), (1e-4, 1, 0.4)])
def test_trimming_retains_speech_and_inner_pauses(noise_std, gain, offset):
    samples = gain * synthesize_bursts(1, 0.5, 2, 0.5, 1, noise_std=noise_std) + offset
    samples[100] = 1
    assert len(trim_silence(samples)) / 16000 == pytest.approx(3, abs=0.02)
    assert len(shorten_pauses(samples, 0.3)) / 16000 == pytest.approx(2.2, abs=0.04)


@pytest.mark.parametrize(
    "samples",
    [
        synthesize_bursts(0),
        synthesize_bursts(0.001),
        synthesize_bursts(2, noise_std=0),
        synthesize_bursts(2, noise_std=0.1),
        synthesize_bursts(0, 2),
    ],
)
def test_silence_and_stationary_noise_are_not_speech(samples):
    assert len(trim_silence(samples)) == len(shorten_pauses(samples, 0.3)) == 0


@pytest.mark.parametrize("seconds", [[0.5, 2.5] * 9, [0, 25], [10.001], [1]])
def test_split_is_lossless_and_respects_max_duration(seconds):
    segments = split_at_pauses(synthesize_bursts(*seconds), 10)
    assert np.array_equal(np.concatenate(segments), synthesize_bursts(*seconds))
    assert all(16000 <= len(segment) <= 160000 for segment in segments)
    if len(seconds) > 2:
        assert all(np.abs(segment[:800]).max() < 0.01 for segment in segments)
