"""wavlm_ecapa.json holds the names and shapes of a narrow checkpoint, and the start of the embedding that
UniSpeech's ECAPA_TDNN_SMALL over s3prl's WavLM gave for the weights and the samples below."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from istp_cli.errors import ModelError
from istp_cli.evaluation.scorers.speaker_embedding import load_speaker_embedder

SAMPLES = (np.random.default_rng(0).normal(size=9000) * np.linspace(0, 1, 9000)).astype("f")


def make_seeded_weights(shapes):
    weights = {}
    for name, shape in shapes.items():
        values = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)
        is_scale = len(shape) == 1 and name.endswith(("weight", "running_var"))
        values = 1 + 0.1 * values if is_scale else values / np.sqrt(np.prod(shape[1:]) if len(shape) > 1 else 100)
        weights[name] = torch.tensor(values, dtype=torch.float32)
    return weights


def test_embedding_matches_the_unispeech_implementation(tmp_path):
    expected = json.loads(Path(__file__).with_name("wavlm_ecapa.json").read_bytes())
    torch.save({"model": make_seeded_weights(expected["shapes"])}, tmp_path / "wavlm.pth")
    with torch.inference_mode():
        embedding = load_speaker_embedder(str(tmp_path / "wavlm.pth"))(SAMPLES)
    np.testing.assert_allclose(embedding[:16], expected["embedding"], atol=1e-3)


@pytest.mark.parametrize("key", ["bn.running_var", "feature_extract.model.encoder.layer_norm.bias"])
def test_names_a_missing_weight_at_load_time(tmp_path, key):
    shapes = json.loads(Path(__file__).with_name("wavlm_ecapa.json").read_bytes())["shapes"]
    del shapes[key]
    torch.save({"model": make_seeded_weights(shapes)}, tmp_path / "wavlm.pth")
    with pytest.raises(ModelError, match=f"weights for {key.removeprefix('feature_extract.model.')}"):
        load_speaker_embedder(str(tmp_path / "wavlm.pth"))
