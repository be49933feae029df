"""Round 0's tokenizer: FSQ codes, trained through a CTC phone decoder that reads only the codes."""

import numpy as np
import torch
from torch import Tensor, nn

from istp_cli.config import FsqConfig
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.conv_stack import ConvStack
from istp_cli.models.nn.ctc import BLANK, build_ctc_output, compute_ctc_loss, decode_ctc_greedy
from istp_cli.models.s2u.backbone import Backbone, BackboneModel, build_backbone
from istp_cli.models.s2u.base import TokenizerModel
from istp_cli.models.s2u.quantizer import FiniteScalarQuantizer
from istp_cli.text.phone_ids import PhoneSet

SATURATION_THRESHOLD = 1.2
SATURATION_WEIGHT = 0.1


class FsqTokenizer(BackboneModel, TokenizerModel):
    """A backbone, a finite scalar quantizer, and a phone decoder on the quantized codes.

    Args:
        backbone: Maps features to hidden frames at 25 Hz.
        config: The quantizer's levels and the decoder's size.
        num_phone_classes: The number of phones, plus the CTC blank.
    """

    def __init__(self, backbone: Backbone, config: FsqConfig, num_phone_classes: int) -> None:
        super().__init__(backbone)
        width = backbone.config.width
        self.projection = nn.Linear(width, len(config.levels))
        self.quantizer = FiniteScalarQuantizer(config.levels)
        self.decoder_input = nn.Linear(len(config.levels), config.decoder.width)
        self.decoder = ConvStack(config.decoder)
        self.decoder_output = build_ctc_output(config.decoder.width, num_phone_classes)
        # The backbone converges slowly through the quantizer's bottleneck, so an auxiliary loss may bypass it.
        self.shortcut_output = build_ctc_output(width, num_phone_classes) if config.shortcut_loss else None

    def forward(self, features: PaddedBatch, phones: PaddedBatch) -> Tensor:
        """Return the summed loss of `features` `(batch, frames, feature_dim)` against `phones` `(batch, length)`."""
        hidden = self.backbone(features)
        latent = self._compute_latent(hidden)
        # Early in training, CTC pushes every frame to one extreme code, where the gradient of tanh vanishes.
        saturation = ((latent.values.abs() - SATURATION_THRESHOLD).relu().square() * latent.mask[..., None]).sum()
        loss = compute_ctc_loss(self._compute_phone_logits(latent), phones) + SATURATION_WEIGHT * saturation
        if self.shortcut_output is not None:
            loss = loss + compute_ctc_loss(hidden.with_values(self.shortcut_output(hidden.values)), phones)
        return loss

    def tokenize(self, features: PaddedBatch) -> list[np.ndarray]:
        hidden = self.backbone(features)
        return hidden.with_values(self._predict_units(hidden.values)).to_arrays()

    def forward_onnx(self, features: Tensor) -> Tensor:
        return self._predict_units(self.backbone.forward_unbatched(features))

    def tokenize_chunk(self, features: Tensor, context_units: int, previous_unit: int | None) -> Tensor:
        return self._predict_units(self.backbone.forward_encoder_output(features)[context_units:])

    def recognize_phones(self, features: PaddedBatch) -> list[np.ndarray]:
        return decode_ctc_greedy(self._compute_phone_logits(self._compute_latent(self.backbone(features))))

    @torch.no_grad()
    def find_blank_units(self) -> np.ndarray:
        """Return whether the decoder maps each unit to the CTC blank. The decoder's kernel size must be 1."""
        codes = self.quantizer.get_codebook()[None]
        logits = self._decode_codes(PaddedBatch(codes, torch.tensor([codes.shape[1]], device=codes.device)))
        return (logits.values[0].argmax(dim=-1) == BLANK).cpu().numpy()

    def _predict_units(self, hidden: Tensor) -> Tensor:
        return self.quantizer.to_indices(self.quantizer(self._project_fp32(hidden)))

    def _compute_latent(self, hidden: PaddedBatch) -> PaddedBatch:
        return hidden.with_values(self._project_fp32(hidden.values))

    def _project_fp32(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            return self.projection(hidden.float())

    def _compute_phone_logits(self, latent: PaddedBatch) -> PaddedBatch:
        return self._decode_codes(latent.with_values(self.quantizer(latent.values)))

    def _decode_codes(self, codes: PaddedBatch) -> PaddedBatch:
        hidden = self.decoder(codes.with_values(self.decoder_input(codes.values)))
        return hidden.with_values(self.decoder_output(hidden.values))


def build_fsq_tokenizer(metadata: ModelMetadata) -> FsqTokenizer:
    """Build an untrained tokenizer whose decoder predicts `metadata.phones`."""
    backbone = build_backbone(metadata.config, metadata.feature_dim)
    return FsqTokenizer(backbone, metadata.config.fsq, len(PhoneSet(metadata.phones)))
