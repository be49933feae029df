"""Finding an encoder's files, and its fingerprint."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from istp_cli.config import EncoderConfig
from istp_cli.errors import ModelError
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.encoder import Encoder
from istp_cli.utils.hashing import match_encoder_fingerprints


def make_config(name):
    return EncoderConfig(name=str(name), layer=2, precision="fp32")


def get_fingerprint(name):
    return EncoderCheckpoint.from_config(make_config(name)).fingerprint


def test_fingerprint_covers_weights_outside_the_sampled_hash(tmp_path, data_factory):
    data_factory.save_encoder(tmp_path, intermediate_size=16384)
    original_fingerprint = get_fingerprint(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    weights["encoder.layers.0.layer_norm.weight"] = weights["encoder.layers.0.layer_norm.weight"] * 2
    save_file(weights, tmp_path / "changed", metadata={"format": "pt"})
    shutil.copyfile(tmp_path / "changed", tmp_path / "model.safetensors")
    modified_fingerprint = get_fingerprint(tmp_path)
    assert modified_fingerprint.partition("+")[0] == original_fingerprint.partition("+")[0]
    assert not match_encoder_fingerprints(original_fingerprint, modified_fingerprint)


@pytest.mark.parametrize(("changes", "matches"), [({"layer_norm_eps": 0.1}, False), ({"_name_or_path": "a"}, True)])
def test_fingerprint_covers_the_config_except_its_provenance(tmp_path, data_factory, changes, matches):
    data_factory.save_encoder(tmp_path)
    original_fingerprint = get_fingerprint(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    assert match_encoder_fingerprints(original_fingerprint, get_fingerprint(tmp_path)) == matches


def test_sampled_fingerprint_matches_only_the_same_encoder(encoder_dir, tmp_path, data_factory):
    data_factory.save_encoder(tmp_path, seed=1)
    sampled_fingerprint = EncoderCheckpoint.from_config(make_config(encoder_dir)).sampled_fingerprint
    assert match_encoder_fingerprints(sampled_fingerprint, get_fingerprint(encoder_dir))
    assert not match_encoder_fingerprints(sampled_fingerprint, get_fingerprint(tmp_path))


def test_cached_fingerprint_loads_no_tensors(encoder_dir, monkeypatch):
    expected = get_fingerprint(encoder_dir)
    monkeypatch.setattr(EncoderCheckpoint, "load_tensors", lambda _: pytest.fail("the weights were hashed again"))
    assert get_fingerprint(encoder_dir) == expected


@pytest.mark.parametrize("family", ["Wav2Vec2", "WavLM"])
def test_missing_weight_error_names_the_key(tmp_path, data_factory, family):
    data_factory.save_encoder(tmp_path, family)
    weights = load_file(tmp_path / "model.safetensors")
    key = "encoder.layers.1.final_layer_norm.bias"
    del weights[key]
    save_file(weights, tmp_path / "incomplete", metadata={"format": "pt"})
    (tmp_path / "incomplete").replace(tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match=f"lacks the weight {key}"):
        Encoder(make_config(tmp_path))


def test_sharded_checkpoint_equals_single_file(tmp_path, data_factory):
    single_dir = tmp_path / "single"
    sharded_dir = tmp_path / "sharded"
    samples = np.linspace(-1, 1, 900, dtype="f")
    data_factory.save_encoder(single_dir).save_pretrained(sharded_dir, max_shard_size="50KB")
    expected, actual = (next(Encoder(make_config(path)).encode([samples])) for path in (single_dir, sharded_dir))
    np.testing.assert_array_equal(actual, expected)
    assert match_encoder_fingerprints(get_fingerprint(single_dir), get_fingerprint(sharded_dir))
    (shard := min(sharded_dir.glob("model-*"))).unlink()
    with pytest.raises(ModelError, match=f"lists {shard.name}, which is missing"):
        get_fingerprint(sharded_dir)


def test_cached_pytorch_checkpoint_makes_no_hub_request(tmp_path, data_factory, monkeypatch):
    repository = tmp_path / "models--owner--encoder"
    snapshot = repository / "snapshots" / ("a" * 40)
    torch.save(data_factory.save_encoder(snapshot).state_dict(), snapshot / "pytorch_model.bin")
    (snapshot / "model.safetensors").unlink()
    (snapshot / "preprocessor_config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("the hub was contacted"))
    assert EncoderCheckpoint.from_config(make_config("owner/encoder")).weights_path == snapshot / "pytorch_model.bin"


def test_rejects_unknown_model_type(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ModelError, match="model_type bert"):
        get_fingerprint(tmp_path)
