"""A forward and backward pass of the BART T2U on a CPU in fp32, with istp's dropout and with torch's.

The two draw different masks, so their losses are close but not equal.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from harness import Benchmark, Implementation, Workload
from istp_cli.config import BartConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.dropout import Dropout
from istp_cli.models.t2u.bart import BartT2U
from istp_cli.pipeline.experiment import Experiment
from istp_cli.text.phone_ids import PhoneSet

VOCABULARY_SIZE = 200
BATCH_SIZE = 25
PHONES_PER_SENTENCE = 80
UNITS_PER_SENTENCE = 90


def setup_training_step(use_torch_dropout: bool) -> Workload:
    """Return a workload that computes the gradients of one random batch, and returns the loss per unit."""
    torch.manual_seed(0)
    phone_set = PhoneSet(list(map(str, range(VOCABULARY_SIZE))))
    model = BartT2U(BartConfig(), phone_set, range(VOCABULARY_SIZE), VOCABULARY_SIZE).train()
    if use_torch_dropout:
        for name, module in list(model.named_modules()):
            if isinstance(module, Dropout):
                model.set_submodule(name, nn.Dropout(module.p))
    rng = np.random.default_rng(0)
    phones = PaddedBatch.from_arrays(list(rng.integers(1, VOCABULARY_SIZE, (BATCH_SIZE, PHONES_PER_SENTENCE))))
    units = PaddedBatch.from_arrays(list(rng.integers(1, VOCABULARY_SIZE, (BATCH_SIZE, UNITS_PER_SENTENCE))))

    def compute_gradients() -> float:
        model.zero_grad()
        loss = model(phones, units) / units.lengths.sum()
        loss.backward()
        return loss.item()

    return compute_gradients


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield the comparison."""
    implementations = [
        Implementation("istp's dropout", setup_training_step, {"use_torch_dropout": False}),
        Implementation("torch's dropout", setup_training_step, {"use_torch_dropout": True}),
    ]
    title = f"BART forward and backward, {BATCH_SIZE} x {UNITS_PER_SENTENCE} units"
    yield Benchmark(title, implementations, lambda loss, _: {"loss": loss}, "loss {loss:.3f}", repeats=40)
