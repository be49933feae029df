"""The interface that the model of every tokenizer head implements."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor, nn

from istp_cli.errors import ModelError
from istp_cli.models.nn.batch import PaddedBatch


class TokenizerModel(nn.Module, ABC):
    """Maps encoder features at 50 Hz to unit ids."""

    @abstractmethod
    def tokenize(self, features: PaddedBatch) -> list[np.ndarray]:
        """Map `features` `(batch, frames, feature_dim)` to one int64 array of units for each utterance."""

    @abstractmethod
    def forward_onnx(self, features: Tensor) -> Tensor:
        """Map one utterance's `features` `(frames, feature_dim)` to int64 `(num_units,)`, with traceable operators.

        Raises:
            ModelError: The head cannot be exported.
        """

    def tokenize_chunk(self, features: Tensor, context_units: int, previous_unit: int | None) -> Tensor:
        """Return the units of one chunk of a stream, and of its lookahead.

        Args:
            features: The left context, the chunk and the lookahead, `(frames, dim)`, after `get_encoder_layers`.
            context_units: The number of units that the left context covers. They are not returned.
            previous_unit: The last unit that the stream emitted, if any.
        """
        return self.forward_onnx(features)[context_units:]

    def get_encoder_layers(self) -> list[nn.Module]:
        """Return the fine-tuned encoder layers that precede the head."""
        return []

    def recognize_phones(self, features: PaddedBatch) -> list[np.ndarray]:
        """Map `features` `(batch, frames, feature_dim)` to phone ids, if the head `has_phone_decoder`."""
        raise ModelError(f"{type(self).__name__} has no phone decoder. Use an FSQ tokenizer.")

    def get_base_model(self) -> "TokenizerModel":
        """Return the tokenizer without any prosody marks."""
        return self
