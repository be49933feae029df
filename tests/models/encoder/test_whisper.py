"""Whisper's encoder against transformers, and its trainable layers."""

import numpy as np
import pytest
import torch
import transformers

from istp_cli.config import EncoderConfig, S2UNetworkConfig
from istp_cli.models.encoder.encoder import Encoder, TrainableLayers
from istp_cli.models.encoder.log_mel import PEAK, LogMel
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.lora import merge_lora
from istp_cli.models.s2u.backbone import Backbone
from tests.models.encoder.whisper_fixture import save_whisper

# The shortest input that gives all 1,500 frames.
PADDED_SAMPLES = 480080


@pytest.fixture(scope="module")
def whisper_dir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("whisper")
    save_whisper(directory)
    return directory


def make_signal(num_samples, seed=0):
    envelope = 0.01 + np.sin(np.arange(num_samples) / 900) ** 2
    return (0.1 * envelope * np.random.default_rng(seed).normal(size=num_samples)).astype("f")


def encode_waveforms(name, waveforms, **settings):
    config = EncoderConfig(name=str(name), **{"layer": 2, "precision": "fp32"} | settings)
    return list(Encoder(config).encode(waveforms))


def get_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_equals_transformers(name, model, tolerance, **settings):
    samples = np.pad(make_signal(50000), (0, PADDED_SAMPLES - 50000))
    extractor = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
    peak = 4 * extractor(samples, sampling_rate=16000).input_features[0].max() - 4
    # transformers does not normalize the level, so it gets input at the level that LogMel normalizes to.
    inputs = extractor(samples * 10 ** ((PEAK - peak) / 2), sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        expected = model.encoder(inputs, output_hidden_states=True).hidden_states[2][0].numpy()
    assert get_relative_error(encode_waveforms(name, [samples], **settings)[0], expected) < tolerance


@pytest.mark.parametrize(
    ("num_mel_bins", "precision", "tolerance"),
    [(80, "fp32", 1e-4), (128, "fp32", 1e-4), (80, "bf16", 0.03), (80, "int8", 0.03)],
)
def test_equals_transformers_on_padded_input(tmp_path, num_mel_bins, precision, tolerance):
    assert_equals_transformers(tmp_path, save_whisper(tmp_path, num_mel_bins), tolerance, precision=precision)


@pytest.mark.parametrize("num_samples", [400, 719, 720, 16001])
def test_fft_equals_the_matrix_dft(num_samples):
    samples = torch.from_numpy(make_signal(num_samples))
    torch.testing.assert_close(LogMel(80, use_fft=True)(samples), LogMel(80)(samples), atol=1e-4, rtol=0)


def test_pretrained_weights_equal_transformers():
    name = "openai/whisper-tiny"
    assert_equals_transformers(name, transformers.WhisperModel.from_pretrained(name).eval(), 1e-3)


def test_packed_utterances_equal_single_ones_on_the_50_hz_grid(whisper_dir):
    lengths = [400, 719, 720, 399, 16000, *np.random.default_rng(1).integers(400, 9000, 6)]
    waveforms = [make_signal(length, length) for length in lengths]
    encoder = Encoder(EncoderConfig(name=str(whisper_dir), layer=2, precision="fp32"))
    for samples, features in zip(waveforms, encoder.encode(waveforms), strict=True):
        assert features.shape == ((len(samples) - 400) // 320 + 1, 32)
        np.testing.assert_allclose(features, next(encoder.encode([samples])), atol=1e-4)


def test_gain_does_not_change_the_features_and_silence_is_not_amplified(whisper_dir):
    samples = make_signal(8000)
    loud, quiet, silent = encode_waveforms(whisper_dir, [samples, samples * 10 ** (-30 / 20), samples * 0], layer=0)
    np.testing.assert_allclose(quiet, loud, atol=1e-4)
    np.testing.assert_allclose(silent, -0.7, atol=1e-6)


def test_audio_past_the_position_table_is_encoded_in_windows(whisper_dir):
    samples = make_signal(838400)
    features, second_window = encode_waveforms(whisper_dir, [samples, samples[900 * 320 : 2099 * 320 + 400]])
    assert len(features) == 2619
    np.testing.assert_allclose(features[1000:2000], second_window[100:1100], atol=1e-4)


@pytest.mark.parametrize(("trainable_layers", "lora_rank"), [(1, 0), (2, 0), (2, 4)])
def test_untrained_trainable_layers_equal_the_frozen_encoder(whisper_dir, trainable_layers, lora_rank):
    samples = make_signal(9000)
    settings = {"layer_norm": True, "trainable_layers": trainable_layers, "lora_rank": lora_rank}
    (features,) = encode_waveforms(whisper_dir, [samples], **settings)
    layers = TrainableLayers(EncoderConfig(name=str(whisper_dir), layer=2, **settings))
    actual = layers(torch.from_numpy(features), [len(features)]).detach().numpy()
    np.testing.assert_allclose(actual, encode_waveforms(whisper_dir, [samples], layer_norm=True)[0], atol=1e-4)
    np.testing.assert_allclose(actual.std(axis=1), 1, atol=1e-3)


def test_lora_stores_no_pretrained_matrix_and_merges_without_changing_the_output(whisper_dir):
    layers = TrainableLayers(EncoderConfig(name=str(whisper_dir), layer=2, trainable_layers=2, lora_rank=4))
    assert all(tensor.ndim == 1 or 4 in tensor.shape for tensor in layers.state_dict().values())
    features = torch.randn(11, 160)
    untrained = layers(features, [11])
    for name, parameter in layers.named_parameters():
        if "lora_b" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    expected = layers(features, [11])
    merge_lora(layers)
    assert not torch.allclose(expected, untrained, atol=0.01)
    torch.testing.assert_close(layers(features, [11]), expected)


def test_trainable_layer_output_is_independent_of_a_long_utterance_in_the_batch(whisper_dir):
    layers = TrainableLayers(EncoderConfig(name=str(whisper_dir), layer=1, trainable_layers=1))
    backbone = Backbone(S2UNetworkConfig(width=16, layers=1), 160, layers).eval()
    short_features, long_features = (
        np.random.default_rng(0).normal(size=(length, 160)).astype("f") for length in (1301, 1503)
    )
    with torch.no_grad():
        batched = backbone(PaddedBatch.from_arrays([short_features, long_features])).to_tensors()
        single = backbone(PaddedBatch.from_arrays([short_features])).to_tensors()
    assert [len(frames) for frames in batched] == [651, 752]
    torch.testing.assert_close(batched[0], single[0])
