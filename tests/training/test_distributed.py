"""Compares two-process training with single-process training.

As a script, this file trains every model type and writes the TensorBoard logs to the directory in its argument.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from istp_cli.config import BartConfig, CtcT2UConfig, FsqConfig, S2UConfig, TrainConfig, U2SConfig, UlmConfig
from istp_cli.models.s2u.backbone import Backbone
from istp_cli.models.s2u.ctc import CtcTokenizer
from istp_cli.models.s2u.fsq import FsqTokenizer
from istp_cli.models.s2u.prosody import PitchPredictor
from istp_cli.models.t2u.bart import BartT2U
from istp_cli.models.t2u.ctc import CtcT2U
from istp_cli.models.u2s.cross_attention import CrossAttentionDetokenizer
from istp_cli.models.u2s.duration_based import DurationBasedDetokenizer
from istp_cli.models.u2s.unit_encoder import DetokenizerVocabulary
from istp_cli.models.u2s.unit_inputs import build_unit_inputs
from istp_cli.models.ulm.opt import UnitLM
from istp_cli.pipeline.distributed import init_distributed
from istp_cli.text.phone_ids import PhoneSet
from istp_cli.training.sampler import TrainingDataset
from istp_cli.training.trainer import train_model

NETWORK_SIZE = {"width": 16, "layers": 1, "dropout": 0}
PHONE_SET = PhoneSet(list("abcde"))
UNITS = range(6)
# These give batches of one to four examples, so the ranks' slices are uneven, and some are empty.
EXAMPLE_SECONDS = np.array([1, 1, 1, 1, 2, 2, 3, 5.0])
TRAIN_CONFIG = TrainConfig(epochs=2, batch_seconds=4.5, precision="fp32")


def build_backbone():
    return Backbone(S2UConfig(**NETWORK_SIZE, channel_dropout=0, frame_dropout=0), 4)


def build_detokenizer(model_class, upsampling):
    config = U2SConfig(
        upsampling=upsampling,
        mel={"sample_rate": 16000, "fft_size": 512, "hop": 256, "bins": 16},
        units=NETWORK_SIZE,
        durations=NETWORK_SIZE,
        flow={"width": 16, "layers": 1, "heads": 2},
    )
    return model_class(config, DetokenizerVocabulary(6, tuple(UNITS), ()))


def sample_s2u_example(rng, length):
    return rng.normal(size=(8 * length, 4)).astype("f"), rng.integers(1, 6, length)


def sample_pitch_example(rng, length):
    return rng.normal(size=(8 * length, 4)).astype("f"), rng.normal(size=8 * length).astype("f")


def sample_sequence_pair(rng, length):
    return rng.integers(1, 6, (2, length))


def sample_u2s_example(rng, length):
    frames = np.column_stack([rng.normal(size=(3 * length + 3, 16)), rng.uniform(4.5, 5.5, 3 * length + 3)])
    return build_unit_inputs(rng.integers(0, 6, length), False, np.tile([2, 1], (length + 1, 1))), frames.astype("f")


# name -> (model constructor, example generator)
MODELS = {
    "fsq": (
        lambda: FsqTokenizer(build_backbone(), FsqConfig(levels=(4, 4), decoder=NETWORK_SIZE), 6),
        sample_s2u_example,
    ),
    "ctc": (lambda: CtcTokenizer(build_backbone(), UNITS, 6), sample_s2u_example),
    "pitch": (lambda: PitchPredictor(build_backbone()), sample_pitch_example),
    "bart": (lambda: BartT2U(BartConfig(**NETWORK_SIZE), PHONE_SET, UNITS, 6), sample_sequence_pair),
    "t2u-ctc": (lambda: CtcT2U(CtcT2UConfig(**NETWORK_SIZE), PHONE_SET, UNITS, 6), sample_sequence_pair),
    "durations": (lambda: build_detokenizer(DurationBasedDetokenizer, "durations"), sample_u2s_example),
    "attention": (lambda: build_detokenizer(CrossAttentionDetokenizer, "cross_attention"), sample_u2s_example),
    "ulm": (lambda: UnitLM(UlmConfig(**NETWORK_SIZE, inner=16, chunk=32), 6), sample_sequence_pair),
}


def run_training(model_name, output_dir):
    build_model, sample_example = MODELS[model_name]

    def load_examples(keys):
        return zip(*(sample_example(np.random.default_rng(int(key)), 3 + int(key)) for key in keys), strict=True)

    torch.manual_seed(0)
    keys = list(map(str, range(len(EXAMPLE_SECONDS))))
    dataset = TrainingDataset(keys, EXAMPLE_SECONDS, ["en"] * len(keys), load_examples)
    checkpoint_path = output_dir / f"{model_name}.checkpoint"
    train_model(build_model(), dataset, [dataset], TRAIN_CONFIG, 0, checkpoint_path, output_dir / model_name)


@pytest.fixture(scope="module")
def distributed_log_dir(tmp_path_factory):
    output_dir = tmp_path_factory.mktemp("distributed")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    # Two ranks cannot share a GPU, so a single GPU's losses are compared with those of two CPU processes.
    device_variables = {"CUDA_VISIBLE_DEVICES": ""} if torch.cuda.device_count() == 1 else {}
    subprocess.run([*torchrun, __file__, output_dir], check=True, timeout=300, env=os.environ | device_variables)
    return output_dir


@pytest.mark.parametrize("model_name", MODELS)
def test_two_processes_match_one_process(model_name, distributed_log_dir, tmp_path, read_tensorboard_scalars):
    run_training(model_name, tmp_path)
    expected = read_tensorboard_scalars(tmp_path / model_name)
    actual = read_tensorboard_scalars(distributed_log_dir / model_name)
    assert len(expected["train/loss"]) >= 8
    assert len(expected["valid/loss"]) == 2
    for tag in ("train/loss", "train/gradient_norm", "valid/loss"):
        np.testing.assert_allclose(actual[tag], expected[tag], rtol=2e-4)


if __name__ == "__main__":
    with init_distributed():
        for name in MODELS:
            run_training(name, Path(sys.argv[1]))
