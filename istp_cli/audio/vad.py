"""Energy-based voice activity detection (VAD), silence trimming and splitting at pauses."""

import numpy as np
from scipy import ndimage

from istp_cli.utils.frames import SAMPLE_RATE

VAD_FRAME_SECONDS = 0.01
# The speech threshold is NOISE_MARGIN_DB above the noise floor, clipped to this range below the peak level.
NOISE_MARGIN_DB = 6
MIN_DB_BELOW_PEAK = 15
MAX_DB_BELOW_PEAK = 35
# Audio with a smaller dynamic range is stationary noise, and audio with a lower peak is silence.
MIN_DYNAMIC_RANGE_DB = 6
MIN_PEAK_DBFS = -70
# The median filter removes clicks.
MEDIAN_FILTER_FRAMES = 5
PAUSE_SMOOTHING_FRAMES = 33


def compute_levels_db(samples: np.ndarray, sample_rate: int = SAMPLE_RATE) -> np.ndarray:
    """Return the level of each VAD frame in dBFS, `(frames,)`, ignoring any DC offset.

    Args:
        samples: Audio, `(samples,)`.
        sample_rate: Its rate in Hz.
    """
    frame_length = round(sample_rate * VAD_FRAME_SECONDS)
    power = samples[: len(samples) // frame_length * frame_length].reshape(-1, frame_length).var(axis=1)
    return 10 * np.log10(ndimage.median_filter(power, MEDIAN_FILTER_FRAMES) + 1e-12)


def detect_speech(samples: np.ndarray, sample_rate: int = SAMPLE_RATE) -> np.ndarray:
    """Return a mask of the VAD frames that contain speech, `(frames,)`.

    Args:
        samples: Audio, `(samples,)`.
        sample_rate: Its rate in Hz.
    """
    levels_db = compute_levels_db(samples, sample_rate)
    if not len(levels_db) or levels_db.max() < max(MIN_PEAK_DBFS, levels_db.min() + MIN_DYNAMIC_RANGE_DB):
        return np.zeros(len(levels_db), bool)
    peak_db = levels_db.max()
    threshold_db = np.percentile(levels_db, 5) + NOISE_MARGIN_DB
    return levels_db >= np.clip(threshold_db, peak_db - MAX_DB_BELOW_PEAK, peak_db - MIN_DB_BELOW_PEAK)


def trim_silence(samples: np.ndarray, margin_seconds: float = 0, sample_rate: int = SAMPLE_RATE) -> np.ndarray:
    """Return the samples from the first speech frame to the last, or an empty array if there is no speech.

    Args:
        samples: Audio, `(samples,)`.
        margin_seconds: The silence to retain at each end.
        sample_rate: The rate of `samples` in Hz.
    """
    (speech_indices,) = detect_speech(samples, sample_rate).nonzero()
    if not len(speech_indices):
        return samples[:0]
    frame_length = round(sample_rate * VAD_FRAME_SECONDS)
    margin_samples = round(sample_rate * margin_seconds)
    start = max(0, speech_indices[0] * frame_length - margin_samples)
    return samples[start : (speech_indices[-1] + 1) * frame_length + margin_samples]


def shorten_pauses(samples: np.ndarray, margin_seconds: float, sample_rate: int = SAMPLE_RATE) -> np.ndarray:
    """Return the samples that lie within `margin_seconds` of speech.

    Args:
        samples: Audio, `(samples,)`.
        margin_seconds: The silence to retain on each side of speech. A pause is limited to twice this.
        sample_rate: The rate of `samples` in Hz.
    """
    filter_size = 2 * round(margin_seconds / VAD_FRAME_SECONDS) + 1
    frame_mask = ndimage.maximum_filter1d(detect_speech(samples, sample_rate), filter_size)
    sample_mask = frame_mask.repeat(round(sample_rate * VAD_FRAME_SECONDS))
    return samples[: len(sample_mask)][sample_mask]


def split_at_pauses(samples: np.ndarray, max_seconds: float, sample_rate: int = SAMPLE_RATE) -> list[np.ndarray]:
    """Split audio into segments, each at the lowest smoothed level in the last two thirds of its maximum length.

    Args:
        samples: Audio, `(samples,)`.
        max_seconds: The maximum duration of a segment.
        sample_rate: The rate of `samples` in Hz.
    """
    frame_length = round(sample_rate * VAD_FRAME_SECONDS)
    max_frames = int(max_seconds / VAD_FRAME_SECONDS)
    smoothed_db = ndimage.uniform_filter1d(compute_levels_db(samples, sample_rate), PAUSE_SMOOTHING_FRAMES)
    boundaries = [0]
    while len(samples) > (boundaries[-1] + max_frames) * frame_length:
        search_start = boundaries[-1] + max_frames // 3
        search_end = min(boundaries[-1] + max_frames, len(smoothed_db) - max_frames // 6)
        boundaries.append(search_start + int(smoothed_db[search_start:search_end].argmin()))
    return np.split(samples, np.array(boundaries[1:], int) * frame_length)
