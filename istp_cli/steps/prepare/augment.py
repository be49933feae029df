"""Augmented utterances and their features, for training and for the robustness metrics."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from istp_cli.audio.augment import (
    ROBUSTNESS_PERTURBATIONS,
    AugmentationSpec,
    plan_robustness_augmentations,
    plan_training_augmentations,
)
from istp_cli.config import EncoderConfig
from istp_cli.evaluation.dataset import MAX_PROBE_SECONDS
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_index import derive_table
from istp_cli.kaldi.table_writer import write_features
from istp_cli.kaldi.utterance import Utterance
from istp_cli.pipeline.datasets import sample_durations
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import SHARD_SECONDS, Job, make_step_shards, run_sharded, split_by_size
from istp_cli.pipeline.step import Step
from istp_cli.steps.prepare.dump_features import check_encoder_unchanged, load_durations, load_encoder
from istp_cli.utils.hashing import hash_values
from istp_cli.utils.keys import group_keys_by_value, sample_keys


@dataclass(frozen=True)
class AugmentedSet:
    """Augmented utterances, whose audio is generated from the source utterances whenever it is read.

    Attributes:
        specs: The source key and the perturbation of each augmented utterance, by key.
        source_utterances: The utterances that `specs` refers to.
        source_seconds: Their durations, by key.
    """

    specs: Mapping[str, AugmentationSpec]
    source_utterances: Sequence[Utterance]
    source_seconds: Mapping[str, float]

    @cached_property
    def seconds(self) -> dict[str, float]:
        """The duration of each augmented utterance, by key."""
        return {
            key: spec.perturbation.get_output_seconds(self.source_seconds[spec.source_key])
            for key, spec in self.specs.items()
        }

    def generate_audio(self, keys: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield the 16 kHz samples of each of `keys`."""
        source_audio = read_audio(self._source_by_key[self.specs[key].source_key] for key in keys)
        return (self.specs[key].perturbation(samples) for key, (_, samples) in zip(keys, source_audio, strict=True))

    @cached_property
    def _source_by_key(self) -> dict[str, Utterance]:
        return {utterance.key: utterance for utterance in self.source_utterances}


@dataclass(frozen=True)
class AugmentedFeatures:
    """The encoder features of augmented utterances, dumped or computed on the fly.

    Attributes:
        augmented_set: The utterances.
        step: The step that dumps their features.
        encoder: The encoder's config.
        source_features_step: The features step of the source utterances, whose encoder must be the same.
    """

    augmented_set: AugmentedSet
    step: Step
    encoder: EncoderConfig
    source_features_step: Step

    @property
    def total_seconds(self) -> float:
        return sum(self.augmented_set.seconds.values())

    def dump_features(self, job: Job) -> None:
        """Write the shards of `job`, unless the features are up to date or computed on the fly."""

        def write_shard(keys: Sequence[str], specifier: str) -> dict[str, int]:
            return {"utterances": write_features(specifier, zip(keys, self._compute_features(keys), strict=True))}

        if not self.encoder.on_the_fly and not self.step.is_done():
            shards = make_step_shards(self.step, split_by_size(self.augmented_set.seconds, SHARD_SECONDS))
            run_sharded(self.step, shards, write_shard, job)

    def read_features(self, keys: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield the `(frames, feature_dim)` features of each of `keys`."""
        return self._compute_features(keys) if self.encoder.on_the_fly else map(self._table.read_matrix, keys)

    def _compute_features(self, keys: Sequence[str]) -> Iterator[np.ndarray]:
        check_encoder_unchanged(self.source_features_step, self.encoder)
        return load_encoder(self.encoder).encode(self.augmented_set.generate_audio(keys))

    @cached_property
    def _table(self) -> ScpTable:
        return ScpTable(*self.step.outputs)


def build_training_augmentation(experiment: Experiment) -> AugmentedFeatures:
    """Return the augmented training data of `experiment`, with `augment.hours` divided equally among languages."""
    config = experiment.config
    train_set = experiment.train_set
    seconds = load_durations(experiment, train_set)
    dataset = experiment.open_dataset(train_set)
    utt2lang = dataset.labels["utt2lang"]
    languages = sorted(set(utt2lang.values()))
    budget_seconds = 3600 * config.augment.hours / len(languages)
    max_seconds = config.s2u.train.max_seconds

    def sample_candidates() -> Iterator[tuple[str, float]]:
        for language in languages:
            rows = (row for row in seconds.items() if row[1] <= max_seconds and utt2lang[row[0]] == language)
            # A superset of the first pass's sample. If it omits any utterance, there is no second pass.
            yield from sample_durations(rows, 2 * budget_seconds, config.seed + 1).items()

    sample_id = hash_values(dataset.hash_labels("utt2lang"), budget_seconds, max_seconds, config.seed)
    utt2dur_path = experiment.graph.get_durations_step(train_set).outputs[0]
    candidates = dict(derive_table(utt2dur_path, f"sample-{sample_id}", sample_candidates).items())
    specs: dict[str, AugmentationSpec] = {}
    for keys in group_keys_by_value({key: utt2lang[key] for key in candidates}).values():
        source_seconds = {key: candidates[key] for key in keys}
        specs |= plan_training_augmentations(source_seconds, budget_seconds, config.seed, config.augment)
    source_utterances = [dataset.utterances[key] for key in sorted({spec.source_key for spec in specs.values()})]
    return AugmentedFeatures(
        AugmentedSet(dict(sorted(specs.items())), source_utterances, candidates),
        experiment.graph.get_augmented_features_step(),
        config.encoder,
        experiment.graph.get_features_step(train_set),
    )


def sample_robustness_specs(
    seconds: Mapping[str, float],
    languages: Mapping[str, str],
    budget_seconds: float,
    seed: int,
    kinds: Collection[str] = ROBUSTNESS_PERTURBATIONS,
) -> dict[str, AugmentationSpec]:
    """Sample utterances of each language, and return the specs of their perturbed versions, sorted by key.

    Args:
        seconds: The duration of each utterance, by key. Those over MAX_PROBE_SECONDS are skipped.
        languages: The language of each utterance, by key.
        budget_seconds: The total duration to sample per language.
        seed: The seed of the sample and of the perturbations.
        kinds: The perturbations to apply to each sampled utterance.
    """
    sampled_keys: list[str] = []
    for keys in group_keys_by_value(languages).values():
        eligible_seconds = {key: seconds[key] for key in keys if seconds[key] <= MAX_PROBE_SECONDS}
        sampled_keys += sample_keys(eligible_seconds, budget_seconds, seed)
    return dict(sorted(plan_robustness_augmentations(sampled_keys, seed, kinds).items()))


def build_robustness_features(experiment: Experiment, dataset_name: str) -> AugmentedFeatures:
    """Return the perturbed sample of `dataset_name` on which `experiment` measures robustness."""
    config = experiment.config.eval
    seconds = load_durations(experiment, dataset_name)
    languages = experiment.get_languages(dataset_name)
    specs = sample_robustness_specs(seconds, languages, config.perturbed_seconds, config.seed, config.perturbations)
    return AugmentedFeatures(
        AugmentedSet(specs, experiment.load_data_dir(dataset_name).utterances, seconds),
        experiment.graph.get_perturbed_features_step(dataset_name),
        experiment.config.encoder,
        experiment.graph.get_features_step(dataset_name),
    )
