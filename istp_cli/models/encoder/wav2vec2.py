"""A fast inference-only implementation of wav2vec 2.0 and HuBERT base, on packed utterances."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from istp_cli.models.encoder.conv_extractor import ConvFeatureExtractor
from istp_cli.models.encoder.positional_conv import PositionalConv
from istp_cli.models.encoder.transformer_layer import TransformerLayer, load_layer_norm, run_packed_layers
from istp_cli.models.nn.linear import Linear, prepack_linear_layers


def supports_fast_path(config: Mapping) -> bool:
    """Return whether `Wav2Vec2Encoder` implements the architecture of `config`, an encoder's config.json."""
    return (
        config["model_type"] in ("wav2vec2", "hubert")
        and config["feat_extract_norm"] == "group"
        and config["hidden_act"] == config["feat_extract_activation"] == "gelu"
        and config.get("feat_proj_layer_norm", True)
        and not config["do_stable_layer_norm"]
        and not config.get("conv_pos_batch_norm")
    )


class Wav2Vec2Encoder(nn.Module):
    """Maps waveforms to the output of one transformer layer.

    Args:
        weights: The encoder's state dict.
        config: The encoder's config.json.
        num_layers: The number of transformer layers to run.
        precision: `fp32`, `bf16`, or `int8`, which leaves all but the transformer layers in fp32.
        device: The device of the inputs.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], config: Mapping, num_layers: int, precision: str, device: torch.device
    ) -> None:
        super().__init__()
        eps = config["layer_norm_eps"]
        self.dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        # A GPU is fastest with a few large calls, and a CPU with inputs that fit in its cache.
        self.use_packed_convolutions = device.type != "cpu"
        self.feature_extractor = ConvFeatureExtractor(weights, config)
        self.projection_norm = load_layer_norm(weights, "feature_projection.layer_norm", eps)
        self.projection = Linear(
            weights["feature_projection.projection.weight"], weights["feature_projection.projection.bias"]
        )
        self.positional_conv = PositionalConv(weights, config, self.dtype, device)
        self.norm = load_layer_norm(weights, "encoder.layer_norm", eps)
        self.layers = nn.ModuleList(TransformerLayer(weights, index, config) for index in range(num_layers))
        prepack_linear_layers(self.to(device), precision)

    def forward(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        """Map each of `waveforms` `(num_samples,)` to `(frames, dim)`, independently of the others."""
        if self.use_packed_convolutions:
            features = self.feature_extractor.forward_packed(waveforms, self.dtype)
        else:
            features = [self.feature_extractor(samples, self.dtype) for samples in waveforms]
        lengths = [len(frames) for frames in features]
        frames = self.projection(self.projection_norm(torch.cat(features).float()))
        if self.use_packed_convolutions:
            positions = self.positional_conv.forward_packed(frames.split(lengths))
        else:
            positions = [self.positional_conv(utterance) for utterance in frames.split(lengths)]
        frames = run_packed_layers(self.layers, self.norm(frames.float() + torch.cat(positions)), lengths)
        return list(frames.split(lengths))
