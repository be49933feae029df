"""Training checkpoints: the model, optimizer state, EMA and step count in one safetensors file, written atomically."""

from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from istp_cli.models.manifest import FORMAT_VERSION
from istp_cli.models.migrations import migrate_weight_keys
from istp_cli.models.nn.weights import save_tensors
from istp_cli.training.best_epoch import BestEpoch
from istp_cli.training.ema import EMA

# Stored key prefixes. Optimizer and EMA tensors are keyed by parameter index, so only model keys need migration.
MODEL_PREFIX = "model."
OPTIMIZER_PREFIX = "optimiser."
EMA_PREFIX = "average."
BEST_PREFIX = "best."


def save_checkpoint(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, ema: EMA, best_epoch: BestEpoch, step: int
) -> None:
    """Write a checkpoint.

    Args:
        path: The checkpoint file.
        model: The model.
        optimizer: Its optimizer.
        ema: Its weight average.
        best_epoch: The best weights so far, if they are tracked.
        step: The number of completed steps.
    """
    tensors = {"format_version": torch.tensor(FORMAT_VERSION), "step": torch.tensor(step)}
    tensors |= {f"{MODEL_PREFIX}{name}": tensor for name, tensor in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{OPTIMIZER_PREFIX}{index}.{name}": tensor for name, tensor in state.items()}
    tensors |= {f"{EMA_PREFIX}{index}": average for index, average in enumerate(ema.averages)}
    tensors |= {f"{BEST_PREFIX}{name}": tensor for name, tensor in best_epoch.tensors.items()}
    save_tensors(path, tensors)


def load_checkpoint(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, ema: EMA, best_epoch: BestEpoch
) -> int:
    """Restore the training state in place, and return the number of completed steps.

    Args:
        path: The checkpoint file. One without a version is in format 1.
        model: The model.
        optimizer: Its optimizer.
        ema: Its weight average.
        best_epoch: The best weights so far, if they are tracked.
    """
    tensors = load_file(path)
    tensors = migrate_weight_keys(tensors, int(tensors.get("format_version", 1)), prefix=MODEL_PREFIX)
    model_state = {}
    optimizer_state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if key.startswith(MODEL_PREFIX):
            model_state[key.removeprefix(MODEL_PREFIX)] = tensor
        elif key.startswith(BEST_PREFIX):
            best_epoch.tensors[key.removeprefix(BEST_PREFIX)] = tensor
        elif key.startswith(OPTIMIZER_PREFIX):
            index, name = key.removeprefix(OPTIMIZER_PREFIX).split(".")
            optimizer_state[int(index)][name] = tensor
    model.load_state_dict(model_state)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": optimizer_state})
    for parameter_index, average in enumerate(ema.averages):
        average.copy_(tensors[f"{EMA_PREFIX}{parameter_index}"])
    return int(tensors["step"])
