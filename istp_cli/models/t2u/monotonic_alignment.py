"""Monotonic alignment of units to phones: a left-to-right hidden Markov model with one state per phone."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.nn.batch import PaddedBatch, batch_by_length

# Finite, so that gradients stay defined.
LOG_ZERO = -1e4
# After each unit, the state stays, advances by one phone, or skips one phone.
NUM_TRANSITIONS = 3
FIT_SAMPLE_UNITS = 300_000
# The per-step operations are tiny, so these batches are far larger than a network's.
FIT_BATCH_UNITS = 20_000


class MonotonicAligner(nn.Module):
    """The HMM. `log_alpha` `(batch, phones)` is the log-probability of each state, given the units so far.

    Args:
        num_phones: The phone vocabulary size.
        num_classes: The number of unit classes.
    """

    emissions: Tensor
    """The log-probability of each unit class given each phone, `(num_phones, num_classes)`."""
    transitions: Tensor
    """The log-probabilities of staying, advancing and skipping."""

    def __init__(self, num_phones: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("emissions", torch.zeros(num_phones, num_classes))
        self.register_buffer("transitions", torch.tensor([0.4, 0.5, 0.1]).log())

    def initialize_log_alpha(self, phones: PaddedBatch) -> Tensor:
        """Return the `log_alpha` that puts all probability on the first of `phones`."""
        batch_size, num_phones = phones.values.shape
        return functional.pad(self.transitions.new_zeros(batch_size, 1), (0, num_phones - 1), value=LOG_ZERO)

    def update_log_alpha(self, log_alpha: Tensor, phones: PaddedBatch, classes: Tensor) -> Tensor:
        """Return the normalized `log_alpha` after one more unit.

        Args:
            log_alpha: The previous value, `(batch, phones)`.
            phones: Phone ids, `(batch, phones)`.
            classes: The new unit's class, `(batch,)`.
        """
        log_emissions = self._gather_emissions(phones, classes[:, None])[:, 0]
        return self._apply_forward_step(log_alpha, log_emissions).log_softmax(dim=-1)

    def compute_positions(self, phones: PaddedBatch, classes: Tensor) -> Tensor:
        """Return the most probable phone index before each unit, `(batch, length)`. It is causal.

        Args:
            phones: Phone ids, `(batch, phones)`.
            classes: Unit classes, `(batch, length)`.
        """
        log_alpha = self.initialize_log_alpha(phones)
        positions = []
        for log_emissions in self._gather_emissions(phones, classes).unbind(dim=1):
            positions.append(log_alpha.argmax(dim=-1))
            log_alpha = self._apply_forward_step(log_alpha, log_emissions).log_softmax(dim=-1)
        return torch.stack(positions, dim=1)

    def fit_to_sample(self, batches: Iterable[tuple[PaddedBatch, PaddedBatch]]) -> None:
        """Fit the HMM to the first FIT_SAMPLE_UNITS units of `batches` of phone ids and unit classes."""
        phone_sequences: list[np.ndarray] = []
        class_sequences: list[np.ndarray] = []
        for phones, classes in batches:
            phone_sequences += phones.to_arrays()
            class_sequences += classes.to_arrays()
            if sum(map(len, class_sequences)) >= FIT_SAMPLE_UNITS:
                break

        def collate_batch(sequences: list[np.ndarray], indices: np.ndarray) -> PaddedBatch:
            return PaddedBatch.from_arrays([sequences[index] for index in indices]).to(self.transitions.device)

        index_batches = batch_by_length(np.array(list(map(len, class_sequences))), FIT_BATCH_UNITS)
        self._run_baum_welch(
            [
                (collate_batch(phone_sequences, indices), collate_batch(class_sequences, indices))
                for indices in index_batches
            ]
        )

    def _run_baum_welch(self, batches: Sequence[tuple[PaddedBatch, PaddedBatch]], num_iterations: int = 8) -> None:
        """Run EM from a flat start. The expected counts are the gradients of the log-likelihood."""
        for _ in range(num_iterations):
            self.emissions.requires_grad_()
            self.transitions.requires_grad_()
            for phones, classes in batches:
                self._compute_log_likelihood(phones, classes).backward()
            assert self.emissions.grad is not None and self.transitions.grad is not None
            counts = self.emissions.grad
            transition_counts = self.transitions.grad + 1
            # Each phone's emissions are smoothed with five counts of the unigram distribution.
            unigram = (counts.sum(dim=0) + 1) / (counts.sum() + counts.shape[1])
            self.emissions = ((counts + 5 * unigram) / (counts.sum(dim=1, keepdim=True) + 5)).log()
            self.transitions = (transition_counts / transition_counts.sum()).log()

    def _compute_log_likelihood(self, phones: PaddedBatch, classes: PaddedBatch) -> Tensor:
        log_alphas = [self.initialize_log_alpha(phones)]
        for log_emissions in self._gather_emissions(phones, classes.values).unbind(dim=1):
            log_alphas.append(self._apply_forward_step(log_alphas[-1], log_emissions))
        rows = torch.arange(len(classes.values))
        log_likelihoods = torch.stack(log_alphas)[classes.lengths, rows, phones.lengths - 1]
        # Sequences with too few units to reach the last phone are excluded.
        return (log_likelihoods * (classes.lengths * (NUM_TRANSITIONS - 1) >= phones.lengths)).sum()

    def _gather_emissions(self, phones: PaddedBatch, classes: Tensor) -> Tensor:
        """Return the log-probability of each unit under each phone, `(batch, units, phones)`."""
        flat_indices = phones.values[:, None, :] * self.emissions.shape[1] + classes[:, :, None]
        log_emissions = self.emissions.flatten().index_select(0, flat_indices.flatten()).view(flat_indices.shape)
        return log_emissions.masked_fill(~phones.mask[:, None], LOG_ZERO)

    def _apply_forward_step(self, log_alpha: Tensor, log_emissions: Tensor) -> Tensor:
        padded = functional.pad(log_alpha, (NUM_TRANSITIONS - 1, 0), value=LOG_ZERO)
        stay, advance, skip = (
            padded[:, NUM_TRANSITIONS - 1 - offset : padded.shape[1] - offset] + self.transitions[offset]
            for offset in range(NUM_TRANSITIONS)
        )
        return torch.logaddexp(torch.logaddexp(stay, advance), skip) + log_emissions
