"""Log-mel augmentation."""

import numpy as np
import pytest
import torch

from istp_cli.config import SpectralAugmentConfig
from istp_cli.models.encoder.log_mel import FLOOR
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.s2u.spectral_augment import perturb_spectrum, stretch_time


@pytest.mark.parametrize("seed", range(10))
def test_time_stretch_preserves_frame_order_and_min_lengths(seed):
    torch.manual_seed(seed)
    lengths = [1, 7, 40, 93]
    ramps = [np.linspace(0, 1, 2 * length, dtype="f").repeat(80).reshape(length, 160) for length in lengths]
    stretched = stretch_time(PaddedBatch.from_arrays(ramps), min_lengths=torch.tensor(lengths))
    for length, rows in zip(lengths, stretched.to_arrays(), strict=True):
        frames = rows.reshape(-1, 80)[:, 0]
        speech = frames[frames > FLOOR + 1e-3]
        assert 2 * length <= len(speech) <= 2.4 * length
        assert (speech[0], speech[-1]) == pytest.approx((0, 1), abs=1e-4)
        assert (np.diff(speech) >= 0).all()


@pytest.mark.parametrize("num_bins", [80, 128])
def test_perturbation_is_finite_and_preserves_timing(num_bins):
    torch.manual_seed(0)
    burst = np.full((60, 2 * num_bins), FLOOR, "f")
    burst[20:30] = 1.2
    features = PaddedBatch.from_arrays([burst] * 30 + [burst[:1]])
    outputs = perturb_spectrum(features, SpectralAugmentConfig(babble=0, time_mask=0))
    assert outputs.values.isfinite().all()
    assert not torch.equal(outputs.values[0], outputs.values[1])
    peak_rows = outputs.values[:30, :60].mean(dim=2).argmax(dim=1)
    assert ((peak_rows >= 20) & (peak_rows < 30)).all()
