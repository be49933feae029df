"""Initializing a model from one with other active units."""

import pytest
import torch

from istp_cli.config import BartConfig, CtcT2UConfig
from istp_cli.models.nn.warm_start import copy_matching_weights
from istp_cli.models.t2u.bart import BartT2U
from istp_cli.models.t2u.ctc import CtcT2U
from istp_cli.text.phone_ids import PhoneSet


@pytest.mark.parametrize(
    ("model_class", "config", "layer_name"),
    [(CtcT2U, CtcT2UConfig(width=8), "output"), (BartT2U, BartConfig(width=8), "shared")],
)
def test_class_rows_are_copied_by_unit_id(model_class, config, layer_name):
    source_model, model = (
        model_class(config, PhoneSet(["a", "b"]), units, 64) for units in ([3, 10, 20, 30], [10, 15, 30])
    )
    source_weight, weight = (getattr(t2u, layer_name).weight for t2u in (source_model, model))
    initial_row = weight[2].clone()
    copy_matching_weights(model, source_model)
    assert torch.equal(weight, torch.stack([source_weight[0], source_weight[2], initial_row, *source_weight[4:]]))
    parameter_pairs = [
        (actual, expected)
        for actual, expected in zip(model.parameters(), source_model.parameters(), strict=True)
        if actual.shape == expected.shape
    ]
    assert len(parameter_pairs) > 10
    assert all(torch.equal(*pair) for pair in parameter_pairs)
