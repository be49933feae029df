"""Initializing a model from the weights of another, whose active units may differ."""

import torch
from torch import Tensor, nn

from istp_cli.models.nn.vocabulary import UnitClassMap

# Parameters whose leading rows are indexed by the classes of the model's `UnitClassMap`.
CLASS_INDEXED_PARAMETERS = ("output.weight", "output.bias", "output_bias", "shared.weight")


@torch.no_grad()
def copy_matching_weights(model: nn.Module, source_model: nn.Module) -> None:
    """Copy each parameter of `source_model` into the parameter of `model` with the same name.

    Class-indexed rows are matched by unit id. A unit that `source_model` lacks keeps its initial row.
    """
    source_weights = dict(source_model.named_parameters())
    for name, weight in model.named_parameters():
        if name not in source_weights:
            continue
        if name not in CLASS_INDEXED_PARAMETERS:
            weight.copy_(source_weights[name])
            continue
        units = _get_class_units(model)
        source_units = _get_class_units(source_model).to(weight.device)
        source_rows = source_weights[name].to(weight.device)
        # The blank or end-of-sequence class has unit id -1 in both models, so it matches too.
        is_shared = torch.isin(units, source_units)
        weight[: len(units)][is_shared] = source_rows[torch.searchsorted(source_units, units[is_shared])]
        weight[len(units) :] = source_rows[len(source_units) :]


def _get_class_units(model: nn.Module) -> Tensor:
    (class_map,) = (child for child in model.children() if isinstance(child, UnitClassMap))
    return class_map.units
