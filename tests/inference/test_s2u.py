"""The precision and the device of a stored S2U model."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from istp_cli.errors import ConfigError
from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.models.manifest import get_bundled_model
from istp_cli.models.nn import device
from istp_cli.models.nn.int8 import Int8Linear

MODEL = Path("mini-en-zh-fast")


def simulate_cpu(monkeypatch, has_int8=True, has_bf16=False, has_amx=False):
    monkeypatch.setattr(device, "has_onednn_int8", lambda: has_int8)
    monkeypatch.setattr(device, "has_cpu_bf16_instructions", lambda: has_bf16)
    monkeypatch.setattr(device, "has_cpu_amx_instructions", lambda: has_amx)


@pytest.mark.parametrize(
    ("capabilities", "setting", "expected"),
    [
        ({}, "auto", "int8"),
        ({}, "fp32", "fp32"),
        ({"has_bf16": True}, "auto", "int8"),
        ({"has_bf16": True, "has_amx": True}, "auto", "bf16"),
        ({"has_int8": False}, "auto", "fp32"),
    ],
)
def test_bundled_model_selects_the_fastest_precision(monkeypatch, capabilities, setting, expected):
    simulate_cpu(monkeypatch, **capabilities)
    assert SpeechToUnit(MODEL, overrides=[f"encoder.precision={setting}"], device="cpu").precision == expected


def test_other_models_use_int8_only_on_request(monkeypatch, tmp_path):
    simulate_cpu(monkeypatch)
    model_dir = shutil.copytree(get_bundled_model(MODEL.name) / "s2u", tmp_path / "s2u")
    assert SpeechToUnit(model_dir, device="cpu").precision == "fp32"
    assert SpeechToUnit(model_dir, overrides=["encoder.precision=int8"], device="cpu").precision == "int8"


def test_int8_features_do_not_depend_on_the_batch():
    encoder = SpeechToUnit(MODEL, overrides=["encoder.precision=int8"], device="cpu").encoder
    assert isinstance(encoder.network.layers[-1].fc2, Int8Linear)
    random_generator = np.random.default_rng(0)
    waveforms = [random_generator.normal(size=size).astype("f") for size in (400, 5000, 23456, 16000)]
    for samples, features in zip(waveforms, encoder.encode(waveforms), strict=True):
        np.testing.assert_array_equal(features, next(encoder.encode([samples])))


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", ""])
def test_rejects_an_unavailable_device(name):
    with pytest.raises(ConfigError, match=r"is not available\. Choose from: cpu"):
        SpeechToUnit(MODEL, device=name)


def test_rejects_int8_on_a_gpu():
    with pytest.raises(ConfigError, match="int8 requires the CPU"):
        device.resolve_precision(torch.device("cuda"), "int8")
