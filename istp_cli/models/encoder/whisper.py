"""Whisper's encoder on packed utterances, with no padding to 30 s."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.log_mel import LogMel
from istp_cli.models.encoder.transformer_layer import TransformerLayer, run_packed_layers
from istp_cli.models.nn.device import to_device
from istp_cli.models.nn.linear import Linear

LAYER_NORM_EPS = 1e-5


class WhisperStem(nn.Module):
    """The two convolutions, as matrix products, and the position embedding, from the state dict `weights`."""

    positions: Tensor

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.conv1 = Linear(weights["encoder.conv1.weight"].mT.flatten(1), weights["encoder.conv1.bias"], gelu=True)
        self.conv2 = Linear(
            weights["encoder.conv2.weight"].mT.flatten(1),
            weights["encoder.conv2.bias"],
            gelu=True,
            int8_range="gelu",
        )
        self.register_buffer("positions", weights["encoder.embed_positions.weight"], persistent=False)

    def forward(self, frames: Tensor, lengths: Sequence[int] | None, first_position: int = 0) -> Tensor:
        """Map packed log-mel rows `(sum(lengths), 2 * bins)` to `(sum(lengths), dim)`.

        With `lengths=None`, the `frames` are one utterance. Each utterance's positions start at `first_position`.
        """
        if lengths is None:
            indices = torch.arange(frames.shape[0], device=frames.device)
        else:
            indices = to_device(torch.cat([torch.arange(length) for length in lengths]), frames.device)
        # Each utterance is zero-padded separately, so no convolution crosses into a neighbor.
        has_previous = (indices > 0)[:, None]
        has_next = (functional.pad(indices[1:], (0, 1)) > 0)[:, None]
        even, odd = frames.chunk(2, dim=1)
        previous = functional.pad(odd[:-1], (0, 0, 1, 0)) * has_previous
        following = functional.pad(even[1:], (0, 0, 0, 1)) * has_next
        even = self.conv1(torch.cat([previous, frames], dim=1))
        odd = self.conv1(torch.cat([frames, following], dim=1))
        previous = functional.pad(odd[:-1], (0, 0, 1, 0)) * has_previous
        return self.conv2(torch.cat([previous, even, odd], dim=1)) + self.positions[indices + first_position]


def build_layers(checkpoint: EncoderCheckpoint, input_layer: int, output_layer: int) -> list[nn.Module]:
    """Build the modules of `checkpoint` that map the output of `input_layer` to that of `output_layer`."""
    if input_layer == output_layer:
        return []
    weights = checkpoint.load_tensors()
    layer_config = {
        "num_attention_heads": checkpoint.config["encoder_attention_heads"],
        "do_stable_layer_norm": True,
        "layer_norm_eps": LAYER_NORM_EPS,
    }
    layers: list[nn.Module] = [] if input_layer else [WhisperStem(weights)]
    for index in range(input_layer, output_layer):
        # Whisper's key projection has no bias.
        weights[f"encoder.layers.{index}.attention.k_proj.bias"] = torch.zeros(checkpoint.config["d_model"])
        layers.append(TransformerLayer(weights, index, layer_config))
    return layers


class WhisperEncoder(nn.Module):
    """Maps waveforms to the output of `checkpoint.layer`, before Whisper's final LayerNorm. `use_fft` is `LogMel`'s."""

    def __init__(self, checkpoint: EncoderCheckpoint, use_fft: bool = False) -> None:
        super().__init__()
        self.log_mel = LogMel(checkpoint.config["num_mel_bins"], use_fft)
        self.layers = nn.ModuleList(build_layers(checkpoint, 0, checkpoint.layer))

    def forward(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        """Map each of `waveforms` `(num_samples,)` to `(frames, dim)`, independently of the others."""
        features = [self.log_mel(samples) for samples in waveforms]
        if torch.jit.is_tracing():
            return [run_packed_layers(self.layers, frames, None) for frames in features]
        lengths = [len(frames) for frames in features]
        return list(run_packed_layers(self.layers, torch.cat(features), lengths).split(lengths))
