"""Padded batches of variable-length sequences, and grouping sequences into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from istp_cli.models.nn.device import to_device

# oneDNN compiles a kernel for each input shape, so padded lengths are rounded up to a multiple of this.
LENGTH_MULTIPLE = 8
MAX_BATCH_SIZE = 1024
Item = TypeVar("Item")


def round_up_length(length: int) -> int:
    """Return the smallest multiple of `LENGTH_MULTIPLE` that is at least `length`."""
    return -(-length // LENGTH_MULTIPLE) * LENGTH_MULTIPLE


def _get_padded_length(sequences: Sequence[Sized]) -> int:
    return round_up_length(max(1, *map(len, sequences)))


class PaddedBatch(NamedTuple):
    """Sequences padded to a common length, and their true lengths."""

    values: Tensor  # (batch, time, ...), zero past each length
    lengths: Tensor  # (batch,)

    @classmethod
    def from_arrays(cls, sequences: Sequence[np.ndarray]) -> "PaddedBatch":
        """Pad `sequences` of shape `(time, ...)` into a float32 or int64 batch on the CPU."""
        dtype = np.float32 if sequences[0].dtype.kind == "f" else np.int64
        values = np.zeros((len(sequences), _get_padded_length(sequences), *sequences[0].shape[1:]), dtype)
        for row, sequence in zip(values, sequences, strict=True):
            row[: len(sequence)] = sequence
        return cls(torch.from_numpy(values), torch.tensor([len(sequence) for sequence in sequences]))

    @classmethod
    def from_tensors(cls, sequences: list[Tensor]) -> "PaddedBatch":
        """Pad `sequences` of shape `(time, dim)` into a batch on their device."""
        values = sequences[0].new_zeros(len(sequences), _get_padded_length(sequences), sequences[0].shape[1])
        for row, sequence in zip(values, sequences, strict=True):
            row[: len(sequence)] = sequence
        return cls(values, to_device(torch.tensor([len(sequence) for sequence in sequences]), values.device))

    @property
    def mask(self) -> Tensor:
        """`(batch, time)`, false in the padding."""
        return torch.arange(self.values.shape[1], device=self.values.device) < self.lengths[:, None]

    def to(self, device: torch.device) -> "PaddedBatch":
        """Return the batch on `device`."""
        return PaddedBatch(to_device(self.values, device), to_device(self.lengths, device))

    def with_values(self, values: Tensor) -> "PaddedBatch":
        """Return a batch of `values` `(batch, time, ...)` with the same lengths."""
        return PaddedBatch(values, self.lengths)

    def slice_time(self, start: int, end: int) -> "PaddedBatch":
        """Return the frames `start:end` of each sequence."""
        return PaddedBatch(self.values[:, start:end], (self.lengths - start).clamp(0, end - start))

    def add_boundary_tokens(self, token_id: int, count: int) -> "PaddedBatch":
        """Put `count` copies of `token_id` before and after each id sequence. The padding also becomes `token_id`."""
        ids = functional.pad(self.values.masked_fill(~self.mask, token_id), (count, count), value=token_id)
        return PaddedBatch(ids, self.lengths + 2 * count)

    def append_zeros(self, counts: Tensor) -> "PaddedBatch":
        """Extend each sequence of `(batch, time, dim)` by its entry of `counts` `(batch,)` in zero frames."""
        lengths = self.lengths + counts
        padding = round_up_length(int(lengths.max())) - self.values.shape[1]
        return PaddedBatch(functional.pad(self.values, (0, 0, 0, padding)), lengths)

    def reverse_time(self) -> "PaddedBatch":
        """Reverse each sequence within its length. The padding becomes arbitrary."""
        device = self.values.device
        indices = self.lengths[:, None] - 1 - torch.arange(self.values.shape[1], device=device)
        return self.with_values(self.values[torch.arange(len(indices), device=device)[:, None], indices.clamp(min=0)])

    def to_tensors(self) -> list[Tensor]:
        """Return a view of each sequence without its padding."""
        return [row[:length] for row, length in zip(self.values, self.lengths.tolist(), strict=True)]

    def to_arrays(self) -> list[np.ndarray]:
        """Return each sequence without its padding, on the CPU."""
        return [row.numpy() for row in self.with_values(self.values.cpu()).to_tensors()]


def batch_by_length(lengths: np.ndarray, max_padded_size: float) -> list[np.ndarray]:
    """Group sequence indices into batches of similar length, longest first.

    Args:
        lengths: The length of each sequence.
        max_padded_size: The limit on a batch's size times its longest length. A longer sequence forms its own batch.
    """
    order = np.argsort(-lengths, kind="stable")
    batches = []
    start = 0
    while start < len(order):
        batch_size = max(1, int(max_padded_size / max(lengths[order[start]], max_padded_size / MAX_BATCH_SIZE)))
        batches.append(order[start : start + batch_size])
        start += batch_size
    return batches


def batch_in_order(
    items: Iterable[Item], length_fn: Callable[[Item], int], max_padded_size: int
) -> Iterator[list[Item]]:
    """Group a stream into batches without reordering it.

    Args:
        items: Read lazily.
        length_fn: Returns the length of an item.
        max_padded_size: The limit on a batch's size times its longest length. A longer item forms its own batch.
    """
    batch: list[Item] = []
    max_length = 0
    for item in items:
        max_length = max(max_length, length_fn(item))
        if batch and max_length * (len(batch) + 1) > max_padded_size:
            yield batch
            batch = []
            max_length = length_fn(item)
        batch.append(item)
    if batch:
        yield batch
