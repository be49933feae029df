"""Extraction of frame-level units from an experiment's features or audio."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from istp_cli.kaldi.table_writer import open_unit_writer
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import (
    SHARD_SECONDS,
    Job,
    make_step_shards,
    run_sharded,
    split_by_size,
)
from istp_cli.pipeline.tokenizer_steps import TokenizerSteps
from istp_cli.steps.prepare.dump_features import (
    FeatureReader,
    load_durations,
)
from istp_cli.utils.hashing import match_encoder_fingerprints

if TYPE_CHECKING:
    from istp_cli.inference.s2u import SpeechToUnit


def load_s2u(tokenizer: TokenizerSteps) -> "SpeechToUnit":
    """Load the S2U model of `tokenizer`."""
    from istp_cli.inference.s2u import SpeechToUnit

    return SpeechToUnit(tokenizer.directory, overrides=tokenizer.encoder_overrides)


def extract_sets(
    experiment: Experiment, tokenizer: TokenizerSteps, dataset_name: str | None, job: Job, precision: str | None
) -> None:
    """Write the frame-level unit tables of an experiment's datasets.

    Args:
        experiment: The experiment whose features are read.
        tokenizer: The tokenizer to run.
        dataset_name: One dataset, or None for all tokenized sets.
        job: Selects the shards that this process writes.
        precision: If given, the features are recomputed from the audio in this precision.
    """
    load_model = cache(partial(load_s2u, tokenizer))

    def write_shard(name: str, features: FeatureReader, keys: Sequence[str], specifier: str) -> Counter[str]:
        model = load_model()
        is_same_encoder = match_encoder_fingerprints(features.fingerprint, model.metadata.encoder_fingerprint)
        if tokenizer.is_imported and not is_same_encoder:
            read_samples = experiment.open_dataset(name).make_sample_reader()
            return _write_frame_units(specifier, keys, model.tokenize_audio(read_samples(keys)))
        model.check_encoder_fingerprint(features.fingerprint, "the experiment's dump")
        return _write_frame_units(specifier, keys, model.tokenize_features(features.read_features(keys)))

    for name in experiment.select_sets(dataset_name):
        step = tokenizer.get_units_step(name)
        if precision:
            step = replace(step, settings={"precision": precision}, stored_settings=step.settings)
        if not step.is_done():
            shards = make_step_shards(step, split_by_size(load_durations(experiment, name), SHARD_SECONDS))
            run_sharded(step, shards, partial(write_shard, name, FeatureReader(experiment, name, precision)), job)


def _write_frame_units(specifier: str, keys: Sequence[str], sequences: Iterable[np.ndarray]) -> Counter[str]:
    counts = Counter({"utterances": len(keys)})
    with open_unit_writer(specifier) as write_entry:
        for key, units in zip(keys, sequences, strict=True):
            write_entry(key, units)
            counts["under 25 ms, so with no units"] += len(units) == 0
    return counts
