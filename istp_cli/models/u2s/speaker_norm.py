"""Per-utterance speaker normalization of mel frames.

The mean spectrum and median F0 are removed in training, and restored from the reference at inference. This lets a
model trained on few speakers generalize to new ones.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from istp_cli.models.nn.batch import PaddedBatch

# All three are in natural-log magnitude. Frames within SPEECH_LEVEL_RANGE of the loudest frame count as speech.
SPEECH_LEVEL_RANGE = 3
MIN_RELATIVE_LOG_MEL = -7
LOG_MEL_SCALE = 2


class SpeakerStats(NamedTuple):
    """Statistics over each utterance's speech frames.

    Attributes:
        mean_spectrum: The mean log-mel frame, `(batch, 1, bins)`.
        log_f0: The median log F0, `(batch, 1)`.
    """

    mean_spectrum: Tensor
    log_f0: Tensor

    @classmethod
    def from_frames(cls, frames: PaddedBatch) -> "SpeakerStats":
        """Compute the statistics of `frames` `(batch, time, bins + 1)`, whose last column is the log F0."""
        mel, log_f0 = frames.values[..., :-1], frames.values[..., -1]
        levels = mel.logsumexp(dim=-1).masked_fill(~frames.mask, -torch.inf)
        is_speech = levels >= levels.amax(dim=1, keepdim=True) - SPEECH_LEVEL_RANGE
        mean_spectrum = (mel * is_speech[..., None]).sum(dim=1, keepdim=True) / is_speech.sum(dim=1)[:, None, None]
        speech_log_f0 = log_f0.masked_fill(~is_speech, torch.nan)
        # Not `nanmedian`, which has no deterministic GPU kernel because it also returns indices.
        return cls(mean_spectrum, speech_log_f0.nanquantile(0.5, dim=1, keepdim=True, interpolation="lower"))

    def normalize(self, frames: PaddedBatch) -> PaddedBatch:
        """Return the mel columns of `frames` with the mean removed and about unit variance, `(batch, time, bins)`."""
        centered_mel = (frames.values[..., :-1] - self.mean_spectrum).clamp(min=MIN_RELATIVE_LOG_MEL)
        return frames.with_values(centered_mel / LOG_MEL_SCALE * frames.mask[..., None])

    def denormalize(self, mel: Tensor) -> Tensor:
        """Convert normalized `mel` `(batch, time, bins)` back to log-mel frames."""
        return mel * LOG_MEL_SCALE + self.mean_spectrum
