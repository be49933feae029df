"""The wav2vec 2.0-family encoders, compared with transformers."""

import numpy as np
import pytest
import torch

from istp_cli.config import EncoderConfig
from istp_cli.errors import ModelError
from istp_cli.models.encoder.encoder import Encoder, TrainableLayers
from istp_cli.models.encoder.huggingface import HuggingFaceEncoder
from istp_cli.models.encoder.wav2vec2 import Wav2Vec2Encoder
from istp_cli.utils.frames import iter_windows


def make_noise(num_samples, seed=0):
    return (0.1 * np.random.default_rng(seed).normal(size=num_samples) + 0.02).astype("f")


def compute_reference(model, samples, layer):
    samples = torch.from_numpy((samples - samples.mean()) / np.sqrt(samples.var() + 1e-7))
    with torch.no_grad():
        return model(samples[None], output_hidden_states=True).hidden_states[layer][0].numpy()


def get_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def load_encoder(model_dir, layer=2, precision="fp32"):
    return Encoder(EncoderConfig(name=str(model_dir), layer=layer, precision=precision))


@pytest.mark.parametrize("use_onednn", [True, False])
@pytest.mark.parametrize(
    ("family", "config_overrides", "network"),
    [
        ("Wav2Vec2", {}, Wav2Vec2Encoder),
        ("Hubert", {"conv_bias": True, "num_conv_pos_embeddings": 7}, Wav2Vec2Encoder),
        ("Hubert", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}, HuggingFaceEncoder),
        ("WavLM", {}, HuggingFaceEncoder),
    ],
)
def test_batched_output_equals_transformers(
    tmp_path, data_factory, monkeypatch, family, config_overrides, network, use_onednn
):
    if not use_onednn:
        monkeypatch.setattr("platform.machine", lambda: "arm64")
    model = data_factory.save_encoder(tmp_path, family, **config_overrides)
    encoder = load_encoder(tmp_path)
    assert isinstance(encoder.network, network)
    lengths = [400, 719, 720, 16080, 16400, *np.random.default_rng(1).integers(400, 70000, 6)]
    waveforms = [make_noise(length, length) for length in lengths]
    for samples, features in zip(waveforms, encoder.encode(waveforms), strict=True):
        assert get_relative_error(features, compute_reference(model, samples, 2)) < 1e-4


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.03), ("int8", 0.03)])
@pytest.mark.parametrize(
    "config_overrides", [{"num_conv_pos_embeddings": 128}, {"conv_bias": True, "num_conv_pos_embeddings": 19}]
)
def test_packed_convolutions_do_not_mix_utterances(tmp_path, data_factory, config_overrides, precision, tolerance):
    model = data_factory.save_encoder(tmp_path, **config_overrides)
    encoder = load_encoder(tmp_path, precision=precision)
    encoder.network.use_packed_convolutions = True
    lengths = [400, 2559, 2560, 2561, 2565, 5120, *np.random.default_rng(2).integers(400, 20000, 8)]
    waveforms = [make_noise(length, length) * np.linspace(0, length % 7 + 1, length, dtype="f") for length in lengths]
    for samples, features in zip(waveforms, encoder.encode(waveforms), strict=True):
        assert get_relative_error(features, compute_reference(model, samples, 2)) < tolerance


@pytest.mark.parametrize("layer", [0, 3])
def test_first_and_last_layers_equal_transformers(tmp_path, data_factory, layer):
    model = data_factory.save_encoder(tmp_path)
    samples = make_noise(8000)
    assert (
        get_relative_error(
            next(load_encoder(tmp_path, layer).encode([samples])), compute_reference(model, samples, layer)
        )
        < 1e-4
    )


@pytest.mark.parametrize("avx2_only", [False, True])
def test_bf16_is_close_to_fp32(encoder_dir, monkeypatch, avx2_only):
    if avx2_only:
        monkeypatch.setattr("istp_cli.models.nn.torch_internals._is_mkldnn_bf16_supported", lambda: False)
    expected, actual = (
        next(load_encoder(encoder_dir, precision=name).encode([make_noise(40000)])) for name in ("fp32", "bf16")
    )
    assert 1e-4 < get_relative_error(actual, expected) < 0.03


def test_int8_rejects_an_encoder_that_runs_through_transformers(tmp_path, data_factory):
    data_factory.save_encoder(tmp_path, "WavLM")
    with pytest.raises(ModelError, match="precision=int8 supports Whisper"):
        Encoder(EncoderConfig(name=str(tmp_path), layer=2, precision="int8"), "cpu")


@pytest.mark.parametrize(("num_samples", "frames"), [(0, 0), (399, 0), (400, 1), (16000, 49), (838400, 2619)])
def test_frame_count_follows_the_50_hz_grid(encoder_dir, num_samples, frames):
    assert next(load_encoder(encoder_dir).encode([make_noise(num_samples)])).shape == (frames, 32)


def test_digital_silence_gives_finite_features(encoder_dir):
    assert np.isfinite(next(load_encoder(encoder_dir).encode([np.zeros(16000, "f")]))).all()


def test_long_audio_is_encoded_in_overlapping_windows(tmp_path, data_factory):
    model = data_factory.save_encoder(tmp_path)
    samples = make_noise(16000 * 70)
    first, features, last = load_encoder(tmp_path).encode([make_noise(500), samples, make_noise(900)])
    assert (len(first), len(features), len(last)) == (1, 3499, 2)
    second_window = compute_reference(model, samples[900 * 320 : 2099 * 320 + 400], 2)
    assert get_relative_error(features[1000:2000], second_window[100:1100]) < 1e-4


@pytest.mark.parametrize("frames", [1, 3000, 3001, 179999])
def test_windows_cover_each_frame_once_with_bounded_length(frames):
    indices = [index for window in iter_windows(frames) for index in range(window.keep_start, window.keep_end)]
    assert indices == list(range(frames))
    assert max(window.end - window.start for window in iter_windows(frames)) <= 3000


@pytest.mark.parametrize("config_overrides", [{}, {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}])
def test_trainable_layers_continue_from_the_frozen_features(tmp_path, data_factory, config_overrides):
    model = data_factory.save_encoder(tmp_path, **config_overrides)
    samples = make_noise(9000)
    config = EncoderConfig(name=str(tmp_path), layer=2, trainable_layers=1, precision="fp32")
    features = next(Encoder(config).encode([samples]))
    layer = TrainableLayers(config)
    assert (
        get_relative_error(
            layer(torch.from_numpy(features), [len(features)]).detach().numpy(), compute_reference(model, samples, 2)
        )
        < 1e-4
    )


def test_loads_pytorch_checkpoint_with_legacy_keys(tmp_path, data_factory):
    model = data_factory.save_encoder(tmp_path, "Hubert")
    samples = make_noise(4000)
    names = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    weights = model.state_dict()
    for new_name, old_name in names.items():
        weights = {name.replace(new_name, old_name): value for name, value in weights.items()}
    torch.save(weights, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert (
        get_relative_error(next(load_encoder(tmp_path).encode([samples])), compute_reference(model, samples, 2)) < 1e-4
    )


def test_invalid_encoder_errors_name_the_cause(tmp_path, encoder_dir, data_factory):
    with pytest.raises(ModelError, match=r"lacks config\.json"):
        load_encoder(tmp_path)
    with pytest.raises(ModelError, match=r"encoder\.layer is 4, but .* has 3"):
        load_encoder(encoder_dir, layer=4)
    data_factory.save_encoder(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ModelError, match="corrupt"):
        load_encoder(tmp_path)


def test_pretrained_weights_equal_transformers_as_wav2vec2_and_hubert(tmp_path):
    import transformers

    name = "facebook/wav2vec2-base-960h"
    samples = make_noise(24000)
    model = transformers.Wav2Vec2Model.from_pretrained(name).eval()
    expected = compute_reference(model, samples, 3)
    assert get_relative_error(next(load_encoder(name, 3).encode([samples])), expected) < 1e-3
    hubert = transformers.HubertModel(transformers.HubertConfig(num_hidden_layers=3))
    assert not hubert.load_state_dict(model.state_dict(), strict=False).missing_keys
    hubert.save_pretrained(tmp_path)
    assert get_relative_error(next(load_encoder(tmp_path, 3).encode([samples])), expected) < 1e-3
