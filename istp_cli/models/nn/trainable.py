"""The interface between a model and the trainer."""

from collections.abc import Iterator

from torch import nn

from istp_cli.models.nn.batch import PaddedBatch

BatchIterator = Iterator[tuple[PaddedBatch, PaddedBatch]]
"""Yields `(inputs, targets)`."""


class TrainableModel(nn.Module):
    """A model whose `forward(inputs, targets)` returns the loss, summed over the batch."""

    def prepare(self, batches: BatchIterator) -> None:
        """Hook before the first step: estimate non-trainable statistics from the shuffled training `batches`."""

    def finish(self, batches: BatchIterator) -> None:
        """Hook after the last step: estimate statistics of the trained model from the shuffled training `batches`."""
