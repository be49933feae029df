"""The transformer layer of Whisper, wav2vec 2.0 and HuBERT, on packed utterances."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.nn.batch import LENGTH_MULTIPLE
from istp_cli.models.nn.device import has_fast_bf16
from istp_cli.models.nn.int8 import InputRange
from istp_cli.models.nn.linear import Linear
from istp_cli.models.nn.torch_internals import compute_varlen_attention

MAX_SCORES_PER_BLOCK = 1 << 18

AttentionFn = Callable[[Tensor], Tensor]
"""Maps queries, keys and values `(time, 3 * dim)` to the attention output `(time, dim)`, before `out_proj`."""


def load_layer_norm(weights: Mapping[str, Tensor], name: str, eps: float) -> nn.LayerNorm:
    """Build a LayerNorm with `eps` from the entries `name.weight` and `name.bias` of `weights`."""
    norm = nn.LayerNorm(len(weights[f"{name}.weight"]), eps=eps)
    norm.load_state_dict({"weight": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]})
    return norm


class TransformerLayer(nn.Module):
    """A pre-norm or post-norm layer with a fused QKV projection.

    Args:
        weights: The encoder's state dict, with wav2vec 2.0's keys.
        index: The layer's index in `weights`.
        config: The encoder's config.json, with wav2vec 2.0's keys.
    """

    def __init__(self, weights: Mapping[str, Tensor], index: int, config: Mapping) -> None:
        super().__init__()
        prefix = f"encoder.layers.{index}"

        def load_linear(*names: str, gelu: bool = False, int8_range: InputRange = "symmetric") -> nn.Module:
            matrices = [weights[f"{prefix}.{name}.weight"] for name in names]
            # A single matrix stays memory-mapped, since prepacking copies it anyway.
            weight = torch.cat(matrices) if len(matrices) > 1 else matrices[0]
            bias = torch.cat([weights[f"{prefix}.{name}.bias"] for name in names])
            return Linear(weight, bias, gelu, int8_range)

        self.num_heads = config["num_attention_heads"]
        self.norm_first = config["do_stable_layer_norm"]
        self.qkv = load_linear("attention.q_proj", "attention.k_proj", "attention.v_proj")
        self.out_proj = load_linear("attention.out_proj")
        self.fc1 = load_linear("feed_forward.intermediate_dense", gelu=True)
        self.fc2 = load_linear("feed_forward.output_dense", int8_range="gelu")
        self.attention_norm = load_layer_norm(weights, f"{prefix}.layer_norm", config["layer_norm_eps"])
        self.final_norm = load_layer_norm(weights, f"{prefix}.final_layer_norm", config["layer_norm_eps"])

    def forward(self, frames: Tensor, lengths: Sequence[int] | None, attention_fn: AttentionFn | None = None) -> Tensor:
        """Map `frames` `(sum(lengths), dim)` to the same shape. With `lengths=None`, they are one utterance.

        An `attention_fn`, such as one with a KV cache, replaces the self-attention within each utterance.
        """
        if self.norm_first:
            frames = frames + self._apply_attention(self.attention_norm(frames), lengths, attention_fn)
            return frames + self.fc2(self.fc1(self.final_norm(frames)))
        frames = self.attention_norm(frames + self._apply_attention(frames, lengths, attention_fn))
        return self.final_norm(frames + self.fc2(self.fc1(frames)))

    def _apply_attention(
        self, frames: Tensor, lengths: Sequence[int] | None, attention_fn: AttentionFn | None
    ) -> Tensor:
        qkv = self.qkv(frames)
        if attention_fn:
            return self.out_proj(attention_fn(qkv))
        if lengths and _supports_flash_attention(qkv, self.num_heads):
            query, key, value = qkv.unflatten(1, (3, self.num_heads, -1)).unbind(dim=1)
            return self.out_proj(compute_varlen_attention(query, key, value, lengths).flatten(1))
        utterances = qkv.split(list(lengths)) if lengths else [qkv]
        outputs = [compute_self_attention(utterance, self.num_heads) for utterance in utterances]
        return self.out_proj(torch.cat(outputs) if len(outputs) > 1 else outputs[0])


def run_packed_layers(layers: Iterable[nn.Module], frames: Tensor, lengths: list[int] | None) -> Tensor:
    """Apply `layers` to `frames` `(sum(lengths), dim)`. With `lengths=None`, as for ONNX, they are one utterance."""
    padding = -len(frames) % LENGTH_MULTIPLE if lengths else 0
    if lengths and padding:
        # The padding counts as a separate utterance, so no real frame attends to it.
        frames = functional.pad(frames, (0, 0, 0, padding))
        lengths = [*lengths, padding]
    for layer in layers:
        frames = layer(frames, lengths)
    return frames[:-padding] if padding else frames


def _supports_flash_attention(qkv: Tensor, num_heads: int) -> bool:
    head_dim = qkv.shape[1] // (3 * num_heads)
    return qkv.is_cuda and qkv.dtype == torch.bfloat16 and has_fast_bf16(qkv.device) and head_dim in range(8, 257, 8)


def compute_self_attention(qkv: Tensor, num_heads: int) -> Tensor:
    """Map one utterance's queries, keys and values `qkv` `(time, 3 * dim)` to `(time, dim)`, with `num_heads`."""
    num_frames = qkv.shape[0]
    head_dim = qkv.shape[1] // (3 * num_heads)
    projections = qkv.view(num_frames, 3, num_heads, head_dim).permute(1, 2, 0, 3)
    if not (qkv.is_cpu and qkv.dtype == torch.bfloat16 and torch.is_inference_mode_enabled()):
        query, key, value = projections[:, None].unbind()
        return functional.scaled_dot_product_attention(query, key, value)[0].transpose(0, 1).flatten(1)
    # Without AMX, torch's fused bf16 kernel has half the speed of plain products on cache-sized blocks.
    query, key, value = projections.contiguous()
    heads_per_block = max(1, MAX_SCORES_PER_BLOCK // num_frames**2)
    blocks = (tensor.split(heads_per_block) for tensor in (query.mul_(head_dim**-0.5), key, value))
    outputs = [(queries @ keys.mT).softmax(dim=-1) @ values for queries, keys, values in zip(*blocks, strict=True)]
    return torch.cat(outputs).transpose(0, 1).flatten(1)
