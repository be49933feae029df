"""Sequences whose edit distance would take minutes are rejected."""

import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.metrics.agreement import agreement
from istp_cli.metrics.consistency import consistency
from istp_cli.metrics.robustness import compute_robustness

LONG_SEQUENCE = np.arange(1_000_000) % 500
SHORT_SEQUENCE = np.array([1, 2])


@pytest.mark.parametrize(
    ("reference", "hypothesis"), [(LONG_SEQUENCE, SHORT_SEQUENCE), (SHORT_SEQUENCE, LONG_SEQUENCE)]
)
def test_agreement_and_robustness_reject_a_million_units(reference, hypothesis):
    with pytest.raises(TableError, match="utterance a has 1,000,000 units, and the limit for scoring is 200,000"):
        agreement({"a": reference}, {"a": hypothesis})
    with pytest.raises(TableError, match="a has 1,000,000 units"):
        compute_robustness({"a": reference}, {"noise-a": hypothesis})


def test_consistency_limits_the_total_length_of_a_group():
    units = {f"u{index}": LONG_SEQUENCE[: 50_000 + index] for index in range(10)}
    with pytest.raises(TableError, match=r"utterance u9 and 9 more with its text have 500,045 units.* 400,000"):
        consistency(units, dict.fromkeys(units, "text"))


def test_sequences_that_are_never_compared_are_not_limited():
    assert agreement({"a": SHORT_SEQUENCE}, {"a": SHORT_SEQUENCE, "extra": LONG_SEQUENCE})["wer"] == 0
    units = {"a": np.repeat(SHORT_SEQUENCE, 250_000), "b": SHORT_SEQUENCE, "unique": LONG_SEQUENCE}
    assert consistency(units, {"a": "text", "b": "text", "unique": "other"})["ued"] == 0
