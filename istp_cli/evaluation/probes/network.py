"""The layers that the probes have in common."""

from torch import nn

from istp_cli.config import NetworkConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.conv_stack import ConvStack

# The id of a unit that does not occur in the probe's training data. Its embedding is zero.
UNKNOWN_UNIT_ID = 0


def build_unit_embedding(num_units: int, width: int) -> nn.Embedding:
    """Return an embedding table of shape `(num_units, width)`."""
    embedding = nn.Embedding(num_units, width, padding_idx=UNKNOWN_UNIT_ID)
    # With a small initialization, a rare unit contributes almost nothing instead of noise.
    embedding.weight.data *= 0.05
    return embedding


class ProbeEncoder(nn.Module):
    """A convolutional unit encoder. Its receptive field of 9 units spans about a word, so it memorizes no sentence.

    Args:
        num_units: The vocabulary size.
        width: The hidden dimension.
    """

    def __init__(self, num_units: int, width: int) -> None:
        super().__init__()
        self.embedding = build_unit_embedding(num_units, width)
        self.stack = ConvStack(NetworkConfig(width=width, layers=2, kernel=5, dropout=0))

    def forward(self, units: PaddedBatch) -> PaddedBatch:
        """Map `units` of shape `(batch, time)` to `(batch, time, width)`."""
        return self.stack(units.with_values(self.embedding(units.values)))
