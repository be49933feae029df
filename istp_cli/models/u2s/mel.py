"""Log-mel frames, identical to those of Vocos's feature extractor."""

import numpy as np
import soxr
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchaudio.transforms import MelSpectrogram

from istp_cli.audio.f0 import interpolate_log_f0
from istp_cli.config import MelConfig
from istp_cli.utils.frames import SAMPLE_RATE

MIN_MAGNITUDE = 1e-7


class MelExtractor(nn.Module):
    """Computes the natural log of the mel magnitude spectrogram.

    Args:
        config: The sample rate, FFT size, hop length and number of bins.
    """

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        self.config = config
        self.transform = MelSpectrogram(
            config.sample_rate, config.fft_size, hop_length=config.hop, n_mels=config.bins, power=1
        )

    @property
    def filterbank(self) -> Tensor:
        """The mel filters, `(fft_size // 2 + 1, bins)`."""
        return self.transform.mel_scale.fb

    def forward(self, samples: Tensor) -> Tensor:
        """Map `samples` `(..., n)` to `(..., n // hop + 1, bins)`. Frame `i` is centered on sample `i * hop`."""
        num_frames = samples.shape[-1] // self.config.hop + 1
        # The transform's reflection padding needs more than half a window of input.
        samples = functional.pad(samples, (0, max(0, self.config.fft_size // 2 + 1 - samples.shape[-1])))
        return torch.log(self.transform(samples).clamp(min=MIN_MAGNITUDE)).transpose(-1, -2)[..., :num_frames, :]

    def extract_with_f0(self, samples: np.ndarray) -> np.ndarray:
        """Return the frames of `samples` `(n,)` with the interpolated log F0 as a last column, `(time, bins + 1)`."""
        mel = self(torch.from_numpy(samples)).numpy()
        frame_times = np.arange(len(mel)) / self.config.frame_rate
        log_f0 = interpolate_log_f0(soxr.resample(samples, self.config.sample_rate, SAMPLE_RATE), frame_times)
        return np.column_stack([mel, log_f0.astype(np.float32)])
