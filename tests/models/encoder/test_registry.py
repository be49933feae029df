"""The registry of encoder families, extended with a toy family."""

import json

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from safetensors.torch import save_file

from istp_cli import load_tokenizer
from istp_cli.config import EncoderConfig
from istp_cli.errors import ModelError
from istp_cli.kaldi.scp import ScpTable
from istp_cli.models.encoder.base import EncoderFamily
from istp_cli.models.encoder.encoder import Encoder
from istp_cli.models.encoder.registry import ENCODER_FAMILIES

NUM_FILTERS = 12


class FilterbankNetwork(torch.nn.Module):
    """The magnitude of one strided convolution."""

    def __init__(self, filters):
        super().__init__()
        self.register_buffer("filters", filters)

    def forward(self, waveforms):
        return [torch.conv1d(samples[None], self.filters[:, None], stride=320).abs().T for samples in waveforms]


class FilterbankFamily(EncoderFamily):
    """An encoder with one layer, which cannot be fine-tuned."""

    max_input_frames = 1500

    def supports(self, config):
        return config.get("model_type") == "filterbank"

    def get_num_layers(self, config):
        return 1

    def get_feature_dim(self, config, layer):
        return config["num_filters"]

    def normalizes_waveform(self, preprocessor_config):
        return False

    def build_network(self, checkpoint, precision, device):
        return self.build_exportable_network(checkpoint).to(device)

    def build_exportable_network(self, checkpoint):
        return FilterbankNetwork(checkpoint.load_tensors()["filters"])

    def build_trainable_layers(self, checkpoint, last_layer):
        raise ModelError("a filterbank has no trainable layers. Set encoder.trainable_layers=0.")


@pytest.fixture
def filters():
    return torch.randn(NUM_FILTERS, 400, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def filterbank_dir(tmp_path, filters):
    directory = tmp_path / "filterbank"
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps({"model_type": "filterbank", "num_filters": NUM_FILTERS}))
    save_file({"filters": filters}, directory / "model.safetensors")
    return directory


def test_registered_family_dumps_features_tokenizes_packs_and_exports(
    filterbank_dir, filters, create_experiment, corpora, run_cli, tmp_path, monkeypatch
):
    monkeypatch.setitem(ENCODER_FAMILIES, "filterbank", f"{__name__}:FilterbankFamily")
    experiment = create_experiment(f"encoder.name={filterbank_dir}", "encoder.layer=1", "s2u.train.epochs=3")
    experiment.prepare_data()
    samples, _ = soundfile.read(corpora["test"] / "wav/d-000.wav", dtype="float32")
    expected_features = np.abs(np.lib.stride_tricks.sliding_window_view(samples, 400)[::320] @ filters.numpy().T)
    (features_scp,) = experiment.root.glob("dump/*/test/feats.scp")
    np.testing.assert_allclose(ScpTable(features_scp).read_matrix("d-000"), expected_features, atol=0.01)

    experiment("train-s2u-fsq")
    units = load_tokenizer(experiment.exp_dir / "round0").encode(samples, 16000)
    assert len(units) == (len(expected_features) + 1) // 2
    assert len(set(units)) > 2

    run_cli("pack", "--model", experiment.exp_dir / "round0", tmp_path / "packed")
    filterbank_dir.rename(tmp_path / "moved")
    assert load_tokenizer(tmp_path / "packed").encode(samples, 16000) == units

    run_cli("export", "--model", tmp_path / "packed", tmp_path / "a.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "a.onnx").run(["units"], {"samples": samples})[0].tolist() == units


def test_unregistered_family_raises_an_error_that_lists_the_known_families(filterbank_dir):
    with pytest.raises(ModelError, match=r"model_type filterbank.*families: Whisper"):
        Encoder(EncoderConfig(name=str(filterbank_dir), layer=1))
