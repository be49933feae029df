"""Finite scalar quantization (FSQ; Mentzer et al. 2023)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class FiniteScalarQuantizer(nn.Module):
    """Rounds dimension `i` to one of `levels[i]` evenly spaced values in [-1, 1].

    A code's index is a mixed-radix number whose least significant digit is dimension 0.
    """

    levels: Tensor
    basis: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        basis = [math.prod(levels[:index]) for index in range(len(levels))]
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        self.register_buffer("basis", torch.tensor(basis), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """Map `values` `(..., dims)` to fp32 codes of the same shape, with a straight-through gradient."""
        digits = (values.float().tanh() + 1) / 2 * (self.levels - 1)
        return (digits + (digits.round() - digits).detach()) / (self.levels - 1) * 2 - 1

    def get_codebook(self) -> Tensor:
        """Return the code of every index, `(num_units, dims)`."""
        indices = torch.arange(int(self.levels.prod()), device=self.levels.device)
        return indices[:, None] // self.basis % self.levels / (self.levels - 1) * 2 - 1

    def to_indices(self, codes: Tensor) -> Tensor:
        """Map `codes` `(..., dims)` to their int64 indices `(...)`."""
        return (((codes + 1) / 2 * (self.levels - 1)).round().long() * self.basis).sum(dim=-1)
