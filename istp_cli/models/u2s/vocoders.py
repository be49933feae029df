"""Vocoders, which convert log-mel frames to waveforms."""

from collections.abc import Callable

import torch
from torch import Tensor

from istp_cli.config import MelConfig
from istp_cli.config.loader import load_bounded_yaml
from istp_cli.errors import ModelError
from istp_cli.models.u2s.mel import MelExtractor
from istp_cli.utils.hub import fetch_model_file, make_missing_package_error

# Maps log-mel frames `(time, bins)` to a waveform of about `time * hop` samples.
Vocoder = Callable[[Tensor], Tensor]
GRIFFIN_LIM = "griffin_lim"
NUM_PHASE_ITERATIONS = 48
NUM_MEL_INVERSION_ITERATIONS = 20
MOMENTUM = 0.95


def load_vocoder(name: str, mel_config: MelConfig, device: torch.device) -> Vocoder:
    """Load a vocoder.

    Args:
        name: "griffin_lim", or a Vocos model's directory or Hugging Face name.
        mel_config: The de-tokenizer's mel settings. A Vocos model must have the same ones.
        device: The device of the frames.
    """
    return GriffinLim(mel_config, device) if name == GRIFFIN_LIM else _load_vocos(name, mel_config, device)


class GriffinLim:
    """Fast Griffin-Lim (Perraudin et al. 2013).

    Each iteration projects onto the mel magnitudes instead of one fixed linear spectrogram, so harmonics sharpen as
    the phases converge.

    Args:
        config: The mel analysis settings.
        device: The device of the frames.
    """

    def __init__(self, config: MelConfig, device: torch.device) -> None:
        self.config = config
        self.filterbank = MelExtractor(config).filterbank.to(device)
        self.mel_to_linear = self.filterbank / self.filterbank.sum(dim=1, keepdim=True).clamp(min=1e-6)
        self.window = torch.hann_window(config.fft_size, device=device)

    def __call__(self, log_mel: Tensor) -> Tensor:
        """Return the waveform of `log_mel` `(time, bins)`."""
        if len(log_mel) < 2:
            return log_mel.new_zeros(0)
        mel = log_mel.exp().T
        magnitude = self.mel_to_linear @ (mel / self.filterbank.sum(dim=0).clamp(min=1e-6)[:, None])
        for _ in range(NUM_MEL_INVERSION_ITERATIONS):
            magnitude = magnitude * self._compute_gain(magnitude, mel)
        phase = torch.rand(magnitude.shape, generator=torch.Generator().manual_seed(0)).to(log_mel.device)
        spectrum = previous_projection = torch.polar(magnitude, 2 * torch.pi * phase)
        for _ in range(NUM_PHASE_ITERATIONS):
            projection = self._compute_stft(self._compute_istft(spectrum))
            spectrum = projection + MOMENTUM * (projection - previous_projection)
            previous_projection = projection
            spectrum = spectrum * self._compute_gain((spectrum.real.square() + spectrum.imag.square()).sqrt(), mel)
        return self._compute_istft(spectrum)

    def _compute_stft(self, samples: Tensor) -> Tensor:
        return torch.stft(
            samples, self.config.fft_size, self.config.hop, window=self.window, pad_mode="constant", return_complex=True
        )

    def _compute_istft(self, spectrum: Tensor) -> Tensor:
        return torch.istft(spectrum, self.config.fft_size, self.config.hop, window=self.window)

    def _compute_gain(self, magnitude: Tensor, target_mel: Tensor) -> Tensor:
        """Return the multiplicative update that moves the mel spectrum of `magnitude` towards `target_mel`."""
        return self.mel_to_linear @ (target_mel / (self.filterbank.T @ magnitude).clamp(min=1e-9))


def _load_vocos(name: str, mel_config: MelConfig, device: torch.device) -> Vocoder:
    try:
        from vocos import Vocos
        from vocos.feature_extractors import MelSpectrogramFeatures
        from vocos.heads import ISTFTHead
        from vocos.models import VocosBackbone
    except ImportError as error:
        raise make_missing_package_error(error, "vocos") from None
    config_path = fetch_model_file(name, "config.yaml", "synthesis.vocoder")
    weights_path = fetch_model_file(name, "pytorch_model.bin", "synthesis.vocoder")
    if not (config_path and weights_path):
        raise ModelError(
            f"the vocoder {name} lacks config.yaml or pytorch_model.bin.\n"
            f"Set synthesis.vocoder to {GRIFFIN_LIM}, or to a Vocos model such as charactr/vocos-mel-24khz."
        )
    try:
        # Vocos's loader is avoided, since it imports and calls any class that the config names.
        vocos_config = load_bounded_yaml(config_path)
        vocos = Vocos(
            MelSpectrogramFeatures(**vocos_config["feature_extractor"]["init_args"]),
            VocosBackbone(**vocos_config["backbone"]["init_args"]),
            ISTFTHead(**vocos_config["head"]["init_args"]),
        )
        vocos.load_state_dict(torch.load(weights_path, map_location="cpu", weights_only=True))
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"{name} is corrupt, or is not a Vocos mel vocoder ({cause}). Download it again.") from None
    transform = vocos.feature_extractor.mel_spec
    required_settings = {
        "sample_rate": transform.sample_rate,
        "fft_size": transform.n_fft,
        "hop": transform.hop_length,
        "bins": transform.n_mels,
    }
    if required_settings != mel_config.model_dump():
        overrides = " ".join(f"u2s.mel.{key}={value}" for key, value in required_settings.items())
        raise ModelError(
            f"the vocoder {name} needs different mel settings from this de-tokenizer's.\n"
            f"Set synthesis.vocoder={GRIFFIN_LIM}, or train the de-tokenizer with {overrides}."
        )
    vocos.to(device).eval()
    return lambda log_mel: vocos.decode(log_mel.T[None])[0]
