"""The registry of tokenizer heads, extended with a toy head."""

import json

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch

from istp_cli import load_tokenizer
from istp_cli.config import Config, EncoderConfig
from istp_cli.errors import ModelError
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.encoder import Encoder
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.registry import build_s2u, save_model
from istp_cli.models.s2u.base import TokenizerModel
from istp_cli.models.s2u.heads import TOKENIZER_HEADS, TokenizerHead, get_head

NUM_UNITS = 7
STRIDE = 3


class ArgmaxTokenizer(TokenizerModel):
    """Emits the largest output of a random projection of every third frame."""

    def __init__(self, metadata):
        super().__init__()
        self.projection = torch.nn.Linear(metadata.feature_dim, metadata.num_units)

    def tokenize(self, features):
        return [self.forward_onnx(frames).cpu().numpy() for frames in features.to_tensors()]

    def forward_onnx(self, features):
        return self.projection(features[::STRIDE]).argmax(dim=-1)


ARGMAX_HEAD = TokenizerHead(
    builder=f"{__name__}:ArgmaxTokenizer",
    description="a random projection",
    config_sections=("seed",),
    get_vocabulary_size=lambda metadata: NUM_UNITS,
    get_frame_shift_ms=lambda metadata: 20 * STRIDE,
)


def save_untrained_model(model_dir, kind, encoder_config):
    checkpoint = EncoderCheckpoint.from_config(encoder_config)
    metadata = ModelMetadata(
        kind=kind,
        config=Config(encoder=encoder_config),
        units_from="toy",
        encoder_fingerprint=checkpoint.fingerprint,
        feature_dim=checkpoint.feature_dim,
    )
    torch.manual_seed(0)
    model = build_s2u(metadata)
    save_model(model_dir, model, metadata)
    return model


@pytest.fixture
def encoder_config(encoder_dir):
    return EncoderConfig(name=str(encoder_dir), layer=2, precision="fp32")


def test_registered_head_loads_tokenizes_packs_and_exports(
    encoder_config, data_factory, run_cli, tmp_path, monkeypatch
):
    monkeypatch.setitem(TOKENIZER_HEADS, "s2u-argmax", ARGMAX_HEAD)
    model = save_untrained_model(tmp_path / "model", "s2u-argmax", encoder_config)
    samples = data_factory.synthesize_tones(["see", "do", "may", "你", "好"], np.random.default_rng(0))
    (features,) = Encoder(encoder_config).encode([samples])
    expected_units = model.forward_onnx(torch.from_numpy(features)).tolist()
    assert len(set(expected_units)) > 2

    tokenizer = load_tokenizer(tmp_path / "model")
    assert (tokenizer.num_units, tokenizer.active_units) == (NUM_UNITS, list(range(NUM_UNITS)))
    timed_units = tokenizer.encode(samples, 16000, times=True)
    assert (timed_units.units, timed_units.starts[:3]) == (expected_units, [0, 0.06, 0.12])

    run_cli("pack", "--model", tmp_path / "model", tmp_path / "packed")
    manifest = json.loads((tmp_path / "packed/istp.json").read_bytes())
    assert (manifest["num_units"], manifest["unit_seconds"]) == (NUM_UNITS, 0.06)
    soundfile.write(tmp_path / "a.wav", samples, 16000, subtype="FLOAT")
    output = run_cli("extract", "--model", tmp_path / "packed", tmp_path / "a.wav", "ark,t:-").stdout
    assert list(map(int, output.split()[1:])) == expected_units

    run_cli("export", "--model", tmp_path / "packed", tmp_path / "a.onnx")
    (units,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(["units"], {"samples": samples})
    assert units.tolist() == expected_units


def test_unknown_kind_raises_an_error_that_lists_the_known_kinds(encoder_config, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(TOKENIZER_HEADS, "s2u-argmax", ARGMAX_HEAD)
        save_untrained_model(tmp_path, "s2u-argmax", encoder_config)
    with pytest.raises(ModelError, match=r"config\.json: unknown model kind 's2u-argmax'.* s2u-fsq"):
        load_tokenizer(tmp_path)
    with pytest.raises(ModelError, match=r"unknown tokenizer kind 't2u-ctc'.* s2u-fsq"):
        get_head("t2u-ctc")


@pytest.mark.parametrize(
    ("kind", "marks", "num_units", "active_units"),
    [
        ("s2u-fsq", True, 4, [0, 1, 2, 3]),
        ("s2u-ctc", False, 4, [1, 2]),
        ("s2u-ctc", True, 24, [1, 2, 5, 6, 9, 10, 13, 14, 17, 18, 21, 22]),
        ("s2u-phones", True, 3, [1, 2]),
        ("s2u-kmeans", True, 5, [0, 1, 2, 3, 4]),
    ],
)
def test_built_in_heads_report_their_vocabulary(kind, marks, num_units, active_units):
    config = {"fsq": {"levels": [4]}, "kmeans": {"clusters": 5}, "prosody": {"marks": marks}}
    metadata = ModelMetadata(kind=kind, config=config, units_from="", live_units=(1, 2), phones=("a", "b"))
    assert (metadata.num_units, metadata.active_units) == (num_units, active_units)
