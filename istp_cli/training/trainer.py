"""The training loop for any `TrainableModel`."""

import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from istp_cli.config import TrainConfig
from istp_cli.errors import ModelError
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.cuda import configure_backends, enable_determinism
from istp_cli.models.nn.device import autocast, get_default_device
from istp_cli.models.nn.distributed import all_reduce_sum, get_rank_slice, get_world_size, is_main_process
from istp_cli.models.nn.trainable import BatchIterator, TrainableModel
from istp_cli.progress import Progress
from istp_cli.training.best_epoch import BestEpoch
from istp_cli.training.checkpoint import load_checkpoint, save_checkpoint
from istp_cli.training.ema import EMA
from istp_cli.training.sampler import TrainingDataset, adjust_for_min_steps, sample_epoch_batches
from istp_cli.training.signals import defer_sigterm
from istp_cli.training.tensorboard import open_scalar_writer

logger = logging.getLogger(__name__)

MAX_GRADIENT_NORM = 1.0


def train_model(
    model: TrainableModel,
    train_set: TrainingDataset,
    valid_sets: list[TrainingDataset],
    config: TrainConfig,
    seed: int,
    checkpoint_path: Path,
    tensorboard_dir: Path | None = None,
    keep_best_epoch: bool = False,
) -> dict[str, float | None]:
    """Train a model in place. Under torchrun the global batches are unchanged, and each is split across the ranks.

    Args:
        model: The model. It is moved to the default device, and left in evaluation mode.
        train_set: The training examples.
        valid_sets: The datasets whose pooled loss is logged after each epoch.
        config: The schedule and the optimizer settings.
        seed: The seed for batch sampling and dropout.
        checkpoint_path: Written periodically and on SIGTERM. If it exists, training resumes from it.
        tensorboard_dir: The directory for TensorBoard events, or None.
        keep_best_epoch: Whether to end with the weights of the lowest validation loss, and not with the last.

    Returns:
        "steps", the total step count, and "valid_loss", the final weights' validation loss or None.
    """
    with enable_determinism(get_default_device()):
        config = adjust_for_min_steps(train_set, config)
        return _run_training_loop(
            model, train_set, valid_sets, config, seed, checkpoint_path, tensorboard_dir, keep_best_epoch
        )


@torch.no_grad()
def compute_mean_loss(model: nn.Module, datasets: list[TrainingDataset], config: TrainConfig) -> float:
    """Return the loss per target element, pooled over datasets and ranks. Every rank must call this.

    Args:
        model: The model. It is set to evaluation mode.
        datasets: The datasets.
        config: Provides the batch size and the precision.
    """
    device = get_default_device()
    model.eval()
    _seed_generators(0, device)
    loss_sum = 0.0
    target_count = 0.0
    for dataset in datasets:
        batches = dataset.split_batches(np.arange(len(dataset.keys)), dataset.seconds, config)[get_rank_slice()]
        for inputs, targets in _prefetch_batches(dataset, batches, device):
            with autocast(device, config.precision):
                loss_sum += model(inputs, targets).item()
            target_count += int(targets.lengths.sum())
    loss_sum, target_count = all_reduce_sum(loss_sum, target_count)
    return loss_sum / target_count


def _run_training_loop(
    model: TrainableModel,
    train_set: TrainingDataset,
    valid_sets: list[TrainingDataset],
    config: TrainConfig,
    seed: int,
    checkpoint_path: Path,
    tensorboard_dir: Path | None,
    keep_best_epoch: bool,
) -> dict[str, float | None]:
    device = get_default_device()

    def load_first_epoch() -> BatchIterator:
        return _prefetch_batches(train_set, sample_epoch_batches(train_set, config, seed, 0), device)

    def save_state() -> None:
        if is_main_process():
            save_checkpoint(checkpoint_path, model, state.optimizer, state.ema, state.best_epoch, state.step)

    with Progress("initializing the model", 0):
        steps_by_epoch = _count_steps_by_epoch(train_set, config, seed)
        state = _TrainState(model.to(device), config, seed, total_steps=sum(steps_by_epoch))
        if checkpoint_path.exists():
            state.step = load_checkpoint(checkpoint_path, model, state.optimizer, state.ema, state.best_epoch)
        else:
            model.prepare(load_first_epoch())
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    device_name = f"{device}, in {get_world_size()} processes" if get_world_size() > 1 else device
    remaining_steps = state.total_steps - state.step
    logger.info(f"{parameter_count:,} parameters, {remaining_steps} of {state.total_steps} steps on {device_name}")
    valid_loss = None
    last_save_time = time.monotonic()
    with (
        defer_sigterm(save_state) as stop_event,
        open_scalar_writer(tensorboard_dir if is_main_process() else None, state.step) as write_scalars,
        Progress("training", state.total_steps, state.step) as progress,
    ):
        for epoch, end_step in enumerate(itertools.accumulate(steps_by_epoch)):
            if state.step > end_step:
                continue
            model.train()
            epoch_batches = sample_epoch_batches(train_set, config, seed, epoch)[: steps_by_epoch[epoch]]
            remaining_batches = epoch_batches[len(epoch_batches) - (end_step - state.step) :]
            for inputs, targets, has_examples in _load_rank_batches(train_set, remaining_batches, device):
                scalars, should_stop = state.train_step(inputs, targets, has_examples, stop_event.is_set())
                write_scalars(state.step, scalars)
                progress.advance(note=f"loss {scalars['train/loss']:.3f}")
                if should_stop:
                    stop_event.set()
                    logger.info(f"stopping at step {state.step}, with a checkpoint")
                    return {}
                if time.monotonic() - last_save_time >= config.checkpoint_seconds:
                    save_state()
                    last_save_time = time.monotonic()
            if epoch == len(steps_by_epoch) - 1:
                state.ema.copy_to_model()
            if any(dataset.keys for dataset in valid_sets):
                with Progress("validating", 0):
                    valid_loss = compute_mean_loss(model, valid_sets, config)
                write_scalars(state.step, {"valid/loss": valid_loss})
                logger.info(f"epoch {epoch + 1} of {len(steps_by_epoch)}: validation loss {valid_loss:.3f}")
                if keep_best_epoch:
                    state.best_epoch.update(model, valid_loss)
    if valid_loss is not None and state.best_epoch.loss < valid_loss:
        state.best_epoch.copy_to_model(model)
        valid_loss = state.best_epoch.loss
        logger.info(f"keeping the weights of the best epoch, with validation loss {valid_loss:.3f}")
    model.eval()
    with torch.no_grad(), Progress("finalizing the model", 0):
        model.finish(load_first_epoch())
    return {"steps": state.total_steps, "valid_loss": valid_loss}


class _TrainState:
    """A model with its optimizer, EMA and step counter."""

    def __init__(self, model: TrainableModel, config: TrainConfig, seed: int, total_steps: int) -> None:
        self.model = model
        self.config = config
        self.seed = seed
        self.total_steps = total_steps
        self.step = 0
        self.optimizer = _build_optimizer(model, config)
        self.ema = EMA(model, config.average)
        self.best_epoch = BestEpoch()

    @cached_property
    def _ddp_model(self) -> nn.Module:
        """The model, wrapped in DistributedDataParallel if there are several ranks."""
        if get_world_size() == 1:
            return self.model
        return DistributedDataParallel(self.model, broadcast_buffers=False, find_unused_parameters=True)

    def train_step(
        self, inputs: PaddedBatch, targets: PaddedBatch, has_examples: bool, stop_requested: bool
    ) -> tuple[dict[str, float], bool]:
        """Run one optimizer step.

        Args:
            inputs: This rank's inputs.
            targets: This rank's targets.
            has_examples: False if the batch is a placeholder, whose loss is multiplied by zero.
            stop_requested: Whether this rank received SIGTERM.

        Returns:
            The scalars to log by tag, and whether any rank received SIGTERM.
        """
        ddp_model = self._ddp_model
        device = inputs.values.device
        lr_scale = _compute_lr_scale(self.step, self.total_steps, self.config.warmup)
        # Seeding every step reproduces dropout after a resume, without storing generator state.
        _seed_generators(self.seed * 1_000_003 + self.step, device)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * lr_scale
        with autocast(device, self.config.precision):
            loss = ddp_model(inputs, targets) * has_examples
        loss_sum, target_count, stop_count = all_reduce_sum(
            loss.item(), int(targets.lengths.sum()) * has_examples, stop_requested
        )
        if not math.isfinite(loss_sum):
            raise ModelError(
                f"the loss became {loss_sum} at step {self.step}. Lower this model's learning rate, such as "
                "s2u.train.learning_rate or t2u.train.learning_rate."
            )
        # DDP averages gradients over the ranks, so the world size turns that mean into a sum.
        (loss / (target_count / get_world_size())).backward()
        gradient_norm = nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.ema.update(self.step)
        self.step += 1
        scalars = {
            "train/loss": loss_sum / target_count,
            "train/gradient_norm": float(gradient_norm),
            "train/learning_rate": self.config.learning_rate * lr_scale,
        }
        return scalars, bool(stop_count)


def _seed_generators(seed: int, device: torch.device) -> None:
    # torch.manual_seed would also queue a lazy call for every uninitialized backend, on every step.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _count_steps_by_epoch(dataset: TrainingDataset, config: TrainConfig, seed: int) -> list[int]:
    """Return each epoch's step count. `max_steps` may truncate the last epoch and drop later ones."""
    steps_by_epoch: list[int] = []
    remaining_steps = config.max_steps or math.inf
    while len(steps_by_epoch) < config.epochs and remaining_steps > 0:
        batch_count = len(sample_epoch_batches(dataset, config, seed, len(steps_by_epoch)))
        steps_by_epoch.append(int(min(remaining_steps, batch_count)))
        remaining_steps -= steps_by_epoch[-1]
    return steps_by_epoch


def _build_optimizer(model: nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    """Return AdamW with a separate learning rate for pretrained encoder layers, and no weight decay on vectors."""
    parameter_groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        peak_lr = config.encoder_learning_rate if ".encoder_layers." in name else config.learning_rate
        weight_decay = config.weight_decay if parameter.ndim > 1 else 0
        parameter_groups.setdefault((peak_lr, weight_decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": peak_lr, "weight_decay": weight_decay}
            for (peak_lr, weight_decay), parameters in parameter_groups.items()
        ],
        betas=(0.9, 0.98),
        fused=True,
    )


def _compute_lr_scale(step: int, total_steps: int, warmup_fraction: float) -> float:
    """Return the learning rate relative to its peak: a linear warmup, then a linear decay to zero."""
    warmup_scale = (step + 1) / max(1, warmup_fraction * total_steps)
    decay_scale = (total_steps - step) / ((1 - warmup_fraction) * total_steps)
    return min(warmup_scale, decay_scale, 1)


def _prefetch_batches(dataset: TrainingDataset, batches: Iterable[np.ndarray], device: torch.device) -> BatchIterator:
    """Yield the batches on `device`. A background thread loads one batch ahead."""

    @configure_backends(device)
    def load_to_device(indices: np.ndarray) -> tuple[PaddedBatch, PaddedBatch]:
        inputs, targets = dataset.load_batch(indices)
        return inputs.to(device), targets.to(device)

    with ThreadPoolExecutor(1) as executor:
        futures = (executor.submit(load_to_device, indices) for indices in batches)
        # pairwise submits the next batch before the current one is yielded.
        for future, _ in itertools.pairwise(itertools.chain(futures, [None])):
            assert future is not None
            yield future.result()


def _load_rank_batches(
    dataset: TrainingDataset, batches: list[np.ndarray], device: torch.device
) -> Iterator[tuple[PaddedBatch, PaddedBatch, bool]]:
    """Yield this rank's slice of each batch, and whether the slice has examples.

    A rank with an empty slice gets the batch's first example as a placeholder, since it must join the all-reduce.
    """
    rank_batches = [batch[get_rank_slice()] for batch in batches]
    nonempty_batches = [
        indices if len(indices) else batch[:1] for indices, batch in zip(rank_batches, batches, strict=True)
    ]
    for indices, (inputs, targets) in zip(
        rank_batches, _prefetch_batches(dataset, nonempty_batches, device), strict=True
    ):
        yield inputs, targets, len(indices) > 0
