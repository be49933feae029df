"""Incremental decoding through a trained BART or OPT layer, with prepacked weights and a preallocated KV cache."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.nn.linear import Linear, prepack_linear


def _fuse_linear_layers(*layers: Any, gelu: bool = False) -> nn.Module:
    weight = torch.cat([layer.weight.detach() for layer in layers])
    bias = torch.cat([layer.bias.detach() for layer in layers])
    return prepack_linear(Linear(weight, bias, gelu), weight.dtype)


def compute_cached_attention(query: Tensor, kv_cache: Tensor, bias: Tensor) -> Tensor:
    """Return the attention output `(batch, queries, heads * head_dim)`.

    Args:
        query: `(batch, heads, queries, head_dim)`.
        kv_cache: Keys and values, `(2, batch, heads, keys, head_dim)`.
        bias: Added to the scores `(batch, heads, queries, keys)`.
    """
    if query.shape[2] > 1 or not query.is_cpu:
        return functional.scaled_dot_product_attention(query, kv_cache[0], kv_cache[1], bias).transpose(1, 2).flatten(2)
    # For a single query, torch's kernels are several times slower than NumPy's matrix-vector products.
    keys, values = kv_cache.numpy()
    scores = torch.add(bias, torch.from_numpy(query.numpy() @ keys.swapaxes(2, 3)), alpha=query.shape[3] ** -0.5)
    return torch.from_numpy(scores.softmax(dim=-1).numpy() @ values).view(len(query), 1, -1)


class IncrementalDecoderLayer:
    """An inference-only copy of a decoder layer.

    Args:
        layer: A layer with the attribute names of transformers.
        num_heads: The number of attention heads.
        is_opt: True for OPT (pre-norm, ReLU), and false for BART (post-norm, GELU, cross-attention).
    """

    def __init__(self, layer: Any, num_heads: int, is_opt: bool) -> None:
        self.layer = layer
        self.num_heads = num_heads
        self.is_opt = is_opt
        self.qkv = _fuse_linear_layers(layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj)
        self.out_proj = _fuse_linear_layers(layer.self_attn.out_proj)
        self.fc1 = _fuse_linear_layers(layer.fc1, gelu=not is_opt)
        self.fc2 = _fuse_linear_layers(layer.fc2)
        if not is_opt:
            self.cross_q_proj = _fuse_linear_layers(layer.encoder_attn.q_proj)
            self.cross_out_proj = _fuse_linear_layers(layer.encoder_attn.out_proj)

    def allocate_kv_cache(self, batch_size: int, max_length: int) -> Tensor:
        """Return an uninitialized cache `(2, batch_size, heads, max_length, head_dim)`."""
        weight = self.layer.fc1.weight
        return weight.new_empty(2, batch_size, self.num_heads, max_length, weight.shape[1] // self.num_heads)

    def __call__(
        self, hidden: Tensor, kv_cache: Tensor, bias: Tensor, encoder_kv: Tensor | None = None, encoder_bias: Any = None
    ) -> Tensor:
        """Map the new positions to the layer's output of the same shape, and store their keys and values.

        Args:
            hidden: `(batch, new_positions, width)`.
            kv_cache: From `allocate_kv_cache`. It is updated in place.
            bias: The self-attention bias. Its last axis spans all positions so far, including the new ones.
            encoder_kv: For BART, the cross-attention keys and values `(2, batch, heads, source_length, head_dim)`.
            encoder_bias: For BART, the cross-attention bias.
        """
        layer = self.layer
        end = bias.shape[-1]
        projected = self._split_heads(self.qkv(layer.self_attn_layer_norm(hidden) if self.is_opt else hidden), 3)
        kv_cache[:, :, :, end - hidden.shape[1] : end] = projected[1:]
        hidden = self.out_proj(compute_cached_attention(projected[0], kv_cache[:, :, :, :end], bias)).add_(hidden)
        if encoder_kv is None:
            return self.fc2(self.fc1(layer.final_layer_norm(hidden)).relu_()).add_(hidden)
        hidden = layer.self_attn_layer_norm(hidden)
        context = compute_cached_attention(self._split_heads(self.cross_q_proj(hidden), 1)[0], encoder_kv, encoder_bias)
        hidden = layer.encoder_attn_layer_norm(self.cross_out_proj(context).add_(hidden))
        return layer.final_layer_norm(self.fc2(self.fc1(hidden)).add_(hidden))

    def _split_heads(self, projected: Tensor, num_projections: int) -> Tensor:
        return projected.view(*projected.shape[:2], num_projections, self.num_heads, -1).permute(2, 0, 3, 1, 4)
