"""Dropout with a faster random mask on the CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Dropout(nn.Dropout):
    """On the CPU, draws eight mask elements from each 64-bit random number, and rounds `p` to a multiple of 1/256."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply dropout to `inputs` of any shape."""
        if not (self.training and self.p and inputs.is_cpu):
            return functional.dropout(inputs, self.p, self.training)
        threshold = min(round(self.p * 256), 255)
        random_words = torch.empty(-(-inputs.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        keep_mask = random_words.view(torch.uint8)[: inputs.numel()].view(inputs.shape) >= threshold
        return inputs * keep_mask.view(torch.uint8).to(inputs.dtype).mul_(256 / (256 - threshold))
