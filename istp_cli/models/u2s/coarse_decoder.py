"""The coarse mel decoder: it regresses mel frames and F0 from units with durations, as the flow's prior mean."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import U2SConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.conv_stack import ConvStack
from istp_cli.models.u2s.harmonics import HarmonicTemplates

# A bottleneck, so that the style vector cannot identify each training speaker.
STYLE_DIM = 24
MEAN_LOG_F0 = math.log(160)
# Approximately the standard deviation of one speaker's log F0.
LOG_F0_STD = 0.2
NUM_POSITION_FEATURES = 6


class CoarseMel(NamedTuple):
    """The coarse decoder's output.

    Attributes:
        hidden: The last hidden states, `(batch, time / patch, width)`.
        envelope: The normalized log-mel envelope, `(batch, time, bins)`.
        voicing: The gain of the harmonic template in each bin, `(batch, time, bins)`.
        relative_log_f0: The log F0 minus the speaker's median, `(batch, time)`.
    """

    hidden: Tensor
    envelope: Tensor
    voicing: Tensor
    relative_log_f0: Tensor


class CoarseMelDecoder(nn.Module):
    """Upsamples encoded units by their durations, and predicts a spectral envelope, voicing and F0 per frame.

    Args:
        config: The de-tokenizer's config. `durations` sets the network size.
    """

    def __init__(self, config: U2SConfig) -> None:
        super().__init__()
        self.patch_size = config.patch
        num_bins = config.mel.bins
        width = config.durations.width
        self.reference_encoder = nn.Sequential(nn.Linear(num_bins, 64), nn.GELU(), nn.Linear(64, STYLE_DIM))
        self.style_projection = nn.Linear(STYLE_DIM + 1, width)
        # A center vector and a slope vector for each unit, and for the pause after it.
        self.segment_projection = nn.Linear(config.units.width, 4 * width)
        self.position_projection = nn.Linear(NUM_POSITION_FEATURES, width)
        self.patch_projection = nn.Linear(self.patch_size * width, width)
        self.stack = ConvStack(config.durations)
        self.output = nn.Linear(width, self.patch_size * (2 * num_bins + 1))
        nn.init.zeros_(self.output.weight)
        self.harmonics = HarmonicTemplates(config.mel)

    def forward(
        self,
        encoded_units: PaddedBatch,
        durations: Tensor,
        num_frames: int,
        reference_mel: Tensor,
        reference_mask: Tensor,
        speaker_log_f0: Tensor,
    ) -> CoarseMel:
        """Predict the coarse frames.

        Args:
            encoded_units: The unit encoder's output, `(batch, units + 1, width)`.
            durations: The frame counts of each unit and of the pause after it, `(batch, units + 1, 2)`.
            num_frames: The padded output length, a multiple of the patch size.
            reference_mel: Normalized frames that provide the style, `(batch, reference time, bins)`.
            reference_mask: True for the frames of `reference_mel` to use, `(batch, reference time)`.
            speaker_log_f0: The speaker's median log F0, `(batch, 1)`.
        """
        style_sum = (self.reference_encoder(reference_mel) * reference_mask[..., None]).sum(dim=1)
        style = style_sum / reference_mask.sum(dim=1, keepdim=True).clamp(min=1)
        style = self.style_projection(torch.cat([style.tanh(), (speaker_log_f0 - MEAN_LOG_F0) / LOG_F0_STD], dim=1))
        frames = self._upsample_units(encoded_units, durations.flatten(1), num_frames)
        patches = self.patch_projection(frames.unflatten(1, (-1, self.patch_size)).flatten(2)) + style[:, None]
        hidden = self.stack(PaddedBatch(patches, -(-durations.sum(dim=(1, 2)) // self.patch_size))).values
        outputs = self.output(hidden).float().view(len(hidden), num_frames, -1)
        envelope, voicing = outputs[..., :-1].chunk(2, dim=-1)
        return CoarseMel(hidden, envelope, voicing, outputs[..., -1] * LOG_F0_STD)

    def add_harmonics(self, coarse_mel: CoarseMel, log_f0: Tensor) -> Tensor:
        """Return the frames `(batch, time, bins)` of `coarse_mel` with the harmonics of `log_f0` `(batch, time)`."""
        return coarse_mel.envelope + coarse_mel.voicing * self.harmonics(log_f0)

    def _upsample_units(self, encoded_units: PaddedBatch, segment_lengths: Tensor, num_frames: int) -> Tensor:
        """Return one vector per frame. Segments alternate between a unit and its pause."""
        device = segment_lengths.device
        segment_ends = segment_lengths.cumsum(dim=1)
        batch_size, num_segments = segment_ends.shape
        frame_indices = torch.arange(num_frames, device=device).repeat(batch_size, 1)
        segment_indices = torch.searchsorted(segment_ends, frame_indices, right=True).clamp(max=num_segments - 1)
        lengths = segment_lengths.gather(1, segment_indices).clamp(min=1)
        remaining_frames = (segment_ends.gather(1, segment_indices) - frame_indices - 0.5).clamp(min=0)
        # From -1 at a segment's start to 1 at its end.
        relative_position = 1 - 2 * remaining_frames / lengths
        position_features = [
            relative_position,
            relative_position.square(),
            lengths.log() - 1.5,
            (-remaining_frames / 3).exp(),
            ((remaining_frames - lengths) / 3).exp(),
            frame_indices / segment_ends[:, -1:],
        ]
        segment_vectors = self.segment_projection(encoded_units.values).view(batch_size * num_segments, -1)
        flat_indices = segment_indices + torch.arange(batch_size, device=device)[:, None] * num_segments
        centers, slopes = functional.embedding(flat_indices, segment_vectors).chunk(2, dim=-1)
        frames = centers + slopes * relative_position[..., None].to(slopes.dtype)
        frames = frames + self.position_projection(torch.stack(position_features, dim=-1))
        return frames * (frame_indices < segment_ends[:, -1:])[..., None]
