"""MFCC features at the encoder's frame rate."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from istp_cli.utils.frames import HOP_SAMPLES, RECEPTIVE_FIELD_SAMPLES, SAMPLE_RATE

FFT_SIZE = 512
NUM_MEL_BINS = 26
NUM_COEFFICIENTS = 13
PRE_EMPHASIS = 0.97


def compute_mfcc(samples: np.ndarray) -> np.ndarray:
    """Return the features of `convert_log_mel_to_mfcc` for 16 kHz `samples`, `(frames, 39)`."""
    if len(samples) < RECEPTIVE_FIELD_SAMPLES:
        return np.zeros((0, 3 * NUM_COEFFICIENTS), np.float32)
    emphasized = np.append(samples[:1], samples[1:] - PRE_EMPHASIS * samples[:-1])
    frames = sliding_window_view(emphasized, RECEPTIVE_FIELD_SAMPLES)[::HOP_SAMPLES] * np.hamming(
        RECEPTIVE_FIELD_SAMPLES
    ).astype(np.float32)
    mel_power = np.abs(fft.rfft(frames, FFT_SIZE)) ** 2 @ _build_mel_filterbank()
    # The floor keeps digital silence close to the level of background noise.
    return convert_log_mel_to_mfcc(np.log(mel_power + 1e-7 * mel_power.max() + 1e-20))


def convert_log_mel_to_mfcc(log_mel: np.ndarray) -> np.ndarray:
    """Return 13 MFCCs, normalized over the utterance, with deltas and delta-deltas: `(frames, 39)`.

    Column 0 is c0, the log energy.

    Args:
        log_mel: A log-mel spectrogram, `(frames, bins)`.
    """
    static = fft.dct(log_mel, norm="ortho")[:, :NUM_COEFFICIENTS]
    static = (static - static.mean(axis=0)) / (static.std(axis=0) + 1e-3)
    padded = np.pad(static, ((1, 1), (0, 0)), mode="edge")
    return np.hstack([static, padded[2:] - padded[:-2], np.diff(padded, 2, axis=0)])


@cache
def _build_mel_filterbank() -> np.ndarray:
    mel = np.log1p(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    centers, spacing = np.linspace(mel[1], mel[-1], NUM_MEL_BINS + 2, retstep=True)
    return np.maximum(1 - np.abs(mel[:, None] - centers[1:-1]) / spacing, 0).astype(np.float32)
