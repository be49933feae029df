"""The prosody probe on tokenizers with known scores."""

import pytest


@pytest.mark.parametrize("metric_key", ["duration_r2", "pitch_r2"])
def test_predicts_prosody_only_from_units_that_encode_it(comparison, metric_key):
    assert comparison.scores["prosody"][metric_key] > 70
    for system_name in ("phones", "constant", "random"):
        assert comparison.scores[system_name][metric_key] < 10
