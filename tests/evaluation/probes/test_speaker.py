"""The speaker probe on tokenizers with known scores."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from istp_cli.evaluation.probes.speaker import compute_balanced_accuracy


def test_identifies_speakers_only_from_units_that_encode_them(comparison):
    stats = comparison.stats["speaker_probe"]
    assert (stats["speakers"], stats["chance"], stats["control_passed"]) == (8, 12.5, True)
    assert comparison.scores["speaker"]["speaker_accuracy"] > 95
    assert comparison.scores["constant"]["speaker_accuracy"] == 12.5
    for system_name in ("phones", "random", "transcripts' phones"):
        assert comparison.scores[system_name]["speaker_accuracy"] < 35


def test_balanced_accuracy_matches_scikit_learn():
    labels, predictions = np.random.default_rng(0).choice(4, (2, 200), p=[0.6, 0.2, 0.15, 0.05])
    scores = compute_balanced_accuracy(labels, predictions, list(map(str, range(200))))
    assert scores["speaker_accuracy"] == pytest.approx(100 * balanced_accuracy_score(labels, predictions))
