"""Code shared by the training steps: building datasets, running the trainer and saving the model."""

import logging
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from istp_cli.config import TrainConfig
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.nn.distributed import is_main_process
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.models.registry import save_model
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import Step
from istp_cli.steps.data_filter import ExclusionReason, find_exclusions, report_exclusions
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.training.sampler import PackedStrings, TrainingDataset
from istp_cli.training.tensorboard import TENSORBOARD_DIR
from istp_cli.training.trainer import train_model
from istp_cli.utils.units import check_vocabulary


@dataclass(frozen=True)
class ExampleLoader:
    """Filters and loads the training examples of one dataset.

    Attributes:
        filter_fn: Returns the reason to exclude an utterance's key, or None.
        load_fn: Returns the model inputs and the targets of a batch of keys.
        augmented_keys: Further keys that `load_fn` accepts, each with its source utterance's key and its duration in
            seconds. They are excluded together with their source.
        augmented_weight: The fraction of an utterance's sampling weight that goes to its augmented examples. By
            default the utterance and each of them have equal weight.
    """

    filter_fn: Callable[[str], ExclusionReason | None]
    load_fn: Callable[[Sequence[str]], tuple[Sequence[np.ndarray], Sequence[np.ndarray]]]
    augmented_keys: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    augmented_weight: float | None = None


@dataclass(frozen=True)
class TrainingRun:
    """The training of one model of an experiment.

    Attributes:
        experiment: The experiment whose datasets and config are used.
        step: The step that the training belongs to.
        section: The model's config section: `s2u`, `t2u`, `u2s` or `prosody`.
    """

    experiment: Experiment
    step: Step
    section: str

    @property
    def config(self) -> TrainConfig:
        return getattr(self.experiment.config, self.section).train

    @property
    def output_dir(self) -> Path:
        return self.step.fingerprint_path.parent

    def train_model(
        self, model: TrainableModel, make_loader_fn: Callable[[str], ExampleLoader], dataset_names: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Train a model, resuming from a checkpoint if there is one, and return statistics for the step's record.

        Args:
            model: The model, which is updated in place.
            make_loader_fn: Returns the loader of a dataset, given its name.
            dataset_names: The training set followed by the validation sets, by default those of the experiment.
        """
        experiment = self.experiment
        config = self.config
        # The pitch predictor is trained in the directory of its tokenizer.
        is_pitch_predictor = self.section == "prosody"
        with log_to_file(self.output_dir / "train.log"):
            datasets: list[TrainingDataset] = []
            for name in dataset_names or experiment.training_sets:
                loader = make_loader_fn(name)
                seconds = load_durations(experiment, name)
                languages = experiment.get_languages(name)
                exclusions = find_exclusions(seconds, config, loader.filter_fn)
                if not datasets:
                    table_path = self.output_dir / ("left_out_of_pitch" if is_pitch_predictor else "left_out")
                    stats = report_exclusions(
                        exclusions, seconds, languages, config.max_left_out, f"{self.section}.train", table_path
                    )
                datasets.append(_build_dataset(loader, seconds, languages, exclusions))
            # The input hash in its name keeps a changed config from resuming an old checkpoint.
            checkpoint = self.output_dir / f"checkpoint-{self.section}-{self.step.compute_input_hash()}.safetensors"
            log_dir = self.output_dir / TENSORBOARD_DIR / ("pitch" if is_pitch_predictor else "")
            seed = experiment.config.seed
            return stats | train_model(model, datasets[0], datasets[1:], config, seed, checkpoint, log_dir)

    def save_model(self, model: nn.Module, metadata: ModelMetadata) -> None:
        """Save the trained `model` and its `metadata` as the step's outputs."""
        save_final_model(self.output_dir, model, metadata)


def save_final_model(model_dir: Path, model: nn.Module, metadata: ModelMetadata) -> None:
    """On the main process, save `model` and `metadata` in `model_dir`, and delete checkpoints and temporary files."""
    if not is_main_process():
        return
    save_model(model_dir, model, metadata)
    for pattern in ("checkpoint-*", ".*.partial", ".tmp*"):
        for path in model_dir.glob(pattern):
            path.unlink(missing_ok=True)


def _build_dataset(
    loader: ExampleLoader, seconds: Mapping[str, float], languages: Mapping[str, str], excluded: Container[str] = ()
) -> TrainingDataset:
    """Return the utterances that are not `excluded` and their augmented examples, whose weights sum to 1 for each."""

    def list_augmented_examples() -> Iterator[tuple[str, str, float]]:
        for key, (source_key, duration) in loader.augmented_keys.items():
            if source_key in seconds and source_key not in excluded:
                yield key, source_key, duration

    augmented_counts = Counter(source_key for _, source_key, _ in list_augmented_examples())
    original_examples = ((key, key, duration) for key, duration in seconds.items() if key not in excluded)
    keys = PackedStrings()
    durations = array("d")
    example_weights = array("d")
    example_languages = []
    for key, source_key, duration in chain(original_examples, list_augmented_examples()):
        keys.append(key)
        durations.append(duration)
        example_weights.append(1 / (1 + augmented_counts.get(source_key, 0)))
        example_languages.append(sys.intern(languages[source_key]))
    weights = np.asarray(example_weights)
    if loader.augmented_weight is not None:
        is_augmented = np.arange(len(keys)) >= len(keys) - augmented_counts.total()
        has_augmented_examples = weights < 1
        weights[has_augmented_examples & ~is_augmented] = 1 - loader.augmented_weight
        weights[is_augmented] = loader.augmented_weight / (1 / weights[is_augmented] - 1)
    return TrainingDataset(keys, np.asarray(durations), example_languages, loader.load_fn, weights)


def find_active_units(
    table: Iterable[tuple[str, np.ndarray]], num_units: int, limit: int | None = None
) -> tuple[int, ...]:
    """Return the sorted ids of the units that occur in a table.

    Args:
        table: Each utterance's key and units.
        num_units: The vocabulary size. A unit outside the vocabulary raises ModelError.
        limit: If given, only this many of the most frequent units are returned.
    """
    counts = np.zeros(num_units, np.int64)
    for key, units in table:
        check_vocabulary(key, units, num_units)
        np.add.at(counts, units, 1)
    most_frequent = np.argsort(-counts, kind="stable")[:limit]
    return tuple(sorted(most_frequent[counts[most_frequent] > 0].tolist()))


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Append the main process's log messages to `path` while the context is open."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8") if is_main_process() else logging.NullHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger("istp_cli").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("istp_cli").removeHandler(handler)
        handler.close()
