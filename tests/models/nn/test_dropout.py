"""The CPU dropout."""

import pytest
import torch

from istp_cli.models.nn.dropout import Dropout


def test_dropout_matches_its_rate_and_preserves_the_mean():
    torch.manual_seed(0)
    dropout = Dropout(0.25)
    ones = torch.ones(301, 333)
    assert (dropout(ones) == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert dropout(ones).mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(dropout.eval()(ones), ones)
