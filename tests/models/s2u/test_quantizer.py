"""Finite scalar quantization."""

import numpy as np
import pytest
import torch

from istp_cli.models.s2u.quantizer import FiniteScalarQuantizer


@pytest.mark.parametrize("levels", [[4] * 6, [8, 5, 5, 3]])
def test_fsq_round_trips_every_index_under_bf16(levels):
    quantizer = FiniteScalarQuantizer(levels)
    indices = torch.arange(int(np.prod(levels)))
    codes = torch.cartesian_prod(*(torch.linspace(-1, 1, level) for level in reversed(levels))).flip(1)
    with torch.autocast("cpu", torch.bfloat16):
        actual = quantizer((0.999 * codes).atanh().bfloat16())
    assert actual.dtype == torch.float32
    assert torch.allclose(actual, codes, atol=1e-6)
    assert torch.equal(quantizer.to_indices(actual), indices)
