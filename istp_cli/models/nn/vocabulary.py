"""The mapping between unit ids and output classes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class UnitClassMap(nn.Module):
    """Gives classes only to the units seen in training, which makes an output layer several times smaller.

    `classes[unit]` is the class of a unit, and `units[class]` is the unit of a class, or -1 for a reserved class.

    Args:
        live_units: The sorted unit ids that get a class.
        num_units: The vocabulary size.
        first_class: The class of `live_units[0]`. Lower classes are reserved, for example for the CTC blank.
    """

    units: Tensor
    classes: Tensor

    def __init__(self, live_units: Sequence[int], num_units: int, first_class: int) -> None:
        super().__init__()
        self.num_classes = first_class + len(live_units)
        # Units that occur only in validation data map to `first_class`.
        classes = torch.full((num_units,), first_class)
        classes[list(live_units)] = torch.arange(first_class, self.num_classes)
        self.register_buffer("classes", classes, persistent=False)
        self.register_buffer("units", torch.tensor([-1] * first_class + list(live_units)), persistent=False)
