"""F0 estimation."""

import numpy as np
import pytest

from istp_cli.audio.f0 import compute_relative_f0, estimate_f0


def synthesize_harmonics(f0_hz, harmonics=range(1, 9)):
    phase = 2 * np.pi * np.cumsum(f0_hz) / 16000
    return (0.1 * sum(np.sin(harmonic * phase) / harmonic for harmonic in harmonics)).astype("f")


@pytest.mark.parametrize("f0_hz", [70, 110, 187, 260, 420])
@pytest.mark.parametrize("harmonics", [range(1, 9), range(2, 9)], ids=["all harmonics", "no fundamental"])
def test_estimates_constant_f0(f0_hz, harmonics):
    actual = estimate_f0(synthesize_harmonics(np.full(16000, f0_hz), harmonics))
    assert len(actual) == 49
    assert actual[2:-2] == pytest.approx(f0_hz, rel=0.02)


def test_tracks_glide_and_relative_f0_is_transposition_invariant():
    f0_hz = 100 * 2 ** np.linspace(0, 1, 32000)
    assert estimate_f0(synthesize_harmonics(f0_hz))[2:-2] == pytest.approx(f0_hz[200:-199:320][2:-2], rel=0.015)
    assert compute_relative_f0(synthesize_harmonics(f0_hz))[2:-2] == pytest.approx(
        np.linspace(-6, 6, 99)[2:-2], abs=0.35
    )
    assert compute_relative_f0(synthesize_harmonics(1.8 * f0_hz))[2:-2] == pytest.approx(
        compute_relative_f0(synthesize_harmonics(f0_hz))[2:-2], abs=0.35
    )


@pytest.mark.parametrize("level", [0, 0.1])
@pytest.mark.parametrize("length", [0, 399, 16000])
def test_noise_and_silence_are_unvoiced(level, length):
    assert np.isnan(compute_relative_f0(np.random.default_rng(0).normal(0, level, length).astype("f"))).all()
