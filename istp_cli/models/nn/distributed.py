"""Data-parallel helpers, which also work without torchrun. Only the main process, rank 0, writes files."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed

from istp_cli.errors import ConfigError
from istp_cli.models.nn.device import get_default_device

# Long, since the other ranks block while rank 0 waits for a file lock or saves a large model.
PROCESS_GROUP_TIMEOUT = timedelta(days=1)


@contextmanager
def join_process_group() -> Iterator[None]:
    """Initialize `torch.distributed` from torchrun's environment, and divide the GPUs and threads among the ranks."""
    local_world_size = int(os.environ["LOCAL_WORLD_SIZE"])
    is_cuda = get_default_device().type == "cuda"
    if is_cuda:
        if local_world_size > (num_gpus := torch.cuda.device_count()):
            raise ConfigError(
                f"{local_world_size} processes need a GPU each, and this machine has {num_gpus}. Lower --ngpu."
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.set_num_threads(max(1, torch.get_num_threads() // local_world_size))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if is_cuda else "gloo", timeout=PROCESS_GROUP_TIMEOUT)
    if not is_main_process():
        logging.getLogger("istp_cli").setLevel(logging.WARNING)
    # DDP warns about a depthwise kernel's stride along an axis of size 1, which has no effect.
    warnings.filterwarnings("ignore", "Grad strides do not match")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def get_world_size() -> int:
    """Return the number of training processes."""
    return distributed.get_world_size() if _is_distributed() else 1


def get_rank_slice() -> slice:
    """Return the slice that selects this rank's elements of a sequence."""
    return slice(distributed.get_rank() if _is_distributed() else 0, None, get_world_size())


def is_main_process() -> bool:
    """Return whether this is rank 0, or the only process."""
    return not _is_distributed() or distributed.get_rank() == 0


def all_reduce_sum(*values: float) -> list[float]:
    """Return each of `values` summed over all ranks. Every rank must call this."""
    if not _is_distributed():
        return list(values)
    distributed.all_reduce(totals := torch.tensor(values, dtype=torch.float64))
    return totals.tolist()
