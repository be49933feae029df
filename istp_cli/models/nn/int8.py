"""Dynamic int8 quantization for CPU inference. It needs no calibration data, and no row affects another."""

from typing import Literal

import torch
from torch import Tensor, nn

from istp_cli.models.nn.torch_internals import apply_gelu_in_place, multiply_int8, prepack_int8_weight

InputRange = Literal["symmetric", "gelu"]

MAX_WEIGHT = 127
MAX_ACTIVATION = 255
GELU_MINIMUM = -0.17
# The uint8 value that represents an input of 0.
ZERO_POINTS: dict[InputRange, int] = {"symmetric": 128, "gelu": 24}
# The lower bound of a scale, which keeps its reciprocal finite for an all-zero row.
MIN_SCALE = 1e-20
# Adding this to a small float32 rounds it to an integer, which then occupies the lowest bits of the mantissa.
ROUNDING_OFFSET = 1.5 * 2**23


def quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return float32 `weight` `(out_features, in_features)` as int8, and its scales `(out_features,)`.

    Without VNNI, x86 kernels add each two adjacent products in saturating int16 (vpmaddubsw). Bounding the sum of each
    pair of weights by 128 prevents saturation, and leaves more levels than 7-bit weights would.
    """
    bounds = torch.maximum(weight.amax(dim=1), -weight.amin(dim=1))
    if weight.shape[1] > 1:
        bounds = torch.maximum(bounds, (weight[:, :-1:2] + weight[:, 1::2]).abs_().amax(dim=1))
    scales = (bounds / MAX_WEIGHT).clamp_(min=MIN_SCALE)
    return (weight / scales[:, None]).round_().to(torch.int8), scales


class Int8Linear(nn.Module):
    """A frozen linear layer with one weight scale for each output feature, and one input scale for each row.

    Args:
        weight: float32 `(out_features, in_features)`, on the CPU.
        bias: `(out_features,)`.
        gelu: Whether to apply a GELU to the output.
        input_range: `gelu` requires inputs that a GELU produced, and gives them a finer resolution.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: bool, input_range: InputRange) -> None:
        super().__init__()
        self.gelu = gelu
        self.input_range = input_range
        self.zero_point = ZERO_POINTS[input_range]
        self.num_positive_levels = MAX_ACTIVATION - self.zero_point
        quantized_weight, weight_scales = quantize_weight(weight.detach())
        self.packed_weight = prepack_int8_weight(quantized_weight)
        self.output_scales = weight_scales / self.num_positive_levels
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias.detach().clone()
        # A vector, since torch does not vectorize a kernel with two broadcast scalars.
        self.rounding_offsets = weight.new_full(weight.shape[1:], ROUNDING_OFFSET + self.zero_point)

    def quantize_inputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return float32 `inputs` `(..., in_features)` as uint8, and the value `(..., 1)` of 255 in each row."""
        if self.input_range == "gelu":
            min_bound = -GELU_MINIMUM / self.zero_point * self.num_positive_levels
            bounds = inputs.amax(dim=-1, keepdim=True).clamp_(min=min_bound)
        else:
            bounds = inputs.abs().amax(dim=-1, keepdim=True).clamp_(min=MIN_SCALE)
        # This scales, shifts and rounds in one pass. A cast from float to uint8 is not vectorized.
        shifted = torch.addcdiv(self.rounding_offsets, inputs, bounds, value=self.num_positive_levels)
        return shifted.view(torch.int32).to(torch.uint8), bounds

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` `(..., in_features)` to float32 `(..., out_features)`."""
        quantized_inputs, bounds = self.quantize_inputs(inputs.float())
        outputs = multiply_int8(quantized_inputs, self.zero_point, self.packed_weight, self.output_scales)
        torch.addcmul(self.bias, outputs, bounds, out=outputs)
        return apply_gelu_in_place(outputs) if self.gelu else outputs
