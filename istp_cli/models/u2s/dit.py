"""The flow's network: a diffusion transformer (DiT) with rotary positions, and adaLN conditioning on the flow time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import FlowConfig
from istp_cli.models.nn.batch import PaddedBatch

NUM_TIME_FREQUENCIES = 32
KERNEL_SIZE = 5
# A shift and a scale before each of self-attention, cross-attention and the feed-forward block.
NUM_MODULATIONS = 6

# Rotary position embedding (RoPE) factors: cosines and signed sines, each `(batch, 1, time, head_dim)`.
RopeFactors = tuple[Tensor, Tensor]


def _compute_rope_factors(positions: Tensor, head_dim: int) -> RopeFactors:
    frequencies = 10000 ** -(torch.arange(0, head_dim, 2, device=positions.device) / head_dim)
    angles = positions[:, None, :, None] * frequencies
    return angles.cos().repeat(1, 1, 1, 2), torch.cat([-angles.sin(), angles.sin()], dim=-1)


def _apply_rope(heads: Tensor, rope: RopeFactors) -> Tensor:
    cos, sin = (factor.to(heads.dtype) for factor in rope)
    return torch.addcmul(heads * cos, heads.roll(heads.shape[-1] // 2, dims=-1), sin)


def _apply_adaln(hidden: Tensor, shift_and_scale: Tensor) -> Tensor:
    shift, scale = shift_and_scale
    return torch.addcmul(shift, functional.layer_norm(hidden, hidden.shape[-1:]), 1 + scale)


class _RotaryAttention(nn.Module):
    """Multi-head attention with rotary positions on the queries and the keys."""

    def __init__(self, config: FlowConfig, memory_width: int) -> None:
        super().__init__()
        self.num_heads = config.heads
        self.query = nn.Linear(config.width, config.width)
        self.key_value = nn.Linear(memory_width, 2 * config.width)
        self.output = nn.Linear(config.width, config.width)

    def forward(self, hidden: Tensor, rope: RopeFactors, memory: PaddedBatch, memory_rope: RopeFactors) -> Tensor:
        query, key, value = (
            projection.unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
            for projection in (self.query(hidden), *self.key_value(memory.values).chunk(2, dim=-1))
        )
        context = functional.scaled_dot_product_attention(
            _apply_rope(query, rope), _apply_rope(key, memory_rope), value, memory.mask[:, None, None]
        )
        return self.output(context.transpose(1, 2).flatten(2))


class _DiTBlock(nn.Module):
    """Self-attention, optional cross-attention, and a feed-forward block preceded by a depthwise convolution."""

    def __init__(self, config: FlowConfig, unit_width: int | None) -> None:
        super().__init__()
        width = config.width
        self.attention = _RotaryAttention(config, width)
        self.cross_attention = _RotaryAttention(config, unit_width) if unit_width else None
        self.convolution = nn.Conv2d(width, width, (1, KERNEL_SIZE), padding=(0, KERNEL_SIZE // 2), groups=width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        # This block's offset from the modulation that all blocks share.
        self.adaln_bias = nn.Parameter(torch.zeros(NUM_MODULATIONS, 1, 1, width))

    def forward(
        self,
        frames: PaddedBatch,
        modulation: Tensor,
        rope: RopeFactors,
        unit_memory: tuple[PaddedBatch, RopeFactors] | None,
    ) -> PaddedBatch:
        hidden = frames.values
        modulation = (modulation + self.adaln_bias).to(hidden.dtype)
        normalized = _apply_adaln(hidden, modulation[0:2])
        hidden = hidden + self.attention(normalized, rope, frames.with_values(normalized), rope)
        if self.cross_attention and unit_memory:
            hidden = hidden + self.cross_attention(_apply_adaln(hidden, modulation[2:4]), rope, *unit_memory)
        normalized = _apply_adaln(hidden, modulation[4:6]) * frames.mask[..., None]
        conv_input = normalized[:, None].permute(0, 3, 1, 2)
        # A channels-last input would dispatch to cuDNN, which compiles a depthwise kernel for each new shape.
        conv_output = self.convolution(conv_input if conv_input.is_cpu else conv_input.contiguous())
        return frames.with_values(hidden + self.feed_forward(normalized + conv_output.permute(0, 2, 3, 1)[:, 0]))


class FlowTransformer(nn.Module):
    """The DiT. Its output layer is initialized to zero.

    Args:
        config: The network size.
        input_dim: The dimension of an input patch.
        output_dim: The dimension of an output patch.
        unit_width: The unit encoder's width if the blocks cross-attend to the units, or None.
    """

    def __init__(self, config: FlowConfig, input_dim: int, output_dim: int, unit_width: int | None) -> None:
        super().__init__()
        self.head_dim = config.width // config.heads
        self.input = nn.Linear(input_dim, config.width)
        self.adaln_modulation = nn.Sequential(
            nn.Linear(2 * NUM_TIME_FREQUENCIES, config.width),
            nn.SiLU(),
            nn.Linear(config.width, NUM_MODULATIONS * config.width),
        )
        self.layers = nn.ModuleList(_DiTBlock(config, unit_width) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        self.output = nn.Linear(config.width, output_dim)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, patches: PaddedBatch, flow_time: Tensor, encoded_units: PaddedBatch | None) -> Tensor:
        """Return the output patches, `(batch, patches, output_dim)`.

        Args:
            patches: `(batch, patches, input_dim)`.
            flow_time: Values in [0, 1], `(batch,)`.
            encoded_units: The cross-attention memory, `(batch, units + 1, unit_width)`, or None.
        """
        device = flow_time.device
        angles = flow_time[:, None] * torch.logspace(0, 2, NUM_TIME_FREQUENCIES, device=device)
        modulation = self.adaln_modulation(torch.cat([angles.cos(), angles.sin()], dim=1))
        modulation = modulation.view(len(flow_time), NUM_MODULATIONS, 1, -1).transpose(0, 1)
        rope = _compute_rope_factors(torch.arange(patches.values.shape[1], device=device)[None], self.head_dim)
        unit_memory = None
        if encoded_units is not None:
            # Unit positions are scaled to the patch range, so that attention starts near the diagonal.
            patches_per_unit = (patches.lengths / encoded_units.lengths)[:, None]
            unit_positions = torch.arange(encoded_units.values.shape[1], device=device) * patches_per_unit
            unit_memory = encoded_units, _compute_rope_factors(unit_positions, self.head_dim)
        hidden = patches.with_values(self.input(patches.values))
        for layer in self.layers:
            hidden = layer(hidden, modulation, rope, unit_memory)
        return self.output(self.norm(hidden.values))
