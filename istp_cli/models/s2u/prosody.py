"""Prosody marks, which add coarse duration and pitch to the units.

Both are relative to the rest of the utterance, so they reveal neither the speaking rate nor the speaker's mean F0.
"""

import numpy as np
from torch import Tensor, nn

from istp_cli.config import ProsodyConfig
from istp_cli.errors import ModelError
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.s2u.backbone import Backbone, BackboneModel
from istp_cli.models.s2u.base import TokenizerModel
from istp_cli.utils.units import dedup_with_durations

LONG_MARK = 1
HIGH_MARK = 2
LOW_MARK = 4
# About one speaker's standard deviation of F0, so that the network's outputs have unit scale.
SEMITONE_SCALE = 3


def add_prosody_marks(
    units: np.ndarray, semitones: np.ndarray, config: ProsodyConfig, num_base_units: int
) -> np.ndarray:
    """Return `units` with the marks of each run of equal units added to all its frames.

    Args:
        units: `(frames,)`.
        semitones: The relative F0, `(frames,)`.
        config: The thresholds of the marks.
        num_base_units: The vocabulary size without marks, by which the marks are multiplied.
    """
    run_units, lengths = dedup_with_durations(units)
    # The first and last runs are not marked, since they include the leading and trailing silence.
    if len(run_units) < 3:
        return units
    pitch = np.add.reduceat(semitones, np.cumsum(lengths) - lengths)[1:-1] / lengths[1:-1]
    pitch -= np.median(pitch)
    is_long = lengths[1:-1] > config.long_ratio * lengths[1:-1].mean()
    is_high = pitch > config.high_semitones
    is_low = pitch < -config.low_semitones
    marks = LONG_MARK * is_long + HIGH_MARK * is_high + LOW_MARK * is_low
    return np.repeat(run_units + num_base_units * np.pad(marks, 1), lengths)


class PitchPredictor(BackboneModel):
    """Predicts the relative F0 from encoder features, so that a tokenizer needs no other input."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.output = nn.Linear(backbone.config.width, 1)

    def forward(self, features: PaddedBatch, semitones: PaddedBatch) -> Tensor:
        """Return the summed loss.

        Args:
            features: `(batch, frames, feature_dim)`.
            semitones: The targets `(batch, frames)`, NaN in unvoiced frames.
        """
        num_frames = min(semitones.values.shape[1], features.values.shape[1])
        targets = semitones.values.masked_fill(~semitones.mask, float("nan"))[:, :num_frames]
        estimates = self.predict_semitones(features).values.repeat_interleave(2, dim=1)[:, :num_frames]
        is_voiced = ~targets.isnan()
        return nn.functional.smooth_l1_loss(estimates[is_voiced], targets[is_voiced], reduction="sum")

    def predict_semitones(self, features: PaddedBatch) -> PaddedBatch:
        """Map `features` `(batch, n, feature_dim)` to semitones `(batch, ceil(n / 2))`."""
        hidden = self.backbone(features)
        return hidden.with_values(SEMITONE_SCALE * self.output(hidden.values)[..., 0].float())


class ProsodyTokenizer(TokenizerModel):
    """Adds prosody marks to the 25 Hz units of `base`, with an untrained pitch predictor that `metadata` describes."""

    def __init__(self, base: TokenizerModel, metadata: ModelMetadata) -> None:
        super().__init__()
        self.config = metadata.config.prosody
        self.num_base_units = metadata.head.get_vocabulary_size(metadata)
        self.base = base
        self.pitch_predictor = PitchPredictor(Backbone(self.config.network, metadata.feature_dim))

    def tokenize(self, features: PaddedBatch) -> list[np.ndarray]:
        base_units = self.base.tokenize(features)
        contours = self.pitch_predictor.predict_semitones(features).to_arrays()
        return [
            add_prosody_marks(units, semitones, self.config, self.num_base_units)
            for units, semitones in zip(base_units, contours, strict=True)
        ]

    def forward_onnx(self, features: Tensor) -> Tensor:
        raise ModelError("prosody marks cannot be exported to ONNX. Export a model trained with prosody.marks=false.")

    def get_base_model(self) -> TokenizerModel:
        return self.base
