"""Mel-cepstral distortion (MCD) and log-F0 RMSE, as ESPnet's evaluate_mcd.py and evaluate_f0.py define them."""

import importlib.metadata
import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from istp_cli.utils.hub import make_missing_package_error

FFT_SIZE = 1024
HOP_LENGTH = 256
F0_FLOOR_HZ = 40
F0_CEILING_HZ = 800
# The cepstrum's order and its all-pass constant, by sample rate.
MCEP_PARAMETERS = {16000: (23, 0.42), 22050: (34, 0.45), 24000: (34, 0.46), 44100: (39, 0.53), 48000: (39, 0.55)}


@cache
def import_analysis_libraries() -> Any:
    """Return a namespace of `sptk`, `world` and `dtw`. Raise ModelError if the `distortion` extra is missing."""
    # pyworld and pysptk import pkg_resources, which setuptools has dropped, and need it only for their version.
    stub_module: Any = SimpleNamespace(get_distribution=importlib.metadata.distribution)
    sys.modules.setdefault("pkg_resources", stub_module)
    try:
        import pysptk
        import pyworld
        from fastdtw import fastdtw
    except ImportError as error:
        raise make_missing_package_error(error, "distortion") from None
    finally:
        if sys.modules["pkg_resources"] is stub_module:
            del sys.modules["pkg_resources"]
    return SimpleNamespace(sptk=pysptk, world=pyworld, dtw=fastdtw)


def compute_mcd(generated: np.ndarray, reference: np.ndarray, sample_rate: int) -> float:
    """Return the MCD in dB after dynamic time warping, over all coefficients including c0.

    Args:
        generated: Synthesized audio in [-1, 1], `(samples,)`.
        reference: The ground-truth audio, of any length.
        sample_rate: The rate of both, which must be a key of `MCEP_PARAMETERS`.
    """
    generated_mcep = _compute_mel_cepstra(_scale_to_pcm16(generated), sample_rate)
    reference_mcep = _compute_mel_cepstra(_scale_to_pcm16(reference), sample_rate)
    generated_indices, reference_indices = _compute_dtw_path(generated_mcep, reference_mcep)
    difference = generated_mcep[generated_indices] - reference_mcep[reference_indices]
    return float(np.mean(10 / np.log(10) * np.sqrt(2 * np.square(difference).sum(axis=1))))


def compute_log_f0_rmse(generated: np.ndarray, reference: np.ndarray, sample_rate: int) -> float:
    """Return the RMSE of log F0 over the aligned frames that are voiced in both signals, or NaN if there are none.

    Args:
        generated: Synthesized audio in [-1, 1], `(samples,)`.
        reference: The ground-truth audio, of any length.
        sample_rate: The rate of both, which must be a key of `MCEP_PARAMETERS`.
    """
    generated_mcep, generated_f0 = _analyze_with_world(_scale_to_pcm16(generated), sample_rate)
    reference_mcep, reference_f0 = _analyze_with_world(_scale_to_pcm16(reference), sample_rate)
    generated_indices, reference_indices = _compute_dtw_path(generated_mcep, reference_mcep)
    generated_f0 = generated_f0[generated_indices]
    reference_f0 = reference_f0[reference_indices]
    is_voiced = (generated_f0 > 0) & (reference_f0 > 0)
    if not is_voiced.any():
        return np.nan
    return float(np.sqrt(np.mean(np.log(generated_f0[is_voiced] / reference_f0[is_voiced]) ** 2)))


def _scale_to_pcm16(samples: np.ndarray) -> np.ndarray:
    """Scale to the 16-bit range, which the fixed spectral floor assumes, and pad to at least one frame."""
    return np.pad(np.round(32768 * samples.astype(np.float64)), (0, max(0, FFT_SIZE - len(samples))))


def _compute_mel_cepstra(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    sptk = import_analysis_libraries().sptk
    frames = np.lib.stride_tricks.sliding_window_view(samples, FFT_SIZE)[::HOP_LENGTH] * sptk.sptk.hamming(FFT_SIZE)
    return sptk.mcep(frames, *MCEP_PARAMETERS[sample_rate], eps=1e-6, etype=1)


def _analyze_with_world(samples: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mel cepstra of WORLD's spectral envelope, `(frames, order + 1)`, and F0 in Hz, `(frames,)`."""
    libraries = import_analysis_libraries()
    f0, times = libraries.world.harvest(
        samples, sample_rate, f0_floor=F0_FLOOR_HZ, f0_ceil=F0_CEILING_HZ, frame_period=1000 * HOP_LENGTH / sample_rate
    )
    envelope = libraries.world.cheaptrick(samples, f0, times, sample_rate, fft_size=FFT_SIZE)
    return libraries.sptk.sp2mc(envelope, *MCEP_PARAMETERS[sample_rate]), f0


def _compute_dtw_path(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the aligned frame indices of `first` and `second`, `(2, path_length)`."""
    return np.array(import_analysis_libraries().dtw(first, second, dist=2)[1]).T
