"""Batched beam search. A beam size of 1 is greedy decoding."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

# The end-of-sequence class, which also starts each hypothesis.
EOS = 0
# Removing finished sentences copies the KV cache, so it waits until they are this fraction of the batch.
MIN_FINISHED_FRACTION = 0.15


class DecoderState(Protocol):
    """An incremental decoder with one row per hypothesis."""

    def compute_log_probs(self, previous_classes: Tensor, step: int) -> Tensor:
        """Consume `previous_classes` `(rows,)` at position `step`, and return log-probabilities `(rows, classes)`."""

    def select_rows(self, rows: Tensor, num_steps: int) -> None:
        """Keep the hypotheses at the indices `rows`, in that order. `num_steps` positions are cached."""


def run_beam_search(state: DecoderState, max_lengths: Tensor, beam_size: int) -> list[tuple[np.ndarray, bool]]:
    """Find each sentence's hypothesis with the highest mean log-probability.

    Args:
        state: A decoder with one row per sentence.
        max_lengths: Each sentence's output length limit, `(batch,)`.
        beam_size: The number of hypotheses per sentence.

    Returns:
        For each sentence, its classes without EOS, and whether it reached EOS within its limit.
    """
    device = max_lengths.device
    active_indices = torch.arange(len(max_lengths), device=device)
    state.select_rows(active_indices.repeat_interleave(beam_size), 0)
    scores = torch.full((len(active_indices), beam_size), -torch.inf, device=device)
    scores[:, 0] = 0
    hypotheses = torch.full((len(active_indices), beam_size, 1), EOS, device=device)
    has_eos = is_stopped = torch.zeros_like(scores, dtype=torch.bool)
    results: dict[int, tuple[np.ndarray, bool]] = {}
    while len(active_indices):
        num_steps = hypotheses.shape[2]
        log_probs = state.compute_log_probs(hypotheses[..., -1].flatten(), num_steps - 1).unflatten(0, (-1, beam_size))
        if is_stopped.any():
            # A stopped hypothesis is padded with EOS, and keeps its score.
            log_probs[is_stopped] = -torch.inf
            log_probs[..., EOS].masked_fill_(is_stopped, 0)
        if beam_size == 1:
            best_log_probs, classes = log_probs.max(dim=2)
            scores = scores + best_log_probs
        else:
            scores, flat_indices = (scores[..., None] + log_probs).flatten(1).topk(beam_size)
            parents, classes = flat_indices // log_probs.shape[2], flat_indices % log_probs.shape[2]
            state.select_rows(_get_row_indices(scores).gather(1, parents).flatten(), num_steps)
            hypotheses = hypotheses.take_along_dim(parents[..., None], dim=1)
            has_eos = has_eos.gather(1, parents)
            is_stopped = is_stopped.gather(1, parents)
        hypotheses = torch.cat([hypotheses, classes[..., None]], dim=2)
        has_eos = has_eos | ((classes == EOS) & ~is_stopped)
        is_stopped = has_eos | (max_lengths[:, None] <= num_steps) | scores.isinf()
        is_finished = is_stopped.all(dim=1)
        if is_finished.sum() >= MIN_FINISHED_FRACTION * len(active_indices):
            best_hypotheses = _select_best(hypotheses[is_finished], scores[is_finished], has_eos[is_finished])
            results.update(zip(active_indices[is_finished].tolist(), best_hypotheses, strict=True))
            state.select_rows(_get_row_indices(scores)[~is_finished].flatten(), num_steps)
            active_indices, max_lengths, scores, hypotheses, has_eos, is_stopped = (
                tensor[~is_finished]
                for tensor in (active_indices, max_lengths, scores, hypotheses, has_eos, is_stopped)
            )
    return [results[index] for index in range(len(results))]


def _get_row_indices(scores: Tensor) -> Tensor:
    """Return the decoder row of each hypothesis, `(batch, beam)`."""
    return torch.arange(scores.numel(), device=scores.device).view_as(scores)


def _select_best(hypotheses: Tensor, scores: Tensor, has_eos: Tensor) -> list[tuple[np.ndarray, bool]]:
    mean_scores = scores / ((hypotheses != EOS).sum(dim=2) + 1)
    # A hypothesis with EOS outranks every truncated one.
    best_indices = torch.arange(len(hypotheses), device=scores.device), (mean_scores - 1e4 * ~has_eos).argmax(dim=1)
    best_classes = [classes[classes != EOS] for classes in hypotheses[best_indices].cpu().numpy()]
    return list(zip(best_classes, has_eos[best_indices].tolist(), strict=True))
