"""The residual convolutional network that the small models share.

Probe caches are keyed by its `repr`, so renaming a class or an attribute here invalidates them.
"""

from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import NetworkConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.dropout import Dropout


class _Block(nn.Module):
    """LayerNorm, convolution, GELU, dropout and a linear layer, with a residual connection."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.convolution = nn.Conv2d(config.width, config.width, (1, config.kernel), padding=(0, config.kernel // 2))
        self.dropout = Dropout(config.dropout)
        self.output = nn.Linear(config.width, config.width)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        # Viewing the sequence as a channels-last image avoids a transposed copy.
        image = (self.norm(hidden) * mask)[:, None].permute(0, 3, 1, 2)
        convolved = self.convolution(image).permute(0, 2, 3, 1)[:, 0]
        return hidden + self.output(self.dropout(functional.gelu(convolved)))


class ConvStack(nn.Module):
    """`config.layers` residual convolution blocks, and a final LayerNorm."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, inputs: PaddedBatch) -> PaddedBatch:
        """Map `inputs` `(batch, time, width)` to the same shape. The padding does not affect valid frames."""
        hidden = inputs.values
        mask = inputs.mask[..., None]
        for block in self.blocks:
            hidden = block(hidden, mask)
        return inputs.with_values(self.norm(hidden))
