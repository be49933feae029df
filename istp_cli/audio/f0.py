"""F0 estimation at the encoder's frame rate, by YIN (de Cheveigné and Kawahara 2002)."""

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from istp_cli.utils.frames import HOP_SAMPLES, RECEPTIVE_FIELD_SAMPLES, SAMPLE_RATE, count_encoder_frames

MIN_F0_HZ = 60
MAX_F0_HZ = 500
ANALYSIS_SAMPLE_RATE = 8000
# Higher harmonics would make the minima of the difference function narrower than one lag.
LOW_PASS_HZ = 1600
WINDOW_SAMPLES = 240
MAX_APERIODICITY = 0.3
# Every multiple of the period is a minimum too, so the first one within this margin of the lowest is selected.
MINIMUM_MARGIN = 0.1
# An estimate further than this from the utterance's median is an octave error or creak.
MAX_DEVIATION_SEMITONES = 10


def estimate_f0(samples: np.ndarray) -> np.ndarray:
    """Return the F0 of 16 kHz `samples` in Hz, `(frames,)`, with NaN in unvoiced frames."""
    num_frames = count_encoder_frames(len(samples))
    if not num_frames:
        return np.zeros(0, np.float32)
    aperiodicity, energy = _compute_aperiodicity(samples, num_frames)
    min_lag = ANALYSIS_SAMPLE_RATE // MAX_F0_HZ
    num_lags = aperiodicity.shape[1]
    left, center, right = (aperiodicity[:, min_lag + shift : num_lags - 1 + shift] for shift in (-1, 0, 1))
    is_minimum = (center <= left) & (center < right) & (center < center.min(axis=1, keepdims=True) + MINIMUM_MARGIN)
    lag_indices = is_minimum.argmax(axis=1)
    left, center, right = (values[np.arange(num_frames), lag_indices] for values in (left, center, right))
    # Parabolic interpolation between lags.
    period = min_lag + lag_indices + (left - right) / np.maximum(2 * (left - 2 * center + right), 1e-9)
    is_voiced = is_minimum.any(axis=1) & (center < MAX_APERIODICITY) & (energy > 1e-3 * energy.max())
    return np.where(is_voiced, ANALYSIS_SAMPLE_RATE / period, np.nan).astype(np.float32)


def _compute_aperiodicity(samples: np.ndarray, num_frames: int) -> tuple[np.ndarray, np.ndarray]:
    """Return YIN's cumulative mean normalized difference, `(frames, lags)`, and the energy, `(frames,)`."""
    decimation = SAMPLE_RATE // ANALYSIS_SAMPLE_RATE
    num_lags = ANALYSIS_SAMPLE_RATE // MIN_F0_HZ + 2
    frame_length = WINDOW_SAMPLES + num_lags
    left_padding = (WINDOW_SAMPLES + num_lags // 2 - RECEPTIVE_FIELD_SAMPLES // decimation) // 2
    downsampled = soxr.resample(samples, SAMPLE_RATE, 2 * LOW_PASS_HZ)
    padded = np.pad(soxr.resample(downsampled, 2 * LOW_PASS_HZ, ANALYSIS_SAMPLE_RATE), (left_padding, frame_length))
    frames = sliding_window_view(padded, frame_length)[:: HOP_SAMPLES // decimation][:num_frames]
    fft_size = fft.next_fast_len(frame_length, real=True)
    cross_spectrum = fft.rfft(frames, fft_size) * fft.rfft(frames[:, :WINDOW_SAMPLES], fft_size).conj()
    correlation = fft.irfft(cross_spectrum, fft_size)[:, :num_lags]
    cumulative_energy = np.pad(np.cumsum(frames**2, axis=1), ((0, 0), (1, 0)))
    energy = cumulative_energy[:, WINDOW_SAMPLES:frame_length] - cumulative_energy[:, :num_lags]
    difference = np.maximum(energy[:, :1] + energy - 2 * correlation, 0) + 1e-12
    return difference * np.arange(num_lags, dtype=np.float32) / np.cumsum(difference, axis=1), energy[:, 0]


def interpolate_log_f0(samples: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """Return the natural log of F0, linearly interpolated across unvoiced frames and outliers.

    Args:
        samples: Audio at 16 kHz, `(samples,)`.
        times_s: The times at which to evaluate the contour, in seconds, `(times,)`.
    """
    log_f0 = np.log(estimate_f0(samples))
    (voiced_indices,) = np.nonzero(~np.isnan(log_f0))
    if not len(voiced_indices):
        return np.full(len(times_s), np.log(MIN_F0_HZ))
    median = np.quantile(log_f0[voiced_indices], 0.5, method="lower")
    is_inlier = np.abs(log_f0[voiced_indices] - median) <= np.log(2) * MAX_DEVIATION_SEMITONES / 12
    voiced_indices = voiced_indices[is_inlier]
    frame_times_s = (voiced_indices * HOP_SAMPLES + RECEPTIVE_FIELD_SAMPLES / 2) / SAMPLE_RATE
    return np.interp(times_s, frame_times_s, log_f0[voiced_indices])


def compute_relative_f0(samples: np.ndarray) -> np.ndarray:
    """Return the F0 of 16 kHz `samples` in semitones above its median, `(frames,)`, with NaN in unvoiced frames."""
    semitones = 12 * np.log2(estimate_f0(samples))
    if np.isnan(semitones).all():
        return semitones
    semitones -= np.nanmedian(semitones)
    return np.where(np.abs(semitones) <= MAX_DEVIATION_SEMITONES, semitones, np.nan)
