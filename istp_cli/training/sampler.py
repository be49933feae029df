"""Training datasets, and the sampling of each epoch's batches."""

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from istp_cli.config import TrainConfig
from istp_cli.models.nn.batch import PaddedBatch, batch_by_length

MAX_BATCH_REDUCTION = 5
# A limit, so that a few stray utterances of another language do not fill the epoch.
MAX_LANGUAGE_OVERSAMPLING = 5


class PackedStrings(Sequence[str]):
    """An append-only list of strings in one buffer, with 8 bytes of overhead for each instead of about 65."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._offsets = array("q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[element_index] for element_index in position]
        return self._buffer[self._offsets[position] : self._offsets[position + 1]].decode()

    def append(self, text: str) -> None:
        """Add `text` at the end."""
        self._buffer += text.encode()
        self._offsets.append(len(self._buffer))


@dataclass(frozen=True)
class TrainingDataset:
    """A dataset whose examples are loaded on demand.

    Attributes:
        keys: The examples' keys.
        seconds: Each example's duration.
        languages: Each example's language.
        load_fn: Maps keys to their inputs and their targets.
        sampling_weights: Each example's expected count per epoch, before language balancing. The weights of an
            utterance and its augmented versions sum to 1, so augmentation adds no steps.
        batch_size: For examples of equal length, a fixed batch size that replaces `batch_seconds`.
    """

    keys: Sequence[str]
    seconds: np.ndarray
    languages: Sequence[str]
    load_fn: Callable[[Sequence[str]], tuple[Sequence[np.ndarray], Sequence[np.ndarray]]]
    sampling_weights: np.ndarray | float = 1
    batch_size: int | None = None

    def split_batches(self, indices: np.ndarray, seconds: np.ndarray, config: TrainConfig) -> list[np.ndarray]:
        """Group examples of similar duration into batches of indices.

        Args:
            indices: The examples to group.
            seconds: The duration of each of `indices`.
            config: Provides `batch_seconds`.
        """
        if self.batch_size:
            return np.split(indices[np.argsort(seconds)], range(self.batch_size, len(indices), self.batch_size))
        return [indices[batch] for batch in batch_by_length(seconds, config.batch_seconds)]

    def load_batch(self, indices: np.ndarray) -> tuple[PaddedBatch, PaddedBatch]:
        """Return the padded inputs and targets of the examples at `indices`."""
        inputs, targets = self.load_fn([self.keys[index] for index in indices])
        return PaddedBatch.from_arrays(inputs), PaddedBatch.from_arrays(targets)


def sample_epoch_batches(dataset: TrainingDataset, config: TrainConfig, seed: int, epoch: int) -> list[np.ndarray]:
    """Return an epoch's shuffled batches of example indices. They depend only on the arguments, so a resume is exact.

    Args:
        dataset: The training set.
        config: Provides `batch_seconds` and `language_balance`.
        seed: The training seed.
        epoch: The epoch index, from 0.
    """
    generator = np.random.default_rng([seed, epoch])
    indices = _sample_indices(_compute_expected_counts(dataset, config.language_balance), generator)
    # The jitter changes the composition of the batches in each epoch.
    jittered_seconds = dataset.seconds[indices] * generator.uniform(0.95, 1.05, len(indices))
    batches = dataset.split_batches(indices, jittered_seconds, config)
    return [batches[index] for index in generator.permutation(len(batches))]


def adjust_for_min_steps(dataset: TrainingDataset, config: TrainConfig) -> TrainConfig:
    """Return `config` with smaller batches, and then more epochs, if it would give fewer steps than `min_steps`.

    Args:
        dataset: The training set.
        config: The configured schedule.
    """

    def count_epoch_steps(config: TrainConfig) -> int:
        return max(1, len(sample_epoch_batches(dataset, config, 0, 0)))

    if not config.min_steps or (shortfall := config.min_steps / (config.epochs * count_epoch_steps(config))) <= 1:
        return config
    config = config.model_copy(update={"batch_seconds": config.batch_seconds / min(shortfall, MAX_BATCH_REDUCTION)})
    epochs = max(config.epochs, math.floor(config.min_steps / count_epoch_steps(config)))
    return config.model_copy(update={"epochs": epochs})


def _sample_indices(expected_counts: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    counts = (expected_counts + generator.random(len(expected_counts))).astype(int)
    return np.repeat(np.arange(len(counts)), counts)


def _compute_expected_counts(dataset: TrainingDataset, language_balance: float) -> np.ndarray:
    """Temperature sampling: each language is oversampled by (largest duration / its duration) ** language_balance."""
    id_by_language = {language: index for index, language in enumerate(dict.fromkeys(dataset.languages))}
    language_ids = np.fromiter(map(id_by_language.get, dataset.languages), np.intp, len(dataset.languages))
    language_seconds = np.bincount(language_ids, weights=dataset.seconds * dataset.sampling_weights)
    factors = np.minimum((language_seconds.max() / language_seconds) ** language_balance, MAX_LANGUAGE_OVERSAMPLING)
    return factors[language_ids] * dataset.sampling_weights
