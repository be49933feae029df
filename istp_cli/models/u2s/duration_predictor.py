"""The duration predictor: each unit's duration, and the probability and duration of a pause after it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import NetworkConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.conv_stack import ConvStack
from istp_cli.models.u2s.unit_inputs import DURATION_COLUMN, PAUSE_COLUMN

# Above 0.5, since an inserted pause causes more word errors than a missing one.
PAUSE_THRESHOLD = 0.6


class DurationPredictor(nn.Module):
    """One convolutional layer over the encoded units. Durations are in mel frames.

    In every method, `encoded_units` is the unit encoder's output, `(batch, units + 1, width)`, and `unit_inputs` is
    its input, `(batch, units + 1, 4)`.

    Args:
        unit_encoder_config: Provides the width and the dropout rate.
    """

    def __init__(self, unit_encoder_config: NetworkConfig) -> None:
        super().__init__()
        self.stack = ConvStack(unit_encoder_config.model_copy(update={"layers": 1, "kernel": 5}))
        self.output = nn.Linear(unit_encoder_config.width, 3)

    def compute_loss(self, encoded_units: PaddedBatch, unit_inputs: PaddedBatch) -> Tensor:
        """Return the summed loss. The gamma loss fits means, which sum to the total duration; medians would not."""
        log_durations, log_pauses, pause_logits = self._compute_outputs(encoded_units)
        durations = unit_inputs.values[..., DURATION_COLUMN]
        pauses = unit_inputs.values[..., PAUSE_COLUMN]
        losses = _compute_gamma_loss(log_durations, durations) + _compute_gamma_loss(log_pauses, pauses)
        losses += functional.binary_cross_entropy_with_logits(pause_logits, (pauses > 0).float(), reduction="none")
        return (losses * unit_inputs.mask).sum()

    def estimate_speech_frames(self, encoded_units: PaddedBatch, unit_inputs: PaddedBatch) -> Tensor:
        """Return the expected duration from the first unit to the last, `(batch,)`."""
        durations, pauses, pause_probs = self._predict_means(encoded_units, unit_inputs)
        is_unit, has_next_unit = _get_unit_masks(encoded_units)
        return (durations * is_unit + pauses * pause_probs * has_next_unit).sum(dim=1)

    def predict_durations(
        self, encoded_units: PaddedBatch, unit_inputs: PaddedBatch, target_frames: Tensor, edge_silence_frames: int
    ) -> Tensor:
        """Return the integer duration of each unit and of the pause after it, `(batch, units + 1, 2)`.

        Args:
            encoded_units: The unit encoder's output.
            unit_inputs: The unit encoder's input.
            target_frames: The total to which the units and inner pauses are scaled, `(batch,)`.
            edge_silence_frames: The duration of the leading and of the trailing pause, where one is predicted.
        """
        durations, pauses, pause_probs = self._predict_means(encoded_units, unit_inputs)
        is_unit, has_next_unit = _get_unit_masks(encoded_units)
        has_pause = pause_probs > PAUSE_THRESHOLD
        lengths = torch.stack([durations * is_unit, pauses * (has_pause & has_next_unit)], dim=-1)
        lengths *= (target_frames / lengths.sum(dim=(1, 2)))[:, None, None]
        lengths[..., 1] += edge_silence_frames * (has_pause & encoded_units.mask & ~has_next_unit)
        # Rounding the boundaries instead of the lengths preserves the total.
        boundaries = functional.pad(lengths.flatten(1).cumsum(dim=1).round().long(), (1, 0))
        return boundaries.diff(dim=1).view_as(lengths)

    def _predict_means(self, encoded_units: PaddedBatch, unit_inputs: PaddedBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return unit durations, pause durations and pause probabilities. A pause in `unit_inputs` is forced."""
        log_durations, log_pauses, pause_logits = self._compute_outputs(encoded_units)
        pause_probs = pause_logits.sigmoid().masked_fill(unit_inputs.values[..., PAUSE_COLUMN] > 0, 1)
        return log_durations.exp(), log_pauses.exp(), pause_probs

    def _compute_outputs(self, encoded_units: PaddedBatch) -> tuple[Tensor, ...]:
        return self.output(self.stack(encoded_units).values).float().unbind(dim=-1)


def _get_unit_masks(encoded_units: PaddedBatch) -> tuple[Tensor, Tensor]:
    """Return which rows are units (not the start row or padding), and which of those precede another unit."""
    row_indices = torch.arange(encoded_units.values.shape[1], device=encoded_units.values.device)
    is_unit = encoded_units.mask & (row_indices > 0)
    return is_unit, is_unit & (row_indices < encoded_units.lengths[:, None] - 1)


def _compute_gamma_loss(log_means: Tensor, durations: Tensor) -> Tensor:
    """Return half the gamma deviance. It is zero where the mean equals the duration, and where the duration is 0."""
    log_ratios = durations.clamp(min=1).log() - log_means
    return (log_ratios.exp() - log_ratios - 1) * (durations > 0)
