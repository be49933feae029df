"""The CTC tokenizer, which learns the T2U's pseudo-labels in every round after round 0."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from istp_cli.config import S2UConfig
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.ctc import BLANK, build_ctc_output, compute_ctc_loss, count_ctc_frames
from istp_cli.models.nn.vocabulary import UnitClassMap
from istp_cli.models.s2u.backbone import Backbone, BackboneModel, build_backbone
from istp_cli.models.s2u.base import TokenizerModel
from istp_cli.models.s2u.spectral_augment import perturb_spectrum, stretch_time


def fill_blanks(logits: Tensor) -> Tensor:
    """Map one utterance's `logits` `(frames, classes)` to a non-blank class for each frame.

    A blank frame takes the previous non-blank class, and leading blanks take the first. If all frames are blank, they
    take the most probable non-blank class.
    """
    path = logits.argmax(dim=-1)
    is_label = path != BLANK
    # Appended unconditionally, since a branch would not export to ONNX. It is only indexed if all frames are blank.
    fallback_class = logits.log_softmax(dim=-1)[:, 1:].amax(dim=0).argmax(dim=0, keepdim=True) + 1
    return torch.cat([path[is_label], fallback_class])[(is_label.long().cumsum(dim=0) - 1).clamp(min=0)]


def compute_consistency_loss(logits: PaddedBatch) -> Tensor:
    """Return the summed symmetric KL divergence between the two halves of `logits` (CR-CTC; Yao et al. 2025)."""
    log_probs = logits.values.log_softmax(dim=-1, dtype=torch.float32)
    targets = log_probs.detach().roll(len(log_probs) // 2, dims=0)
    return ((targets.exp() * (targets - log_probs)).sum(dim=-1) * logits.mask).sum()


def _duplicate_batch(batch: PaddedBatch) -> PaddedBatch:
    return PaddedBatch(torch.cat([batch.values, batch.values]), torch.cat([batch.lengths, batch.lengths]))


class CtcTokenizer(BackboneModel, TokenizerModel):
    """A backbone with one CTC output class for each active unit.

    Args:
        backbone: Maps features to hidden frames at 25 Hz.
        live_units: The sorted unit ids that get a class.
        num_units: The vocabulary size.
        config: The augmentation and the consistency loss. By default both are off.
    """

    def __init__(
        self, backbone: Backbone, live_units: Sequence[int], num_units: int, config: S2UConfig | None = None
    ) -> None:
        super().__init__(backbone)
        self.config = config or S2UConfig()
        self.unit_classes = UnitClassMap(live_units, num_units, first_class=BLANK + 1)
        self.output = build_ctc_output(backbone.config.width, self.unit_classes.num_classes)

    def forward(self, features: PaddedBatch, units: PaddedBatch) -> Tensor:
        """Return the summed loss of `features` `(batch, frames, feature_dim)` against `units` `(batch, length)`."""
        targets = units.with_values(self.unit_classes.classes[units.values])
        use_augmentation = self.training and self.config.spectral_augment.enabled
        num_views = 2 if self.training and self.config.consistency_weight else 1
        if use_augmentation:
            features = stretch_time(features, min_lengths=2 * count_ctc_frames(targets))
        if num_views > 1:
            features = _duplicate_batch(features)
            targets = _duplicate_batch(targets)
        if use_augmentation:
            with torch.autocast(features.values.device.type, enabled=False):
                features = perturb_spectrum(features, self.config.spectral_augment)
        hidden = self.backbone(features)
        logits = hidden.with_values(self.output(hidden.values))
        loss = compute_ctc_loss(logits, targets)
        if num_views > 1:
            loss = loss + self.config.consistency_weight * compute_consistency_loss(logits)
        return loss / num_views

    def tokenize(self, features: PaddedBatch) -> list[np.ndarray]:
        return [self._predict_units(hidden).cpu().numpy() for hidden in self.backbone(features).to_tensors()]

    def forward_onnx(self, features: Tensor) -> Tensor:
        return self._predict_units(self.backbone.forward_unbatched(features))

    def tokenize_chunk(self, features: Tensor, context_units: int, previous_unit: int | None) -> Tensor:
        logits = self.output(self.backbone.forward_encoder_output(features)[context_units:])
        units = self.unit_classes.units[fill_blanks(logits)]
        if previous_unit is None:
            return units
        # The chunk's leading blanks continue the previous chunk's last unit.
        return units.masked_fill((logits.argmax(dim=-1) != BLANK).cumsum(dim=0) == 0, previous_unit)

    def _predict_units(self, hidden: Tensor) -> Tensor:
        return self.unit_classes.units[fill_blanks(self.output(hidden))]


def build_ctc_tokenizer(metadata: ModelMetadata) -> CtcTokenizer:
    """Build an untrained tokenizer over the FSQ unit ids in `metadata.live_units`."""
    config = metadata.config
    backbone = build_backbone(config, metadata.feature_dim)
    return CtcTokenizer(backbone, metadata.live_units, config.fsq.num_units, config.s2u)


def build_phone_recognizer(metadata: ModelMetadata) -> CtcTokenizer:
    """Build an untrained tokenizer whose units are the ids of `metadata.phones`."""
    backbone = build_backbone(metadata.config, metadata.feature_dim)
    return CtcTokenizer(backbone, metadata.active_units, metadata.num_units, metadata.config.s2u)
