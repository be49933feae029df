"""The de-tokenizer that upsamples each unit by a predicted duration. Hours of speech suffice to train it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from istp_cli.config import U2SConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.u2s.base import Detokenizer, DetokenizerInput, build_infilling_condition
from istp_cli.models.u2s.coarse_decoder import LOG_F0_STD, CoarseMelDecoder
from istp_cli.models.u2s.duration_predictor import DurationPredictor
from istp_cli.models.u2s.flow_matching import FlowCondition
from istp_cli.models.u2s.speaker_norm import SpeakerStats
from istp_cli.models.u2s.unit_encoder import DetokenizerVocabulary
from istp_cli.models.u2s.unit_inputs import DURATION_COLUMN

COARSE_MEL_LOSS_WEIGHT = 2
F0_LOSS_WEIGHT = 0.05
DURATION_LOSS_WEIGHT = 0.3


class DurationBasedDetokenizer(Detokenizer):
    """A duration predictor and a coarse mel decoder, whose output the flow refines."""

    def __init__(self, config: U2SConfig, vocabulary: DetokenizerVocabulary) -> None:
        super().__init__(config, vocabulary)
        self.duration_predictor = DurationPredictor(config.units)
        self.coarse_decoder = CoarseMelDecoder(config)

    def estimate_speech_frames(self, unit_inputs: PaddedBatch) -> Tensor:
        return self.duration_predictor.estimate_speech_frames(self.encoder(unit_inputs), unit_inputs)

    def build_training_condition(
        self,
        condition: FlowCondition,
        unit_inputs: PaddedBatch,
        mel: Tensor,
        frames: PaddedBatch,
        speaker_stats: SpeakerStats,
    ) -> tuple[FlowCondition, Tensor]:
        encoded_units = self.encoder(unit_inputs)
        log_f0 = frames.values[..., -1]
        durations = unit_inputs.values[..., DURATION_COLUMN:]
        coarse_mel = self.coarse_decoder(
            encoded_units,
            durations,
            mel.shape[1],
            condition.reference.values,
            condition.cond_mask,
            speaker_stats.log_f0,
        )
        prior_mean = self.coarse_decoder.add_harmonics(coarse_mel, log_f0)
        mel_losses = COARSE_MEL_LOSS_WEIGHT * (prior_mean - mel).abs().mean(dim=-1)
        f0_losses = F0_LOSS_WEIGHT * (coarse_mel.relative_log_f0 + speaker_stats.log_f0 - log_f0).abs() / LOG_F0_STD
        frame_loss = ((mel_losses + f0_losses) * frames.mask).sum()
        loss = frame_loss + DURATION_LOSS_WEIGHT * self.duration_predictor.compute_loss(encoded_units, unit_inputs)
        # At inference the reference's units have no durations, so its patches get no hidden states in training either.
        is_reference_patch = condition.cond_mask.unflatten(1, (-1, self.config.patch)).any(dim=-1, keepdim=True)
        return condition._replace(prior_mean=prior_mean.detach(), hidden=coarse_mel.hidden * ~is_reference_patch), loss

    def build_inference_condition(
        self,
        inputs: Sequence[DetokenizerInput],
        reference_mel: PaddedBatch,
        speaker_stats: SpeakerStats,
        target_frames: Tensor,
    ) -> FlowCondition:
        unit_inputs = self.collate_arrays([segment.unit_inputs for segment in inputs])
        encoded_units = self.encoder(unit_inputs)
        durations = self.duration_predictor.predict_durations(
            encoded_units, unit_inputs, target_frames, self.edge_silence_frames
        )
        condition = build_infilling_condition(reference_mel, durations.sum(dim=(1, 2)))
        num_frames = condition.cond_mask.shape[1]
        coarse_mel = self.coarse_decoder(
            encoded_units, durations, num_frames, reference_mel.values, reference_mel.mask, speaker_stats.log_f0
        )
        prior_mean = self.coarse_decoder.add_harmonics(coarse_mel, speaker_stats.log_f0 + coarse_mel.relative_log_f0)
        return condition._replace(
            prior_mean=_shift_right(prior_mean, reference_mel.lengths),
            hidden=_shift_right(coarse_mel.hidden, reference_mel.lengths // self.config.patch),
        )


def _shift_right(values: Tensor, offsets: Tensor) -> Tensor:
    """Shift each sequence of `values` `(batch, time, dim)` by its entry of `offsets`, and fill its start with zeros."""
    source_indices = (torch.arange(values.shape[1], device=values.device) - offsets[:, None])[..., None]
    return values.take_along_dim(source_indices.clamp(min=0), dim=1) * (source_indices >= 0)
