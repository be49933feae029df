import numpy as np
import pytest

from istp_cli.metrics.pseudo_label_checks import (
    compute_median_units_per_phone,
    find_longest_loop,
    find_pseudo_label_defect,
)

PHONES = [f"p{index}" for index in range(60)]


@pytest.mark.parametrize(
    ("units", "phones", "expected_defect"),
    [
        (range(72), PHONES, None),
        (range(50), PHONES, None),
        (range(30), PHONES, "truncated"),
        (range(130), PHONES, "too long"),
        ([*range(10, 60), *[1, 2, 3] * 7], PHONES, "looping"),
        ([*range(10, 70), *[1, 2] * 5], PHONES, None),
        ([1, 2] * 12, ["N", "OW"] * 10, None),
        (range(7), ["AY"], None),
    ],
)
def test_detects_pseudo_label_defects(units, phones, expected_defect):
    assert find_pseudo_label_defect(np.array(units), phones, 1.2, 1.6) == expected_defect


@pytest.mark.parametrize("seed", range(30))
def test_longest_loop_matches_brute_force_search(seed):
    rng = np.random.default_rng(seed)
    tokens = np.concatenate([np.tile(rng.integers(0, 3, rng.integers(1, 4)), rng.integers(1, 6)) for _ in range(3)])
    spans = [tokens[start:end].tolist() for end in range(len(tokens) + 1) for start in range(end)]
    loop_lengths = [
        len(span) for span in spans for period in range(2, len(span) // 4 + 1) if span[period:] == span[:-period]
    ]
    assert find_longest_loop(tokens) == max(loop_lengths, default=0)


def test_median_units_per_phone_ignores_outliers():
    assert compute_median_units_per_phone([(10, 12), (20, 24), (10, 12), (10, 500), (10, 0), (0, 3)]) == 1.2
