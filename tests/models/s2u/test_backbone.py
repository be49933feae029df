"""The backbone's independence of batching and windowing."""

import numpy as np
import pytest
import torch

from istp_cli.config import FsqConfig, S2UConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.s2u.backbone import Backbone
from istp_cli.models.s2u.ctc import CtcTokenizer
from istp_cli.models.s2u.fsq import FsqTokenizer


def build_backbone():
    torch.manual_seed(0)
    model = Backbone(S2UConfig(width=16, layers=2), 8)
    model.mean += 0.1
    return model.eval()


@pytest.mark.parametrize("kind", ["fsq", "ctc"])
@torch.no_grad()
def test_units_do_not_depend_on_the_batch(kind):
    model = (
        FsqTokenizer(build_backbone(), FsqConfig(), 5)
        if kind == "fsq"
        else CtcTokenizer(build_backbone(), [7, 99, 4095], 4096)
    )
    if kind == "ctc":
        model.output.weight.normal_()
    features = [np.random.default_rng(length).normal(size=(length, 8)).astype("f") for length in (1, 2, 7, 16, 51)]
    batched_units = model.tokenize(PaddedBatch.from_arrays(features))
    assert [len(units) for units in batched_units] == [1, 1, 4, 8, 26]
    assert len(set(batched_units[-1])) > 1
    for matrix, units in zip(features, batched_units, strict=True):
        assert np.array_equal(model.tokenize(PaddedBatch.from_arrays([matrix]))[0], units)


@torch.no_grad()
def test_windowed_output_equals_single_window_output():
    model = build_backbone()
    features = PaddedBatch.from_arrays(
        [np.random.default_rng(length).normal(size=(length, 8)).astype("f") for length in (4321, 90)]
    )
    windowed = model(features)
    model.max_frames = 10000
    torch.testing.assert_close(windowed.values[windowed.mask], model(features).values[windowed.mask])
