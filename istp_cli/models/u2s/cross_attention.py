"""The paper's de-tokenizer: frames cross-attend to the units. Learning that alignment needs a large corpus."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from istp_cli.config import U2SConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.trainable import BatchIterator
from istp_cli.models.u2s.base import Detokenizer, DetokenizerInput, build_infilling_condition
from istp_cli.models.u2s.flow_matching import FlowCondition
from istp_cli.models.u2s.speaker_norm import SpeakerStats
from istp_cli.models.u2s.unit_encoder import DetokenizerVocabulary
from istp_cli.models.u2s.unit_inputs import FROM_TEXT_COLUMN

NUM_RATE_BATCHES = 200


class CrossAttentionDetokenizer(Detokenizer):
    """A de-tokenizer without unit durations. Its output length is proportional to the unit count."""

    frames_per_unit: Tensor
    """The mean for units from speech, and for units from text: a T2U may emit far fewer for the same words."""

    def __init__(self, config: U2SConfig, vocabulary: DetokenizerVocabulary) -> None:
        super().__init__(config, vocabulary)
        self.register_buffer("frames_per_unit", torch.ones(2))

    def prepare(self, batches: BatchIterator) -> None:
        """Estimate `frames_per_unit` from the first `batches` of unit inputs and frames."""
        # Rows: from speech, from text. Columns: frames, units.
        counts = self.frames_per_unit.new_zeros(2, 2)
        for unit_inputs, frames in islice(batches, NUM_RATE_BATCHES):
            lengths = torch.stack([frames.lengths, unit_inputs.lengths - 1], dim=1).float()
            counts.index_add_(0, unit_inputs.values[:, 0, FROM_TEXT_COLUMN], lengths)
        # A source that never occurs takes the other's counts.
        counts = torch.where(counts > 0, counts, counts.sum(dim=0))
        self.frames_per_unit.copy_(counts[:, 0] / counts[:, 1])

    def estimate_speech_frames(self, unit_inputs: PaddedBatch) -> Tensor:
        return (unit_inputs.lengths - 1) * self.frames_per_unit[unit_inputs.values[:, 0, FROM_TEXT_COLUMN]]

    def build_training_condition(
        self,
        condition: FlowCondition,
        unit_inputs: PaddedBatch,
        mel: Tensor,
        frames: PaddedBatch,
        speaker_stats: SpeakerStats,
    ) -> tuple[FlowCondition, Tensor]:
        return condition._replace(units=self.encoder(unit_inputs)), frames.values.new_zeros(())

    def build_inference_condition(
        self,
        inputs: Sequence[DetokenizerInput],
        reference_mel: PaddedBatch,
        speaker_stats: SpeakerStats,
        target_frames: Tensor,
    ) -> FlowCondition:
        unit_inputs = self.collate_arrays(
            [np.concatenate([segment.reference.unit_inputs, segment.unit_inputs[1:]]) for segment in inputs]
        )
        condition = build_infilling_condition(reference_mel, target_frames.round().long() + self.edge_silence_frames)
        return condition._replace(units=self.encoder(unit_inputs))
