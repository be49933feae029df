"""CTC loss and greedy decoding, with the blank at index 0."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.torch_internals import compute_ctc_forward
from istp_cli.utils.units import dedup_units

BLANK = 0


def build_ctc_output(width: int, num_classes: int) -> nn.Linear:
    """Build an output layer from `width` to `num_classes` whose initial blank probability is about 0.5.

    Without that bias, the lower layers distort their features to learn the blank's prior.
    """
    layer = nn.Linear(width, num_classes)
    layer.bias.data[BLANK] = math.log(num_classes)
    return layer


def count_ctc_frames(targets: PaddedBatch) -> Tensor:
    """Return the fewest frames that each of `targets` needs: its length, plus a blank between equal neighbors."""
    return targets.lengths + ((targets.values[:, 1:] == targets.values[:, :-1]) & targets.mask[:, 1:]).sum(dim=1)


def compute_ctc_loss(logits: PaddedBatch, targets: PaddedBatch) -> Tensor:
    """Return the summed loss, which is infinite if a target needs more frames than it has.

    Args:
        logits: `(batch, time, classes)`.
        targets: Class indices `(batch, length)`.
    """
    log_probs = logits.values.log_softmax(dim=-1, dtype=torch.float32)
    labels = targets.values
    if log_probs.is_cpu and log_probs.shape[-1] <= labels.shape[1]:
        return functional.ctc_loss(log_probs.transpose(0, 1), labels, logits.lengths, targets.lengths, reduction="sum")
    # The cost of torch's kernel grows with the number of classes, so only the target's classes are gathered.
    # Each is renumbered by its first position in the target.
    first_positions = (labels[:, :, None] == labels[:, None, :]).byte().argmax(dim=-1)
    columns = functional.pad(labels, (1, 0), value=BLANK)
    target_log_probs = log_probs.gather(-1, columns[:, None].expand(-1, log_probs.shape[1], -1))
    loss_fn = _compute_native_loss if target_log_probs.is_cpu else _compute_deterministic_loss
    return loss_fn(logits.with_values(target_log_probs), targets.with_values(first_positions + 1))


def _compute_native_loss(log_probs: PaddedBatch, targets: PaddedBatch) -> Tensor:
    """Run torch's kernel on `log_probs` `(batch, time, 1 + length)`: the blank, then each position of the target."""
    loss = functional.ctc_loss(
        log_probs.values.transpose(0, 1), targets.values, log_probs.lengths, targets.lengths, reduction="sum"
    )
    # The kernel adds each class's probability to its gradient, which only cancels if all classes are present.
    correction = (log_probs.values.exp() * log_probs.mask[..., None]).sum()
    return loss - (correction - correction.detach())


def _compute_deterministic_loss(log_probs: PaddedBatch, targets: PaddedBatch) -> Tensor:
    """Like `_compute_native_loss`, but without CUDA's nondeterministic backward kernel.

    The forward algorithm on the reversed sequences gives `log_beta`, and the gradient follows from the occupancy.
    """
    detached = log_probs.with_values(log_probs.values.detach())
    num_states = 2 * targets.lengths + 1
    losses, log_alpha = _compute_log_alpha(detached, targets)
    _, reversed_log_beta = _compute_log_alpha(detached.reverse_time(), targets.reverse_time())
    log_beta = PaddedBatch(log_probs.with_values(reversed_log_beta).reverse_time().values.mT, num_states).reverse_time()
    # Even states are blanks, and odd states are the target's labels.
    states = torch.arange(log_alpha.shape[2], device=num_states.device)
    emissions = log_probs.values.index_select(2, states % 2 * (states + 1) // 2)
    occupancy = (log_alpha + log_beta.values.mT - emissions.detach() + losses[:, None, None]).exp()
    is_valid = log_probs.mask[..., None] & log_beta.mask[:, None] & losses.isfinite()[:, None, None]
    expected_log_prob = (occupancy.where(is_valid, 0) * emissions).sum()
    return losses.sum() - (expected_log_prob - expected_log_prob.detach())


def _compute_log_alpha(log_probs: PaddedBatch, targets: PaddedBatch) -> tuple[Tensor, Tensor]:
    return compute_ctc_forward(log_probs.values.transpose(0, 1), targets.values, log_probs.lengths, targets.lengths)


def decode_ctc_greedy(logits: PaddedBatch) -> list[np.ndarray]:
    """Return the best class of each frame of `logits` `(batch, time, classes)`, without repeats and blanks."""
    paths = (dedup_units(path) for path in logits.with_values(logits.values.argmax(dim=-1)).to_arrays())
    return [path[path != BLANK] for path in paths]
