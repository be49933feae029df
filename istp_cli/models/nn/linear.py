"""Linear layers with an optional GELU, and their prepacked form for inference."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.nn.device import uses_bf16
from istp_cli.models.nn.int8 import InputRange, Int8Linear
from istp_cli.models.nn.torch_internals import apply_fused_linear, has_onednn_linear, prepack_weight


class Linear(nn.Module):
    """A trainable linear layer with given initial weights.

    Args:
        weight: `(out_features, in_features)`.
        bias: `(out_features,)`.
        gelu: Whether to apply a GELU to the output.
        int8_range: The `input_range` of `Int8Linear` at the precision `int8`. With None, the layer stays in fp32.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, gelu: bool = False, int8_range: InputRange | None = None
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.contiguous())
        self.bias = None if bias is None else nn.Parameter(bias.contiguous())
        self.gelu = gelu
        self.int8_range = int8_range

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` `(..., in_features)` to `(..., out_features)`."""
        outputs = functional.linear(inputs.to(self.weight.dtype), self.weight, self.bias)
        return functional.gelu(outputs) if self.gelu else outputs


class PrepackedLinear(nn.Module):
    """A frozen copy of `linear` in `dtype`, with its weight in oneDNN's layout and its GELU fused."""

    def __init__(self, linear: Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.packed_weight = prepack_weight(linear.weight.detach().to(dtype))
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)
        self.gelu = linear.gelu

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` `(..., in_features)` to `(..., out_features)`."""
        return apply_fused_linear(inputs.to(self.dtype), self.packed_weight, self.bias, self.gelu)


def prepack_linear(linear: Linear, dtype: torch.dtype) -> nn.Module:
    """Return `linear`, frozen in `dtype`, in the fastest form for its current device."""
    if dtype == torch.int8:
        return Int8Linear(linear.weight, linear.bias, linear.gelu, linear.int8_range or "symmetric")
    if linear.weight.is_cpu and has_onednn_linear(dtype):
        return PrepackedLinear(linear, dtype)
    return linear.to(dtype).requires_grad_(False)


def prepack_linear_layers(module: nn.Module, precision: str) -> nn.Module:
    """Replace every `Linear` inside `module` with its fastest frozen form in `precision`, and return `module`."""
    for name, child in list(module.named_modules()):
        if isinstance(child, Linear):
            dtype = torch.bfloat16 if uses_bf16(child.weight.device, precision) else torch.float32
            if precision == "int8" and child.int8_range is not None:
                dtype = torch.int8
            module.set_submodule(name, prepack_linear(child, dtype))
    return module
