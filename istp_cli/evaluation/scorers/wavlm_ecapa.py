"""Seed-TTS's speaker model: an ECAPA-TDNN on a weighted sum of the layers of WavLM-large."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import WavLMConfig, WavLMModel

ENCODER_PREFIX = "feature_extract.model."
# Substitutions from the checkpoint's keys to those of transformers, applied in this order.
KEY_SUBSTITUTIONS = {
    r"^layer_norm": "feature_projection.layer_norm",
    r"^post_extract_proj": "feature_projection.projection",
    r"^mask_emb": "masked_spec_embed",
    r"(conv_layers\.\d+)\.0": r"\1.conv",
    r"(conv_layers\.\d+)\.2\.1": r"\1.layer_norm",
    r"pos_conv\.0": "pos_conv_embed.conv",
    r"weight_g": "parametrizations.weight.original0",
    r"weight_v": "parametrizations.weight.original1",
    r"self_attn_layer_norm": "layer_norm",
    r"self_attn": "attention",
    r"grep_linear": "gru_rel_pos_linear",
    r"grep_a": "gru_rel_pos_const",
    r"relative_attention_bias": "rel_attn_embed",
    r"fc1": "feed_forward.intermediate_dense",
    r"fc2": "feed_forward.output_dense",
}
RES2NET_SCALE = 8


class WavLMEcapa:
    """Inference with UniSpeech's speaker verification checkpoint. The model's sizes come from the weights' shapes.

    Args:
        weights: The checkpoint's state dict.
    """

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.head_weights = {key: tensor for key, tensor in weights.items() if not key.startswith(ENCODER_PREFIX)}
        encoder_weights = {
            _convert_key(key): tensor for key, tensor in weights.items() if key.startswith(ENCODER_PREFIX)
        }
        ffn_size, hidden_size = encoder_weights["encoder.layers.0.feed_forward.intermediate_dense.weight"].shape
        config = WavLMConfig(
            hidden_size=hidden_size,
            intermediate_size=ffn_size,
            num_hidden_layers=len(weights["feature_weight"]) - 1,
            num_attention_heads=encoder_weights["encoder.layers.0.attention.rel_attn_embed.weight"].shape[1],
            feat_extract_norm="layer",
            do_stable_layer_norm=True,
        )
        self.encoder = WavLMModel(config).to(weights["feature_weight"].device).eval()
        self.missing_keys, unexpected_keys = self.encoder.load_state_dict(encoder_weights, strict=False)
        if unexpected_keys and not self.missing_keys:
            raise ValueError(f"unexpected key in the checkpoint: {unexpected_keys[0]}")

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return the speaker embedding of `samples`, a 16 kHz waveform of shape `(num_samples,)`."""
        layer_weights = self.head_weights["feature_weight"].softmax(dim=0)
        waveform = functional.layer_norm(torch.from_numpy(samples).to(layer_weights.device), samples.shape)
        outputs = self.encoder(waveform[None], output_hidden_states=True)
        layer_outputs = torch.stack([*outputs.hidden_states[:-1], outputs.last_hidden_state])
        features = functional.instance_norm(torch.einsum("l,lbtd->bdt", layer_weights, layer_outputs))
        hidden = self._apply_tdnn(features, "layer1")
        block_outputs = []
        for dilation in (2, 3, 4):
            hidden = self._apply_se_res2_block(hidden, f"layer{dilation}", dilation)
            block_outputs.append(hidden)
        statistics = self._pool_statistics(self._apply_conv(torch.cat(block_outputs, dim=1), "conv").relu())
        return self._apply_linear(self._apply_batch_norm(statistics, "bn"), "linear")[0].cpu().numpy()

    def _pool_statistics(self, hidden: Tensor) -> Tensor:
        """Attentive statistics pooling, from `(batch, channels, frames)` to `(batch, 2 * channels)`."""
        logits = self._apply_conv(self._apply_conv(hidden, "pooling.linear1").tanh(), "pooling.linear2")
        attention = logits.softmax(dim=2)
        mean = (attention * hidden).sum(dim=2)
        std = ((attention * hidden.square()).sum(dim=2) - mean.square()).clamp(min=1e-9).sqrt()
        return torch.cat([mean, std], dim=1)

    def _apply_se_res2_block(self, inputs: Tensor, prefix: str, dilation: int) -> Tensor:
        *groups, last_group = self._apply_tdnn(inputs, f"{prefix}.Conv1dReluBn1").chunk(RES2NET_SCALE, dim=1)
        for index, group in enumerate(groups):
            group_input = group + groups[index - 1] if index else group
            group_output = self._apply_conv(group_input, f"{prefix}.Res2Conv1dReluBn.convs.{index}", dilation)
            groups[index] = self._apply_batch_norm(group_output.relu(), f"{prefix}.Res2Conv1dReluBn.bns.{index}")
        hidden = self._apply_tdnn(torch.cat([*groups, last_group], dim=1), f"{prefix}.Conv1dReluBn2")
        bottleneck = self._apply_linear(hidden.mean(dim=2), f"{prefix}.SE_Connect.linear1").relu()
        gates = self._apply_linear(bottleneck, f"{prefix}.SE_Connect.linear2").sigmoid()
        return inputs + hidden * gates[..., None]

    def _apply_tdnn(self, inputs: Tensor, prefix: str) -> Tensor:
        return self._apply_batch_norm(self._apply_conv(inputs, f"{prefix}.conv").relu(), f"{prefix}.bn")

    def _apply_conv(self, inputs: Tensor, prefix: str, dilation: int = 1) -> Tensor:
        weight, bias = self._get_weights(prefix, "weight", "bias")
        return functional.conv1d(inputs, weight, bias, padding="same", dilation=dilation)

    def _apply_linear(self, inputs: Tensor, prefix: str) -> Tensor:
        return functional.linear(inputs, *self._get_weights(prefix, "weight", "bias"))

    def _apply_batch_norm(self, inputs: Tensor, prefix: str) -> Tensor:
        weights = self._get_weights(prefix, "running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(inputs, *weights)

    def _get_weights(self, prefix: str, *names: str) -> list[Any]:
        return [self.head_weights[f"{prefix}.{name}"] for name in names]


def _convert_key(key: str) -> str:
    key = key.removeprefix(ENCODER_PREFIX)
    for pattern, replacement in KEY_SUBSTITUTIONS.items():
        key = re.sub(pattern, replacement, key)
    return key
