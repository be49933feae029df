"""An exponential moving average (EMA) of a model's parameters."""

import torch
from torch import nn

from istp_cli.models.nn.torch_internals import lerp_in_place


class EMA:
    """Averages a model's parameters over training steps.

    Args:
        model: The model.
        decay: The weight of the previous average in each update. 0 disables the EMA, and stores no copy.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay = decay
        self._parameters: list[torch.Tensor] = list(model.parameters()) if decay else []
        self.averages = [parameter.detach().clone() for parameter in self._parameters]

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Add the current parameters to the average. `step` counts from 0."""
        # The window is at most a tenth of the steps so far, so that the initialization does not bias a short run.
        update_weight = max(1 - self.decay, 10 / (step + 10))
        if self.averages:
            lerp_in_place(self.averages, self._parameters, update_weight)

    @torch.no_grad()
    def copy_to_model(self) -> None:
        """Overwrite the model's parameters with their averages."""
        for average, parameter in zip(self.averages, self._parameters, strict=True):
            parameter.copy_(average)
