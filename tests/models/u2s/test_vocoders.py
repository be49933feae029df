"""Mel analysis, harmonic templates and vocoders, on a synthetic harmonic signal."""

import numpy as np
import pytest
import torch
import yaml
from vocos import Vocos
from vocos.feature_extractors import MelSpectrogramFeatures

from istp_cli.config import MelConfig
from istp_cli.config.loader import load_config
from istp_cli.errors import ModelError
from istp_cli.models.u2s.harmonics import HarmonicTemplates
from istp_cli.models.u2s.mel import MelExtractor
from istp_cli.models.u2s.vocoders import load_vocoder

CPU = torch.device("cpu")


def generate_harmonic_signal(f0_hz, sample_rate=24000):
    """Return one second of equal-amplitude harmonics of `f0_hz`."""
    times = np.arange(sample_rate) / sample_rate
    harmonics = range(1, int(sample_rate / 2 / f0_hz))
    signal = sum(np.sin(2 * np.pi * f0_hz * harmonic * times + harmonic**2) for harmonic in harmonics)
    return torch.tensor(signal / 100).float()


@pytest.mark.parametrize("length", [513, 5000, 24000])
def test_full_preset_mel_frames_equal_vocos_features(length, request):
    samples = torch.cat([generate_harmonic_signal(130)[: length // 2], torch.zeros(length - length // 2)])
    frames = MelExtractor(load_config([request.config.rootpath / "conf/full.yaml"]).u2s.mel)(samples)
    assert torch.equal(frames, MelSpectrogramFeatures()(samples).T)


@pytest.mark.parametrize("length", [0, 1, 512])
def test_very_short_audio_has_finite_frames(length):
    frames = MelExtractor(MelConfig()).extract_with_f0(np.zeros(length, "f"))
    assert frames.shape == (length // 256 + 1, 101)
    assert np.isfinite(frames).all()


@pytest.mark.parametrize("f0_hz", [90, 150, 260])
def test_harmonic_template_of_the_extracted_f0_matches_the_frame(f0_hz):
    extractor = MelExtractor(MelConfig())
    frame = torch.from_numpy(extractor.extract_with_f0(generate_harmonic_signal(f0_hz).numpy()))[40]
    assert frame[-1].exp() == pytest.approx(f0_hz, rel=0.01)
    normalized_bins = (frame[:-1] - extractor.filterbank.sum(dim=0).log())[:40]
    assert np.corrcoef(normalized_bins, HarmonicTemplates(MelConfig())(frame[-1])[:40])[0, 1] > 0.85


def test_griffin_lim_output_reproduces_its_mel_frames():
    extractor = MelExtractor(MelConfig())
    expected = extractor(generate_harmonic_signal(150) * torch.linspace(0.1, 1, 24000))
    actual = extractor(load_vocoder("griffin_lim", MelConfig(), CPU)(expected))
    assert (actual.exp() - expected.exp()).norm() / expected.exp().norm() < 0.12


@pytest.fixture
def vocos_model(tmp_path):
    """A small Vocos model with random weights, saved in `tmp_path`."""
    config = {
        "feature_extractor": {
            "class_path": "vocos.feature_extractors.MelSpectrogramFeatures",
            "init_args": {"sample_rate": 24000, "n_mels": 100, "padding": "center"},
        },
        "backbone": {
            "class_path": "vocos.models.VocosBackbone",
            "init_args": {"input_channels": 100, "dim": 16, "intermediate_dim": 32, "num_layers": 2},
        },
        "head": {
            "class_path": "vocos.heads.ISTFTHead",
            "init_args": {"dim": 16, "n_fft": 1024, "hop_length": 256, "padding": "center"},
        },
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    model = Vocos.from_hparams(tmp_path / "config.yaml").eval()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    return model


def test_loaded_vocos_matches_the_librarys_copy_synthesis(vocos_model, tmp_path):
    samples = generate_harmonic_signal(130)
    actual = load_vocoder(str(tmp_path), MelConfig(), CPU)(MelExtractor(MelConfig())(samples))
    torch.testing.assert_close(actual, vocos_model(samples[None])[0])


@pytest.mark.usefixtures("vocos_model")
def test_vocos_rejects_other_mel_settings_and_corrupt_files(tmp_path):
    with pytest.raises(ModelError, match=r"u2s\.mel\.sample_rate=24000"):
        load_vocoder(str(tmp_path), MelConfig(sample_rate=16000), CPU)
    (tmp_path / "pytorch_model.bin").write_bytes(b"cut")
    with pytest.raises(ModelError, match="is corrupt"):
        load_vocoder(str(tmp_path), MelConfig(), CPU)
    with pytest.raises(ModelError, match=r"lacks config\.yaml"):
        load_vocoder(str(tmp_path / "none"), MelConfig(), CPU)
