"""Prosody marks and the pitch predictor."""

import numpy as np
import torch

from istp_cli.config import ProsodyConfig, S2UNetworkConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.s2u.backbone import Backbone
from istp_cli.models.s2u.prosody import PitchPredictor, add_prosody_marks
from istp_cli.utils.units import dedup_units

CONFIG = ProsodyConfig(long_ratio=2, high_semitones=3, low_semitones=3)
LENGTHS = [30, 1, 2, 9, 1, 2, 9, 1, 1, 30]
UNITS = np.repeat(range(10), LENGTHS)
PITCH = np.repeat([9.0, 0, 4, 0, -4, 1, 5, -1, 0, 9], LENGTHS)


def test_marks_long_high_and_low_runs_except_at_the_edges():
    assert dedup_units(add_prosody_marks(UNITS, PITCH, CONFIG, 100)).tolist() == [0, 1, 202, 103, 404, 5, 306, 7, 8, 9]
    assert np.array_equal(add_prosody_marks(UNITS, PITCH, CONFIG, 100) % 100, UNITS)
    assert add_prosody_marks(UNITS[:31], PITCH[:31], CONFIG, 100).tolist() == UNITS[:31].tolist()


def test_marks_are_invariant_to_tempo_and_pitch_shift():
    slower_units = add_prosody_marks(np.repeat(UNITS, 2), np.repeat(PITCH + 12, 2), CONFIG, 100)
    assert np.array_equal(dedup_units(slower_units), dedup_units(add_prosody_marks(UNITS, PITCH, CONFIG, 100)))


def test_pitch_loss_counts_only_voiced_frames():
    predictor = PitchPredictor(Backbone(S2UNetworkConfig(width=8, layers=1), 4)).eval()
    features = PaddedBatch.from_arrays([np.ones((length, 4), "f") for length in (9, 3)])
    targets = [
        np.repeat(semitones, 2)[:length]
        for semitones, length in zip(
            predictor.requires_grad_(False).predict_semitones(features).to_arrays(), (9, 3), strict=True
        )
    ]
    targets[0][:4] = np.nan
    targets[0][8] = targets[0][8] + 2.5
    assert torch.isclose(predictor(features, PaddedBatch.from_arrays(targets)), torch.tensor(2.0))
