"""Low-rank adaptation (LoRA; Hu et al. 2021), which keeps the stored size of a fine-tuned encoder small."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.nn.linear import Linear


class LoraLinear(nn.Module):
    """`linear` with a frozen weight and a trainable update of `rank`. Only the update and the bias are stored."""

    base_weight: Tensor

    def __init__(self, linear: Linear, rank: int) -> None:
        super().__init__()
        out_features, in_features = linear.weight.shape
        self.register_buffer("base_weight", linear.weight.detach(), persistent=False)
        self.lora_a = nn.Parameter(torch.randn(rank, in_features) * in_features**-0.5)
        self.lora_b = nn.Parameter(torch.zeros(out_features, rank))
        self.bias = linear.bias
        self.gelu = linear.gelu
        self.int8_range = linear.int8_range

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` `(..., in_features)` to `(..., out_features)`."""
        outputs = functional.linear(inputs, self.get_weight(), self.bias)
        return functional.gelu(outputs) if self.gelu else outputs

    def get_weight(self) -> Tensor:
        """Return the base weight plus the update."""
        return torch.addmm(self.base_weight, self.lora_b, self.lora_a)


def add_lora(module: nn.Module, rank: int) -> None:
    """Replace every `Linear` inside `module` with a `LoraLinear` of `rank`."""
    for name, child in list(module.named_modules()):
        if isinstance(child, Linear):
            module.set_submodule(name, LoraLinear(child, rank))


@torch.no_grad()
def merge_lora(module: nn.Module) -> None:
    """Replace every `LoraLinear` inside `module` with the equivalent `Linear`, so that inference has no overhead."""
    for name, child in list(module.named_modules()):
        if isinstance(child, LoraLinear):
            module.set_submodule(name, Linear(child.get_weight(), child.bias, child.gelu, child.int8_range))
