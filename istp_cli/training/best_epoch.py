"""The weights of the epoch with the lowest validation loss."""

import math

import torch
from torch import Tensor, nn

LOSS_KEY = "loss"
WEIGHT_PREFIX = "weights."


class BestEpoch:
    """A CPU copy of the best weights so far, with their loss, as tensors that a checkpoint can store."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    @property
    def loss(self) -> float:
        """The lowest validation loss so far."""
        return float(self.tensors.get(LOSS_KEY, math.inf))

    def update(self, model: nn.Module, loss: float) -> None:
        """Copy the weights of `model` if its validation `loss` is the lowest so far."""
        if loss < self.loss:
            state = model.state_dict()
            self.tensors = {WEIGHT_PREFIX + name: tensor.to("cpu", copy=True) for name, tensor in state.items()}
            self.tensors[LOSS_KEY] = torch.tensor(loss, dtype=torch.float64)

    def copy_to_model(self, model: nn.Module) -> None:
        """Overwrite the weights of `model` with the best ones."""
        model.load_state_dict({name: self.tensors[WEIGHT_PREFIX + name] for name in model.state_dict()})
