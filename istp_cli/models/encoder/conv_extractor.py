"""The convolutional feature extractor of wav2vec 2.0 and HuBERT base, as matrix products over cache-sized tiles."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.nn.device import to_device
from istp_cli.models.nn.linear import Linear
from istp_cli.models.nn.torch_internals import apply_fused_linear

GROUP_NORM_EPS = 1e-5
TILE_FRAMES = 50
BLOCK_FRAMES = 8


def _unfold_patches(frames: Tensor, kernel: int, stride: int) -> Tensor:
    """View contiguous `frames` `(time, channels)` as `(output_frames, kernel * channels)`."""
    num_frames, num_channels = frames.shape
    shape = ((num_frames - kernel) // stride + 1, kernel * num_channels)
    return frames.as_strided(shape, (stride * num_channels, 1))


def _append_ones(patches: Tensor) -> Tensor:
    return torch.cat([patches, patches.new_ones(len(patches), 1)], dim=1)


def _compute_moments(inputs: Tensor) -> Tensor:
    """Return the Gram matrix of `inputs`. Their last column is 1, so its last column holds their sums and count."""
    inputs = inputs.double()
    return inputs.mT @ inputs


def _cast_operands(inputs: Tensor, weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return operands in `dtype` whose product approximates `inputs @ weight.mT`."""
    if dtype != torch.bfloat16:
        return inputs, weight
    # With 8 significant bits, rounding noise would exceed the quiet frequency bands. Two terms give 16 bits.
    input_high, input_low = _split_bf16(inputs)
    weight_high, weight_low = _split_bf16(weight)
    return (
        torch.cat([input_high, input_high, input_low[..., :-1]], dim=-1),
        torch.cat([weight_high, weight_low, weight_high[..., :-1]], dim=-1),
    )


def _split_bf16(values: Tensor) -> tuple[Tensor, Tensor]:
    high = values.bfloat16()
    return high, (values - high).bfloat16()


class ConvFeatureExtractor(nn.Module):
    """Strided convolutions on the waveform, with a GroupNorm after the first.

    Args:
        weights: The encoder's state dict.
        config: The encoder's config.json.
    """

    first_weight: Tensor
    norm_weight: Tensor
    norm_bias: Tensor

    def __init__(self, weights: Mapping[str, Tensor], config: Mapping) -> None:
        super().__init__()
        prefix = "feature_extractor.conv_layers"
        self.kernels_and_strides = list(zip(config["conv_kernel"], config["conv_stride"], strict=True))
        self.hop_samples = 1
        self.receptive_field = 1
        for kernel, stride in self.kernels_and_strides:
            self.receptive_field += (kernel - 1) * self.hop_samples
            self.hop_samples *= stride
        # The first convolution's bias, if any, cancels in the GroupNorm.
        self.register_buffer("first_weight", weights[f"{prefix}.0.conv.weight"][:, 0].double())
        self.register_buffer("norm_weight", weights[f"{prefix}.0.layer_norm.weight"].double())
        self.register_buffer("norm_bias", weights[f"{prefix}.0.layer_norm.bias"].double())
        self.upper_layers = nn.ModuleList(
            Linear(
                weights[f"{prefix}.{index}.conv.weight"].transpose(1, 2).flatten(1),
                weights.get(f"{prefix}.{index}.conv.bias"),
                gelu=True,
            )
            for index in range(1, len(self.kernels_and_strides))
        )

    def forward(self, samples: Tensor, dtype: torch.dtype) -> Tensor:
        """Map one utterance's `samples` `(num_samples,)` to `(frames, channels)` in `dtype`."""
        kernel, stride = self.kernels_and_strides[0]
        inputs = _append_ones(_unfold_patches(samples[:, None], kernel, stride))
        inputs, weight = _cast_operands(inputs, self._fold_group_norm(_compute_moments(inputs)), dtype)
        tile_hop = TILE_FRAMES * self.hop_samples // stride
        tile_length = ((TILE_FRAMES - 1) * self.hop_samples + self.receptive_field - kernel) // stride + 1
        starts = range(0, -(-self._count_frames(samples) // TILE_FRAMES) * tile_hop, tile_hop)
        tiles = (apply_fused_linear(inputs[start : start + tile_length], weight, None, gelu=True) for start in starts)
        return torch.cat([self._apply_upper_layers(tile) for tile in tiles])

    def forward_packed(self, waveforms: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
        """Apply `forward` to all `waveforms` in a few large products, which suits a GPU.

        Each waveform is zero-padded to whole blocks of `BLOCK_FRAMES`, and the blocks are concatenated.
        """
        kernel, stride = self.kernels_and_strides[0]
        device = waveforms[0].device
        block_samples = BLOCK_FRAMES * self.hop_samples
        lengths = np.array([len(samples) for samples in waveforms])
        block_counts = -(-lengths // block_samples)
        first_blocks = block_counts.cumsum() - block_counts
        zeros = waveforms[0].new_zeros(block_samples)
        segments = [segment for samples in waveforms for segment in (samples, zeros[: -len(samples) % block_samples])]
        patches = _unfold_patches(torch.cat([*segments, zeros[: kernel - stride]])[:, None], kernel, stride)

        # For each block: the index of its utterance, and the samples from its start to that utterance's end.
        indices = np.repeat(np.arange(len(waveforms)), block_counts)
        sample_counts = lengths[indices] - (np.arange(len(indices)) - first_blocks[indices]) * block_samples
        utterance_ids, remaining_samples = to_device(torch.from_numpy(np.stack([indices, sample_counts])), device)
        patch_mask = torch.arange(kernel, block_samples + kernel, stride, device=device) <= remaining_samples[:, None]
        inputs = _append_ones(patches).unflatten(0, patch_mask.shape) * patch_mask[..., None]
        block_mask = utterance_ids == torch.arange(len(waveforms), device=device)[:, None]
        moments = torch.tensordot(block_mask.double(), _compute_moments(inputs), dims=1)

        inputs, weights = _cast_operands(inputs, self._fold_group_norm(moments), dtype)
        frames = self._apply_upper_layers(functional.gelu(inputs @ weights[utterance_ids].mT).flatten(0, 1))
        starts = (first_blocks * BLOCK_FRAMES).tolist()
        return [
            frames[start : start + self._count_frames(samples)]
            for start, samples in zip(starts, waveforms, strict=True)
        ]

    def _count_frames(self, samples: Tensor) -> int:
        return (len(samples) - self.receptive_field) // self.hop_samples + 1

    def _apply_upper_layers(self, frames: Tensor) -> Tensor:
        for layer, (kernel, stride) in zip(self.upper_layers, self.kernels_and_strides[1:], strict=True):
            frames = layer(_unfold_patches(frames, kernel, stride))
        return frames

    def _fold_group_norm(self, moments: Tensor) -> Tensor:
        """Return the first convolution's weight with an utterance's GroupNorm folded in. The last column is the bias.

        Each channel is linear in the patch, so its mean and variance follow from the `moments` of the patches.
        """
        moments = moments / moments[..., -1:, -1:]
        mean = moments[..., :-1, -1:]
        covariance = moments[..., :-1, :-1] - mean * mean.mT
        variance = (self.first_weight @ covariance * self.first_weight).sum(dim=-1).clamp(min=0)
        weight = self.first_weight * (self.norm_weight / (variance + GROUP_NORM_EPS).sqrt())[..., None]
        return torch.cat([weight, self.norm_bias[:, None] - weight @ mean], dim=-1).float()
