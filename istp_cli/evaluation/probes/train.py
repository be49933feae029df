"""Training and batched inference of one probe on one tokenizer's units."""

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import numpy as np
import torch

from istp_cli.config import ProbeConfig, TrainConfig
from istp_cli.evaluation.cache import ArrayCache, hash_arrays
from istp_cli.evaluation.probes.network import UNKNOWN_UNIT_ID
from istp_cli.models.nn.batch import PaddedBatch, batch_by_length
from istp_cli.models.nn.cuda import configure_backends
from istp_cli.models.nn.device import get_default_device
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.training.sampler import TrainingDataset
from istp_cli.training.tensorboard import TENSORBOARD_DIR
from istp_cli.training.trainer import train_model

Probe = TypeVar("Probe", bound=TrainableModel)
Arrays = Sequence[np.ndarray]

MAX_BATCH_SECONDS = 60
MAX_EPOCHS = 20
INFERENCE_BATCH_UNITS = 20_000
MAX_RUN_NAME_LENGTH = 200
# A cached probe is keyed by its repr and stored by parameter name. Both use the names of release 0.4.0, so that its
# caches stay valid.
_CACHED_NAMES = {"ProbeEncoder": "UnitReader", "encoder": "reader", "upsampler": "spread", "phone_embedding": "phones"}


@dataclass(frozen=True)
class ProbeData:
    """One tokenizer's deduplicated units. No training sequence may be empty."""

    train_units: Arrays
    train_seconds: np.ndarray
    test_units: Arrays

    def reindex_units(self) -> tuple[int, list[np.ndarray], list[np.ndarray]]:
        """Return the vocabulary size, and the train and test units as dense ids.

        Ids follow the order of first occurrence, so a score is invariant to a permutation of the tokenizer's ids.
        """
        vocabulary, first_indices = np.unique(np.concatenate(self.train_units), return_index=True)
        dense_ids = np.argsort(np.argsort(first_indices)) + 1

        def to_dense_ids(units: np.ndarray) -> np.ndarray:
            indices = np.searchsorted(vocabulary, units).clip(max=len(vocabulary) - 1)
            return np.where(vocabulary[indices] == units, dense_ids[indices], UNKNOWN_UNIT_ID)

        train_ids = list(map(to_dense_ids, self.train_units))
        return len(vocabulary) + 1, train_ids, list(map(to_dense_ids, self.test_units))


@dataclass(frozen=True)
class ProbeTrainer:
    """Trains a probe with a fixed budget and seed, and caches its weights. `run_name` labels its TensorBoard run."""

    run_name: str
    config: ProbeConfig
    seed: int
    cache: ArrayCache

    def train_probe(
        self,
        build_fn: Callable[[], Probe],
        inputs: Arrays,
        targets: Arrays,
        seconds: np.ndarray,
        learning_rate: float,
        epochs: int = MAX_EPOCHS,
        groups: Sequence[str] = (),
    ) -> Probe:
        """Return the trained probe in eval mode, from the cache if the same data was trained on before.

        Args:
            build_fn: Constructs the untrained probe.
            inputs: Each example's unit ids.
            targets: Each example's target.
            seconds: Each example's duration, for batching.
            learning_rate: The peak learning rate.
            epochs: The maximum number of epochs. `config.steps` also limits the training.
            groups: Each example's class, if the classes are to be oversampled to equal frequency.
        """
        train_config = TrainConfig(
            epochs=epochs,
            max_steps=self.config.steps,
            # A small dataset gets smaller batches, so that it still reaches `config.steps`.
            batch_seconds=min(MAX_BATCH_SECONDS, seconds.sum() * epochs / self.config.steps),
            learning_rate=learning_rate,
            language_balance=1,
            precision="fp32",
            checkpoint_seconds=1e9,
        )
        torch.manual_seed(self.seed)
        probe = build_fn()
        class_name = type(probe).__name__

        def load_examples(keys: Sequence[str]) -> tuple[Arrays, Arrays]:
            return [inputs[int(key)] for key in keys], [targets[int(key)] for key in keys]

        def train_weights() -> dict[str, np.ndarray]:
            keys = list(map(str, range(len(inputs))))
            dataset = TrainingDataset(keys, seconds, groups or [""] * len(inputs), load_examples)
            # `run_name` contains a user's system name, which may hold a path separator.
            escaped_name = quote(f"{class_name} {self.run_name}", " '")[:MAX_RUN_NAME_LENGTH]
            log_dir = self.cache.directory / TENSORBOARD_DIR / escaped_name
            with tempfile.TemporaryDirectory() as temporary_dir:
                train_model(probe, dataset, [], train_config, self.seed, Path(temporary_dir) / "checkpoint", log_dir)
            return {_to_cached_names(name): tensor.cpu().numpy() for name, tensor in probe.state_dict().items()}

        data_hash = hash_arrays([*inputs, *targets, seconds])
        # Probes never set `min_steps`, which the cache keys of release 0.4.0 do not contain.
        settings = train_config.model_dump(exclude={"min_steps"})
        cache_key = [_to_cached_names(repr(probe)), settings, self.seed, data_hash]
        weights = self.cache.load_or_compute(class_name, cache_key, train_weights)
        probe.load_state_dict({name: torch.tensor(weights[_to_cached_names(name)]) for name in probe.state_dict()})
        return probe.to(get_default_device()).eval()


@torch.inference_mode()
def predict_in_batches(predict_fn: Callable[..., list[np.ndarray]], *columns: Arrays) -> list[np.ndarray]:
    """Return one output per example, in the input order.

    Args:
        predict_fn: Maps one `PaddedBatch` per column to a list of outputs.
        columns: One array per example in each. Batches are formed by the lengths in the first.
    """
    outputs: dict[int, np.ndarray] = {}
    device = get_default_device()
    with configure_backends(device):
        for indices in batch_by_length(np.array(list(map(len, columns[0]))), INFERENCE_BATCH_UNITS):
            batches = (PaddedBatch.from_arrays([column[index] for index in indices]).to(device) for column in columns)
            outputs.update(zip(indices.tolist(), predict_fn(*batches), strict=True))
    return [outputs[index] for index in range(len(outputs))]


def _to_cached_names(text: str) -> str:
    return re.sub(r"\w+", lambda match: _CACHED_NAMES.get(match[0], match[0]), text)
