"""The CTC loss, compared with torch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from istp_cli.models.nn import ctc
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.ctc import compute_ctc_loss


@pytest.fixture(autouse=True, params=["_compute_native_loss", "_compute_deterministic_loss"])
def loss_implementation(request, monkeypatch):
    """Run each test with the CPU's implementation and with the GPU's."""
    monkeypatch.setattr(ctc, "_compute_native_loss", getattr(ctc, request.param))


@pytest.mark.parametrize("num_classes", [4, 9, 200])
@pytest.mark.parametrize("seed", range(3))
def test_loss_and_gradient_equal_torch(num_classes, seed):
    rng = np.random.default_rng(seed)
    logits = PaddedBatch.from_arrays([rng.normal(size=(frames, num_classes)).astype("f") for frames in (20, 15, 17)])
    targets = PaddedBatch.from_arrays([rng.integers(1, min(num_classes, 6), length) for length in (8, 1, 5)])
    values = logits.values.requires_grad_()
    expected = functional.ctc_loss(
        values.log_softmax(-1).transpose(0, 1), targets.values, logits.lengths, targets.lengths, reduction="sum"
    )
    actual = compute_ctc_loss(logits, targets)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, values)[0] for loss in (actual, expected)), atol=1e-4, rtol=0
    )


def test_infeasible_target_gives_infinite_loss():
    assert compute_ctc_loss(
        PaddedBatch.from_arrays([np.zeros((2, 20), "f")]), PaddedBatch.from_arrays([np.array([3, 3])])
    ).isinf()
