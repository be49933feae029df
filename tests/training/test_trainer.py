import os
import pty
import re
import select
import signal
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from istp_cli.config import S2UConfig, TrainConfig
from istp_cli.errors import ModelError
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.models.s2u.backbone import Backbone
from istp_cli.models.s2u.ctc import CtcTokenizer
from istp_cli.training.sampler import TrainingDataset
from istp_cli.training.trainer import compute_mean_loss, train_model

# With 16 examples of one second, this gives 12 steps.
TRAIN_CONFIG = TrainConfig(epochs=3, batch_seconds=4.5, checkpoint_seconds=0, precision="fp32", average=0.9)


def build_dataset(interrupt_at=None, num_frames=20, sigterm_at=None):
    """Return a dataset, and the list of the batches that it has loaded. The `*_at` arguments count those batches."""
    loaded_batches = []

    def load_examples(keys):
        loaded_batches.append(keys)
        if len(loaded_batches) == interrupt_at:
            raise KeyboardInterrupt
        if len(loaded_batches) == sigterm_at:
            os.kill(os.getpid(), signal.SIGTERM)
        generators = [np.random.default_rng(int(key)) for key in keys]
        features = [generator.normal(size=(num_frames, 4)).astype("f") for generator in generators]
        return features, [generator.integers(0, 3, 3) for generator in generators]

    return TrainingDataset(list(map(str, range(16))), np.ones(16), ["en"] * 16, load_examples), loaded_batches


def run_training(checkpoint_path, config=TRAIN_CONFIG, **dataset_options):
    """Train a small tokenizer. Return the statistics, the weights and the number of training batches loaded."""
    torch.manual_seed(0)
    model = CtcTokenizer(Backbone(S2UConfig(width=8, layers=1), 4), [0, 1, 2], 3)
    train_set, loaded_batches = build_dataset(**dataset_options)
    valid_set, _ = build_dataset()
    stats = train_model(model, train_set, [valid_set], config, 0, checkpoint_path, checkpoint_path.with_suffix(".logs"))
    return stats, model.state_dict(), len(loaded_batches)


def assert_weights_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("interrupt_at", [7, 9, 10, 16])
def test_resumed_training_equals_uninterrupted_training(tmp_path, interrupt_at):
    expected_stats, expected_weights, _ = run_training(tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path / "interrupted", interrupt_at=interrupt_at)
    stats, weights, batch_count = run_training(tmp_path / "interrupted")
    assert batch_count == 12 - (interrupt_at - 5)
    assert stats == expected_stats
    assert_weights_equal(weights, expected_weights)


def test_resumes_from_a_format_1_checkpoint(tmp_path):
    expected_stats, expected_weights, _ = run_training(tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path / "interrupted", interrupt_at=10)
    tensors = load_file(tmp_path / "interrupted")
    del tensors["format_version"]
    tensors = {key.replace("model.backbone.", "model.trunk."): tensor for key, tensor in tensors.items()}
    assert {"step", "model.trunk.input.weight", "optimiser.0.exp_avg", "average.0"} <= tensors.keys()
    save_file(tensors, tmp_path / "format_1")
    stats, weights, batch_count = run_training(tmp_path / "format_1")
    assert batch_count == 7
    assert stats == expected_stats
    assert_weights_equal(weights, expected_weights)


@pytest.mark.parametrize("sigterm_at", [7, 16])
def test_sigterm_saves_a_checkpoint_and_tensorboard_has_no_gap(tmp_path, sigterm_at, read_tensorboard_scalars):
    config = TRAIN_CONFIG.model_copy(update={"checkpoint_seconds": 3600})
    _, expected_weights, _ = run_training(tmp_path / "uninterrupted", config)
    with pytest.raises(SystemExit, match="143"):
        run_training(tmp_path / "interrupted", config, sigterm_at=sigterm_at)
    _, weights, batch_count = run_training(tmp_path / "interrupted", config)
    assert batch_count <= 12 - (sigterm_at - 6)
    assert_weights_equal(weights, expected_weights)
    expected_scalars = read_tensorboard_scalars(tmp_path / "uninterrupted.logs")
    assert read_tensorboard_scalars(tmp_path / "interrupted.logs") == expected_scalars


def test_terminal_shows_a_progress_bar_before_the_first_step_ends(tmp_path, monkeypatch):
    controller_fd, terminal_fd = pty.openpty()
    bar_pattern = re.compile(rb"training: +0%\|")
    terminal_output = bytearray()
    original_step = torch.optim.AdamW.step

    def wait_for_bar_and_step(optimizer):
        deadline = time.monotonic() + 30
        while not bar_pattern.search(terminal_output) and time.monotonic() < deadline:
            if select.select([controller_fd], [], [], 0.1)[0]:
                terminal_output.extend(os.read(controller_fd, 4096))
        original_step(optimizer)

    with os.fdopen(controller_fd, "rb"), os.fdopen(terminal_fd, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        patch.setattr(torch.optim.AdamW, "step", wait_for_bar_and_step)
        run_training(tmp_path / "checkpoint", TRAIN_CONFIG.model_copy(update={"max_steps": 1}))
    assert bar_pattern.search(terminal_output)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_training_restores_torch_backend_settings(tmp_path):
    def get_backend_settings():
        backends = torch.backends
        return torch.get_deterministic_debug_mode(), backends.cuda.cudnn_sdp_enabled(), backends.cudnn.allow_tf32

    initial_settings = get_backend_settings()
    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path / "checkpoint", interrupt_at=7)
    assert get_backend_settings() == initial_settings


def test_max_steps_ends_training(tmp_path):
    stats, _, _ = run_training(tmp_path / "checkpoint", TRAIN_CONFIG.model_copy(update={"max_steps": 5}))
    assert stats["steps"] == 5


def test_infinite_loss_raises(tmp_path):
    with pytest.raises(ModelError, match="loss became inf"):
        run_training(tmp_path / "checkpoint", num_frames=2)


def test_final_weights_are_the_ema(tmp_path, monkeypatch):
    weight_history = []
    original_step = torch.optim.AdamW.step

    def step_and_record_weight(optimizer):
        original_step(optimizer)
        weight_history.append(optimizer.param_groups[0]["params"][0].detach().clone())

    monkeypatch.setattr(torch.optim.AdamW, "step", step_and_record_weight)
    _, weights, _ = run_training(tmp_path / "checkpoint", TRAIN_CONFIG.model_copy(update={"average": 0.4}))
    expected = weight_history[0]
    for step, weight in enumerate(weight_history):
        expected = expected + max(0.6, 10 / (step + 10)) * (weight - expected)
    torch.testing.assert_close(weights["backbone.input.weight"], expected)
    assert not torch.allclose(expected, weight_history[-1])


class DriftingModel(TrainableModel):
    """Training moves `weight` toward 10, and the validation loss is lowest at 0.4."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, features, targets):
        return (self.weight - (10 if self.training else 0.4)).square().sum() * targets.lengths.sum()


@pytest.mark.parametrize("interrupt_at", [None, 6, 14])
def test_best_epoch_is_kept_across_a_resume(tmp_path, interrupt_at):
    config = TRAIN_CONFIG.model_copy(update={"epochs": 4, "learning_rate": 0.1, "average": 0})
    valid_sets = [build_dataset()[0]]

    def train_drifting_model(name, keep_best_epoch=True, **dataset_options):
        model = DriftingModel()
        stats = train_model(
            model, build_dataset(**dataset_options)[0], valid_sets, config, 0, tmp_path / name, None, keep_best_epoch
        )
        assert stats["valid_loss"] == compute_mean_loss(model, valid_sets, config)
        return model.weight.item()

    if interrupt_at:
        with pytest.raises(KeyboardInterrupt):
            train_drifting_model("best", interrupt_at=interrupt_at)
    assert train_drifting_model("best") == pytest.approx(0.4, abs=0.1)
    assert train_drifting_model("last", keep_best_epoch=False) > 0.8
