"""Running a training step in one process or under torchrun. A single process imports no torch here."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from istp_cli.pipeline.step import Step, run_step


def _is_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def init_distributed() -> AbstractContextManager[None]:
    """Return a context that joins torchrun's process group, or does nothing outside torchrun."""
    if not _is_torchrun():
        return nullcontext()
    from istp_cli.models.nn.distributed import join_process_group

    return join_process_group()


def run_training_step(step: Step, train_fn: Callable[[], dict[str, Any]]) -> None:
    """Run a step on every rank. The main process holds the lock and broadcasts whether the step is stale.

    Args:
        step: The step to run.
        train_fn: Trains and saves the model, and returns statistics for the step's record.
    """
    if not _is_torchrun():
        return run_step(step, train_fn)
    from istp_cli.models.nn.distributed import all_reduce_sum, is_main_process

    # Raises for stale inputs on every rank, so that none blocks in a collective call.
    step.is_done()

    def signal_and_train() -> dict[str, Any]:
        all_reduce_sum(1)
        return train_fn()

    if is_main_process():
        run_step(step, signal_and_train)
        all_reduce_sum(0)
    else:
        while all_reduce_sum(0)[0]:
            train_fn()
