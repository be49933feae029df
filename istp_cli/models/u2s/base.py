"""The de-tokenizer base class: mel frames from units and a reference recording, by flow matching with infilling."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from istp_cli.config import SynthesisConfig, U2SConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.models.u2s.flow_matching import FlowCondition, FlowMatching
from istp_cli.models.u2s.speaker_norm import SpeakerStats
from istp_cli.models.u2s.unit_encoder import DetokenizerVocabulary, UnitEncoder

EDGE_SILENCE_SECONDS = 0.25
# A reference whose rate differs from the training mean by more than this factor is probably mismeasured.
MAX_DURATION_SCALE = 2


class VoiceReference(NamedTuple):
    """A reference recording, which provides the voice and the speaking rate.

    Attributes:
        frames: Log-mel frames and log F0, `(time, bins + 1)`. `time` is a multiple of the patch size.
        unit_inputs: The recording's units, from `build_unit_inputs`.
        num_speech_frames: The duration in mel frames, without leading and trailing silence.
    """

    frames: np.ndarray
    unit_inputs: np.ndarray
    num_speech_frames: float


class DetokenizerInput(NamedTuple):
    """One segment to generate.

    Attributes:
        unit_inputs: The units, from `build_unit_inputs`.
        reference: The voice.
        speed: The speaking rate relative to the training speakers' mean, or None for the reference's rate.
        seed: The seed of the initial noise.
    """

    unit_inputs: np.ndarray
    reference: VoiceReference
    speed: float | None
    seed: tuple[int, ...]


class Detokenizer(TrainableModel):
    """The unit encoder and the flow. A subclass implements the upsampling from units to frames.

    Args:
        config: The model's config.
        vocabulary: The unit vocabulary.
    """

    def __init__(self, config: U2SConfig, vocabulary: DetokenizerVocabulary) -> None:
        super().__init__()
        self.config = config
        self.edge_silence_frames = round(EDGE_SILENCE_SECONDS * config.mel.frame_rate)
        self.encoder = UnitEncoder(config.units, vocabulary)
        self.flow = FlowMatching(config)

    def forward(self, unit_inputs: PaddedBatch, frames: PaddedBatch) -> Tensor:
        """Return the summed loss of infilling one random span of each utterance.

        Args:
            unit_inputs: `(batch, units + 1, 4)`.
            frames: Log-mel frames and log F0, `(batch, time, bins + 1)`.
        """
        speaker_stats = SpeakerStats.from_frames(frames)
        generators = _create_utterance_generators(unit_inputs, frames)
        uniform_samples = frames.values.new_tensor(np.array([generator.random(5) for generator in generators])).T
        noise = self.collate_arrays(
            [
                generator.standard_normal((length, self.config.mel.bins), np.float32)
                for generator, length in zip(generators, frames.lengths.tolist(), strict=True)
            ]
        )
        mel = speaker_stats.normalize(frames)
        cond_mask = self._sample_cond_mask(frames, uniform_samples[:2])
        condition = FlowCondition(mel.with_values(mel.values * cond_mask[..., None]), cond_mask)
        condition, auxiliary_loss = self.build_training_condition(
            condition, unit_inputs, mel.values, frames, speaker_stats
        )
        return auxiliary_loss + self.flow.compute_loss(mel.values, condition, noise.values, uniform_samples[2:])

    def generate_mels(self, inputs: Sequence[DetokenizerInput], config: SynthesisConfig) -> list[Tensor]:
        """Return each input's log-mel frames, `(time, bins)`. They do not depend on the rest of the batch.

        Args:
            inputs: The segments to generate.
            config: The sampler's settings.
        """
        reference_frames = self.collate_arrays([segment.reference.frames for segment in inputs])
        speaker_stats = SpeakerStats.from_frames(reference_frames)
        condition = self.build_inference_condition(
            inputs, speaker_stats.normalize(reference_frames), speaker_stats, self._compute_target_frames(inputs)
        )
        spans = list(zip(reference_frames.lengths.tolist(), condition.reference.lengths.tolist(), strict=True))
        noise = [
            np.random.default_rng(segment.seed).standard_normal((end, self.config.mel.bins), np.float32)
            for segment, (_, end) in zip(inputs, spans, strict=True)
        ]
        mels = speaker_stats.denormalize(self.flow.sample(self.collate_arrays(noise).values, condition, config))
        return [mel[start:end] for mel, (start, end) in zip(mels, spans, strict=True)]

    def estimate_speech_frames(self, unit_inputs: PaddedBatch) -> Tensor:
        """Return the duration of `unit_inputs` in frames at the training speakers' rate, `(batch,)`."""
        raise NotImplementedError

    def build_training_condition(
        self,
        condition: FlowCondition,
        unit_inputs: PaddedBatch,
        mel: Tensor,
        frames: PaddedBatch,
        speaker_stats: SpeakerStats,
    ) -> tuple[FlowCondition, Tensor]:
        """Return `condition` with the unit information added, and the summed loss of the modules that produce it.

        Args:
            condition: The unmasked frames and their mask.
            unit_inputs: `(batch, units + 1, 4)`.
            mel: The normalized target frames, `(batch, time, bins)`.
            frames: The raw log-mel frames and log F0, `(batch, time, bins + 1)`.
            speaker_stats: The statistics of `frames`.
        """
        raise NotImplementedError

    def build_inference_condition(
        self,
        inputs: Sequence[DetokenizerInput],
        reference_mel: PaddedBatch,
        speaker_stats: SpeakerStats,
        target_frames: Tensor,
    ) -> FlowCondition:
        """Return the condition for generating speech after each reference.

        Args:
            inputs: The segments to generate.
            reference_mel: The normalized reference frames, `(batch, time, bins)`.
            speaker_stats: The references' statistics.
            target_frames: The speech duration in frames, without edge silence, `(batch,)`.
        """
        raise NotImplementedError

    def collate_arrays(self, arrays: Sequence[np.ndarray]) -> PaddedBatch:
        """Return `arrays` as a padded batch on the model's device."""
        return PaddedBatch.from_arrays(arrays).to(self.encoder.classes.device)

    def _compute_target_frames(self, inputs: Sequence[DetokenizerInput]) -> Tensor:
        """Return each segment's estimated duration, scaled by its speed or by its reference's rate."""
        estimated_frames = self.estimate_speech_frames(self.collate_arrays([segment.unit_inputs for segment in inputs]))
        reference_inputs = self.collate_arrays([segment.reference.unit_inputs for segment in inputs])
        reference_estimates = self.estimate_speech_frames(reference_inputs).tolist()
        duration_scales = [
            1 / segment.speed
            if segment.speed
            else np.clip(segment.reference.num_speech_frames / estimate, 1 / MAX_DURATION_SCALE, MAX_DURATION_SCALE)
            for segment, estimate in zip(inputs, reference_estimates, strict=True)
        ]
        return (estimated_frames * estimated_frames.new_tensor(duration_scales)).clamp(min=1)

    def _sample_cond_mask(self, frames: PaddedBatch, uniform_samples: Tensor) -> Tensor:
        """Return a mask `(batch, time)` that is true outside one span, from `uniform_samples` `(2, batch)`."""
        length_quantile, start_quantile = uniform_samples[..., None]
        lengths = frames.lengths[:, None]
        min_fraction = self.config.min_masked
        span_lengths = (lengths * (min_fraction + (1 - min_fraction) * length_quantile)).ceil()
        span_starts = ((lengths - span_lengths) * start_quantile).round()
        offsets = torch.arange(frames.values.shape[1], device=frames.values.device) - span_starts
        return frames.mask & ((offsets < 0) | (offsets >= span_lengths))


def build_infilling_condition(reference_mel: PaddedBatch, num_masked_frames: Tensor) -> FlowCondition:
    """Return a condition of reference frames followed by masked frames.

    Args:
        reference_mel: The normalized reference frames, `(batch, time, bins)`.
        num_masked_frames: The number of frames to generate, `(batch,)`.
    """
    extended_mel = reference_mel.append_zeros(num_masked_frames)
    return FlowCondition(extended_mel, PaddedBatch(extended_mel.values, reference_mel.lengths).mask)


def _create_utterance_generators(unit_inputs: PaddedBatch, frames: PaddedBatch) -> list[np.random.Generator]:
    """Seed one generator per utterance from the step's seed and its content, independently of its batch and rank."""
    return [
        np.random.default_rng([torch.initial_seed(), zlib.crc32(rows.tobytes()), num_frames])
        for rows, num_frames in zip(unit_inputs.to_arrays(), frames.lengths.tolist(), strict=True)
    ]
