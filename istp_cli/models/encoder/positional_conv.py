"""The convolutional position embedding of wav2vec 2.0 and HuBERT."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from istp_cli.models.nn.batch import LENGTH_MULTIPLE

# Unfolding the whole kernel at once would take 200 KB for each frame.
TAPS_PER_CHUNK = 16


class PositionalConv:
    """A frozen, weight-normalized, grouped convolution over time, followed by a GELU.

    Args:
        weights: The encoder's state dict.
        config: The encoder's config.json.
        dtype: The dtype of the inputs.
        device: The device of the inputs.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], config: Mapping, dtype: torch.dtype, device: torch.device
    ) -> None:
        prefix = "encoder.pos_conv_embed.conv"
        direction = weights[f"{prefix}.weight_v"]
        magnitude = weights[f"{prefix}.weight_g"]
        weight = (direction * magnitude / direction.norm(dim=(0, 1), keepdim=True)).to(device, dtype)
        self.weight = weight[:, :, None].contiguous(memory_format=torch.channels_last)
        self.bias = weights[f"{prefix}.bias"].to(device, dtype)
        self.num_groups = config["num_conv_pos_embedding_groups"]
        self.padding = weight.shape[-1] // 2

    def __call__(self, frames: Tensor) -> Tensor:
        """Map one utterance's `frames` `(time, dim)` to the same shape."""
        # Viewing the frames as a channels-last image avoids a transposed copy.
        image = functional.pad(frames, (0, 0, 0, -len(frames) % LENGTH_MULTIPLE))[None, None].permute(0, 3, 1, 2)
        image = functional.conv2d(image, self.weight, self.bias, 1, (0, self.padding), 1, self.num_groups)
        return functional.gelu(image[0, :, 0, : len(frames)].T)

    def forward_packed(self, utterances: Sequence[Tensor]) -> list[Tensor]:
        """Map all `utterances` in one matrix product, since cuDNN's convolution would dominate the encoder's time."""
        # One block of zeros pads both of its neighbors.
        zeros = utterances[0].new_zeros(self.padding, len(self.bias))
        segments = [segment for frames in utterances for segment in (frames, zeros)]
        lengths = [len(segment) for segment in segments]
        group_dim = self.weight.shape[1]
        packed = functional.pad(torch.cat(segments), (0, 0, self.padding, self.padding + TAPS_PER_CHUNK))
        grouped = packed.unflatten(1, (self.num_groups, group_dim)).transpose(0, 1).flatten(1)
        products = grouped.unfold(1, TAPS_PER_CHUNK * group_dim, group_dim).contiguous() @ self._chunked_weight
        outputs = self.bias.float().view(self.num_groups, 1, group_dim)
        for chunk_index, product in enumerate(products.split(group_dim, dim=2)):
            outputs = outputs + product.narrow(1, chunk_index * TAPS_PER_CHUNK, sum(lengths))
        return list(functional.gelu(outputs).transpose(0, 1).flatten(1).split(lengths)[::2])

    @cached_property
    def _chunked_weight(self) -> Tensor:
        """The kernel split along time: `(groups, TAPS_PER_CHUNK * group_dim, chunks * group_dim)`."""
        weight = functional.pad(self.weight[:, :, 0], (0, -self.weight.shape[-1] % TAPS_PER_CHUNK))
        weight = weight.unflatten(2, (-1, TAPS_PER_CHUNK)).unflatten(0, (self.num_groups, -1))
        return weight.permute(0, 4, 2, 3, 1).flatten(3).flatten(1, 2)
