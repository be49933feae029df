"""Whisper's log-mel spectrogram, normalized so that neither the gain nor added silence changes it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.utils.frames import HOP_SAMPLES, RECEPTIVE_FIELD_SAMPLES, SAMPLE_RATE

FFT_SIZE = 400
MEL_HOP_SAMPLES = 160
# All in log10 power. PEAK is typical of speech at a normal level, and DYNAMIC_RANGE is Whisper's.
PEAK = 1.2
DYNAMIC_RANGE = 8
FLOOR = (PEAK - DYNAMIC_RANGE + 4) / 4
"""The lowest feature value."""
# A peak below this is inaudible, and is not amplified to the level of speech.
MIN_PEAK = -6
# Slaney's mel scale is linear below 1 kHz and logarithmic above.
MELS_AT_1KHZ = 15
LOG_STEP_PER_MEL = math.log(6.4) / 27


def get_band_edges(num_bins: int) -> Tensor:
    """Return `num_bins + 2` frequencies in Hz: the lowest edge, each bin's center, and the highest edge."""
    max_mel = MELS_AT_1KHZ + math.log(SAMPLE_RATE / 2 / 1000) / LOG_STEP_PER_MEL
    mels = torch.linspace(0, max_mel, num_bins + 2, dtype=torch.float64)
    return 1000 * torch.where(
        mels < MELS_AT_1KHZ, mels / MELS_AT_1KHZ, (LOG_STEP_PER_MEL * (mels - MELS_AT_1KHZ)).exp()
    )


def power_to_features(power: Tensor, min_peak: float = MIN_PEAK) -> Tensor:
    """Map mel `power` `(..., time, bins)` to Whisper's input scale, with each spectrogram's maximum at `PEAK`.

    A maximum below `min_peak`, in log10 power, is treated as `min_peak`.
    """
    log_power = power.clamp(min=10.0 ** (MIN_PEAK - DYNAMIC_RANGE)).log10()
    relative = log_power - log_power.amax(dim=(-2, -1), keepdim=True).clamp(min=min_peak)
    return (relative.clamp(min=-DYNAMIC_RANGE) + PEAK + 4) / 4


def features_to_power(features: Tensor) -> Tensor:
    """Map `features` back to mel power, up to the gain."""
    return 10 ** (4 * features - 4)


class LogMel(nn.Module):
    """A spectrogram of `num_bins`. By default the DFT is a matrix product, which exports to ONNX and needs no FFT plan.

    `use_fft` is faster on a CPU.
    """

    dft_basis: Tensor
    filters: Tensor
    window: Tensor

    def __init__(self, num_bins: int, use_fft: bool = False) -> None:
        super().__init__()
        self.use_fft = use_fft
        self.register_buffer("window", torch.hann_window(FFT_SIZE), persistent=False)
        spectra = torch.fft.rfft(torch.hann_window(FFT_SIZE, dtype=torch.float64).diag())
        self.register_buffer("dft_basis", torch.cat([spectra.real, spectra.imag], dim=1).float(), persistent=False)
        edges = get_band_edges(num_bins)
        low = edges[:-2]
        center = edges[1:-1]
        high = edges[2:]
        frequencies = torch.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE, dtype=torch.float64)[:, None]
        triangles = torch.minimum((frequencies - low) / (center - low), (high - frequencies) / (high - center))
        self.register_buffer("filters", (triangles.clamp(min=0) * 2 / (high - low)).float(), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """Map `samples` `(num_samples,)` to `(frames, 2 * bins)` at 50 Hz, with two mel frames in each row."""
        return power_to_features(self.compute_mel_power(samples)).view(-1, 2 * self.filters.shape[1])

    def compute_mel_power(self, samples: Tensor) -> Tensor:
        """Map `samples` `(num_samples,)` to the mel power `(2 * frames, bins)` at 100 Hz."""
        num_mel_frames = 2 * ((samples.shape[0] - RECEPTIVE_FIELD_SAMPLES) // HOP_SAMPLES + 1)
        padded = functional.pad(samples[None], (FFT_SIZE // 2, FFT_SIZE // 2), mode="reflect")[0]
        if self.use_fft:
            spectra = torch.fft.rfft(padded.unfold(0, FFT_SIZE, MEL_HOP_SAMPLES)[:num_mel_frames] * self.window)
            return (spectra.real.square() + spectra.imag.square()) @ self.filters
        hops = padded[: (num_mel_frames + 2) * MEL_HOP_SAMPLES].view(-1, MEL_HOP_SAMPLES)
        windows = torch.cat([hops[:-2], hops[1:-1], hops[2:, : FFT_SIZE - 2 * MEL_HOP_SAMPLES]], dim=1)
        squares = (windows @ self.dft_basis).square()
        num_frequencies = self.filters.shape[0]
        return (squares[:, :num_frequencies] + squares[:, num_frequencies:]) @ self.filters
