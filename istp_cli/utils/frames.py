"""Frame arithmetic: 16 kHz samples, 50 Hz encoder frames and 25 Hz units."""

from collections.abc import Iterator
from typing import NamedTuple

SAMPLE_RATE = 16000
HOP_SAMPLES = 320
RECEPTIVE_FIELD_SAMPLES = 400
# Attention is quadratic in the length, so longer audio is processed in windows. All three values must be even, so that
# windows start at unit boundaries.
MAX_SINGLE_WINDOW_FRAMES = 3000
WINDOW_FRAMES = 1000
CONTEXT_FRAMES = 100


def count_encoder_frames(num_samples: int) -> int:
    """Return the number of 50 Hz encoder frames for `num_samples` samples at 16 kHz."""
    return max(0, (num_samples - RECEPTIVE_FIELD_SAMPLES) // HOP_SAMPLES + 1)


def count_unit_frames(seconds: float) -> int:
    """Return a lower bound on the number of 25 Hz units in `seconds` of audio. Resampling can drop one sample."""
    return (count_encoder_frames(round(seconds * SAMPLE_RATE) - 1) + 1) // 2


class FrameWindow(NamedTuple):
    """Frames `start:end` are computed and `keep_start:keep_end` are output. All indices are absolute."""

    start: int
    end: int
    keep_start: int
    keep_end: int


def iter_windows(num_frames: int, max_frames: int = MAX_SINGLE_WINDOW_FRAMES) -> Iterator[FrameWindow]:
    """Yield overlapping windows whose output ranges cover each frame exactly once.

    Args:
        num_frames: The length of the utterance in encoder frames.
        max_frames: The maximum length that is processed as a single window.
    """
    stride = max_frames if num_frames <= max_frames else WINDOW_FRAMES
    for keep_start in range(0, num_frames, stride):
        keep_end = min(keep_start + stride, num_frames)
        yield FrameWindow(
            max(0, keep_start - CONTEXT_FRAMES), min(num_frames, keep_end + CONTEXT_FRAMES), keep_start, keep_end
        )
