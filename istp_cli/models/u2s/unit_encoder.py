"""The de-tokenizer's unit encoder: embeddings and a convolutional context network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from istp_cli.config import NetworkConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.conv_stack import ConvStack
from istp_cli.models.u2s.unit_inputs import FROM_TEXT_COLUMN, UNIT_COLUMN

UNKNOWN_CLASS = 0
START_CLASS = 1
# Training replaces this fraction of the units by UNKNOWN_CLASS, so that an unseen unit is inferred from its context.
UNIT_DROPOUT_RATE = 0.01


class DetokenizerVocabulary(NamedTuple):
    """The units that a de-tokenizer accepts.

    Attributes:
        size: The unit vocabulary size.
        active_units: The unit ids that occur in the training data.
        levels: The FSQ levels, if the units are FSQ codes. Each digit then has an embedding, which rare units share
            with frequent ones.
    """

    size: int
    active_units: Sequence[int]
    levels: Sequence[int] = ()


class UnitEncoder(nn.Module):
    """Encodes unit inputs.

    Args:
        config: The network size. Unit dropout is enabled if its dropout rate is positive.
        vocabulary: The unit vocabulary.
    """

    classes: Tensor
    """Each unit's row in `embedding`."""
    digits: Tensor
    """Each unit's rows in `digit_embedding`, `(size, len(levels))`."""

    def __init__(self, config: NetworkConfig, vocabulary: DetokenizerVocabulary) -> None:
        super().__init__()
        size, active_units, levels = vocabulary
        classes = torch.full((size,), UNKNOWN_CLASS)
        classes[list(active_units)] = torch.arange(len(active_units)) + START_CLASS + 1
        self.register_buffer("classes", classes, persistent=False)
        self.embedding = nn.Embedding(len(active_units) + START_CLASS + 1, config.width)
        # Row 0 is for units from speech, and row 1 for units from text.
        self.source_embedding = nn.Embedding(2, config.width)
        self.digit_embedding = nn.Embedding(sum(levels), config.width)
        digits = np.arange(size)[:, None] // np.cumprod([1, *levels])[:-1] % levels + np.cumsum([0, *levels])[:-1]
        self.register_buffer("digits", torch.tensor(digits).long(), persistent=False)
        nn.init.normal_(self.embedding.weight, std=0.01 if levels else 0.1)
        nn.init.normal_(self.digit_embedding.weight, std=0.1)
        nn.init.zeros_(self.source_embedding.weight)
        self.stack = ConvStack(config)
        self.has_unit_dropout = config.dropout > 0

    def forward(self, unit_inputs: PaddedBatch) -> PaddedBatch:
        """Map `unit_inputs` `(batch, units + 1, 4)` to `(batch, units + 1, width)`."""
        units = unit_inputs.values[..., UNIT_COLUMN]
        classes = self.classes[units]
        digit_embeddings = self.digit_embedding(self.digits[units]).sum(dim=2)
        if self.training and self.has_unit_dropout:
            is_dropped = torch.rand(classes.shape, device=classes.device) < UNIT_DROPOUT_RATE
            classes = classes.masked_fill(is_dropped, UNKNOWN_CLASS)
        classes[:, 0] = START_CLASS
        from_text = unit_inputs.values[..., FROM_TEXT_COLUMN]
        embeddings = self.embedding(classes) + digit_embeddings + self.source_embedding(from_text)
        return self.stack(unit_inputs.with_values(embeddings))
