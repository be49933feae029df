"""BART's layers, with the parameter names of transformers' `BartModel`.

They are reimplemented because transformers' attention does not accept a separate bias for each head.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import BartConfig
from istp_cli.models.nn.dropout import Dropout

# BART reserves the first two rows of its position embedding.
POSITION_OFFSET = 2


class _BartAttention(nn.Module):
    """Multi-head attention with an additive bias."""

    def __init__(self, config: BartConfig) -> None:
        super().__init__()
        self.num_heads = config.heads
        self.q_proj = nn.Linear(config.width, config.width)
        self.k_proj = nn.Linear(config.width, config.width)
        self.v_proj = nn.Linear(config.width, config.width)
        self.out_proj = nn.Linear(config.width, config.width)

    def project_key_value(self, hidden: Tensor) -> Tensor:
        """Map `hidden` `(batch, length, width)` to stacked keys and values, `(2, batch, heads, length, head_dim)`."""
        return torch.stack([self._split_heads(self.k_proj(hidden)), self._split_heads(self.v_proj(hidden))])

    def forward(self, hidden: Tensor, key_value: Tensor, bias: Tensor) -> Tensor:
        query = self._split_heads(self.q_proj(hidden))
        context = functional.scaled_dot_product_attention(query, key_value[0], key_value[1], bias.to(query.dtype))
        return self.out_proj(context.transpose(1, 2).flatten(2))

    def _split_heads(self, hidden: Tensor) -> Tensor:
        return hidden.unflatten(-1, (self.num_heads, -1)).transpose(1, 2)


class _BartLayer(nn.Module):
    """A post-norm transformer layer."""

    def __init__(self, config: BartConfig, has_cross_attention: bool) -> None:
        super().__init__()
        self.self_attn = _BartAttention(config)
        self.self_attn_layer_norm = nn.LayerNorm(config.width)
        if has_cross_attention:
            self.encoder_attn = _BartAttention(config)
            self.encoder_attn_layer_norm = nn.LayerNorm(config.width)
        self.fc1 = nn.Linear(config.width, 4 * config.width)
        self.fc2 = nn.Linear(4 * config.width, config.width)
        self.final_layer_norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, hidden: Tensor, self_bias: Tensor, encoded: Tensor | None, cross_bias: Tensor | None) -> Tensor:
        context = self.self_attn(hidden, self.self_attn.project_key_value(hidden), self_bias)
        hidden = self.self_attn_layer_norm(hidden + self.dropout(context))
        if encoded is not None:
            context = self.encoder_attn(hidden, self.encoder_attn.project_key_value(encoded), cross_bias)
            hidden = self.encoder_attn_layer_norm(hidden + self.dropout(context))
        return self.final_layer_norm(hidden + self.dropout(self.fc2(functional.gelu(self.fc1(hidden)))))


class BartStack(nn.Module):
    """BART's encoder or decoder, without the token embedding.

    Args:
        config: The network size.
        has_cross_attention: True for the decoder.
    """

    def __init__(self, config: BartConfig, has_cross_attention: bool) -> None:
        super().__init__()
        self.embed_positions = nn.Embedding(config.max_length + POSITION_OFFSET, config.width)
        self.layernorm_embedding = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)
        self.layers = nn.ModuleList(_BartLayer(config, has_cross_attention) for _ in range(config.layers))

    def forward(
        self, embeddings: Tensor, self_bias: Tensor, encoded: Tensor | None = None, cross_bias: Tensor | None = None
    ) -> Tensor:
        """Return the hidden states, `(batch, length, width)`.

        Args:
            embeddings: Token embeddings, `(batch, length, width)`.
            self_bias: The self-attention bias. It broadcasts to `(batch, heads, length, length)`.
            encoded: For the decoder, the encoder output, `(batch, source length, width)`.
            cross_bias: For the decoder, a bias that broadcasts to `(batch, heads, length, source length)`.
        """
        hidden = self.add_positions(embeddings, 0)
        for layer in self.layers:
            hidden = layer(hidden, self_bias, encoded, cross_bias)
        return hidden

    def add_positions(self, embeddings: Tensor, start_position: int) -> Tensor:
        """Return the first layer's input for `embeddings` `(batch, length, width)` that begin at `start_position`."""
        first_row = start_position + POSITION_OFFSET
        hidden = embeddings + self.embed_positions.weight[first_row : first_row + embeddings.shape[1]]
        return self.dropout(self.layernorm_embedding(hidden))
