"""The content probe and PNMI on tokenizers with known scores."""

import pytest


@pytest.mark.parametrize("system_name", ["phones", "prosody"])
def test_recognizes_phones_from_units_that_encode_them(comparison, system_name):
    assert comparison.scores[system_name]["content_per"] < 3
    assert comparison.scores[system_name]["pnmi"] > 65


def test_speaker_specific_units_do_not_generalize_to_test_speakers(comparison):
    assert comparison.stats["probes"]["speakers_in_both"] == 0
    assert comparison.scores["speaker"]["content_per"] > 60
