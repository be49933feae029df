import numpy as np
import pytest
from sklearn.metrics import homogeneity_score

from istp_cli.metrics.pnmi import compute_pnmi, has_constant_frame_rate


@pytest.mark.parametrize("seed", range(5))
def test_pnmi_matches_sklearn_homogeneity_score(seed):
    rng = np.random.default_rng(seed)
    phones = [rng.integers(0, 6, 2 * rng.integers(5, 60)) for _ in range(12)]
    units = [labels[::2] * 100 + rng.integers(-150, 150, len(labels) // 2) // 50 * 50 for labels in phones]
    expected = 100 * homogeneity_score(np.concatenate(phones), np.repeat(np.concatenate(units), 2))
    assert compute_pnmi(units, phones, np.arange(12))[0] == pytest.approx(expected)


def test_pnmi_scales_with_the_resolved_phone_entropy():
    phones = [np.array([1, 1, 2, 2, 3, 3, 4, 4])]
    values = [compute_pnmi([np.array(units)], phones, np.zeros(1, int))[0] for units in ([7], [7, 9], [5, 6, 7, 8])]
    assert values == pytest.approx([0, 50, 100])


def test_detects_a_constant_frame_rate():
    rng = np.random.default_rng(0)
    seconds = rng.uniform(1, 15, 50)
    assert has_constant_frame_rate(np.ceil(25 * seconds), seconds)
    assert has_constant_frame_rate((86.13 * seconds + 2).astype(int), seconds)
    assert not has_constant_frame_rate(np.ceil(12 * seconds * rng.uniform(0.8, 1.2, 50)), seconds)
