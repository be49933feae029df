"""The harmonic structure of a mel frame, computed analytically from F0. A small model would need days to learn it."""

import math

import torch
from torch import Tensor, nn

from istp_cli.audio.f0 import MAX_F0_HZ, MIN_F0_HZ
from istp_cli.config import MelConfig
from istp_cli.models.u2s.mel import MelExtractor

NUM_F0_VALUES = 512
# The level between harmonics, relative to a flat spectrum.
NOISE_FLOOR = 0.15


class HarmonicTemplates(nn.Module):
    """A lookup table from log F0 to the log-mel spectrum of a harmonic source, relative to a flat spectrum.

    Args:
        config: The mel analysis settings.
    """

    templates: Tensor

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        f0_hz = torch.linspace(math.log(MIN_F0_HZ), math.log(MAX_F0_HZ), NUM_F0_VALUES).exp()[:, None]
        bin_hz = torch.fft.rfftfreq(config.fft_size, 1 / config.sample_rate)
        nearest_harmonic_hz = (bin_hz / f0_hz).round().clamp(min=1) * f0_hz
        bin_offsets = (bin_hz - nearest_harmonic_hz) * config.fft_size / config.sample_rate
        # The Hann window's spectrum, centered on the nearest harmonic.
        spectra = (bin_offsets.sinc() + ((bin_offsets - 1).sinc() + (bin_offsets + 1).sinc()) / 2).abs()
        filterbank = MelExtractor(config).filterbank
        mel_spectra = (spectra / spectra.mean(dim=1, keepdim=True)) @ filterbank / filterbank.sum(dim=0).clamp(min=1e-6)
        self.register_buffer("templates", ((mel_spectra + NOISE_FLOOR) / (1 + NOISE_FLOOR)).log(), persistent=False)

    def forward(self, log_f0: Tensor) -> Tensor:
        """Map `log_f0` `(...)` to its nearest template, `(..., bins)`."""
        relative_f0 = (log_f0.float() - math.log(MIN_F0_HZ)) / math.log(MAX_F0_HZ / MIN_F0_HZ)
        return self.templates[(relative_f0.clamp(0, 1) * (NUM_F0_VALUES - 1)).round().long()]
