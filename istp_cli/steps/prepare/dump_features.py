"""Encoder features and utterance durations: dumping them, and reading features from a dump or on the fly."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from istp_cli.config import Config, EncoderConfig
from istp_cli.config.loader import load_config
from istp_cli.errors import StepError
from istp_cli.files import write_text
from istp_cli.kaldi import audio
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.sources import compute_audio_fingerprint, is_command
from istp_cli.kaldi.table_index import open_float_table
from istp_cli.kaldi.table_writer import write_features
from istp_cli.kaldi.tables import read_rows, write_rows
from istp_cli.kaldi.utterance import Utterance
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.pipeline.datasets import Dataset, open_audio
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.hashed_settings import get_encoder_settings
from istp_cli.pipeline.sharding import PLAN_LOCK_SUFFIX, SHARD_SECONDS, Job, ShardSet, run_sharded, split_by_source
from istp_cli.pipeline.step import Step, make_table_step, run_step
from istp_cli.utils.frames import HOP_SAMPLES, SAMPLE_RATE
from istp_cli.utils.hashing import match_encoder_fingerprints

if TYPE_CHECKING:
    from istp_cli.models.encoder.encoder import Encoder

logger = logging.getLogger(__name__)
BYTES_PER_VALUE = 2
# Assumed for an utterance whose duration is only known after running its wav.scp command.
DEFAULT_UTTERANCE_SECONDS = 10


@cache
def load_encoder(config: EncoderConfig) -> "Encoder":
    """Load the encoder of `config`, once per process."""
    from istp_cli.models.encoder.encoder import Encoder

    return Encoder(config)


@cache
def check_encoder_unchanged(step: Step, config: EncoderConfig) -> None:
    """Raise StepError if the features of `step` exist and came from another encoder than that of `config`."""
    expected = step.load_record().get("facts", {}).get("encoder")
    if not expected:
        return
    actual = EncoderCheckpoint.from_config(config).fingerprint
    if not match_encoder_fingerprints(expected, actual):
        raise StepError(
            f"the features in {step.fingerprint_path.parent} have the fingerprint {expected}, but {config.name} now "
            f"has {actual}.\nRestore that encoder, or delete that directory and rerun from stage 2."
        )


def load_durations(experiment: Experiment, dataset_name: str) -> Mapping[str, float]:
    """Return the seconds of each utterance of `dataset_name` in `experiment`, writing its utt2dur if necessary."""
    step = experiment.graph.get_durations_step(dataset_name)

    def write_durations() -> None:
        rows = experiment.open_dataset(dataset_name).stream_durations(audio.read_durations)
        write_rows(step.outputs[0], ((key, repr(seconds)) for key, seconds in rows))

    run_step(step, write_durations)
    return open_float_table(step.outputs[0])


class FeatureReader:
    """Reads one dataset's features by key, from its dump or by running the encoder.

    Args:
        experiment: The experiment, in which the dataset's features step must be up to date.
        dataset_name: The dataset.
        precision: If given, the features are always computed from the audio, in this precision.

    Attributes:
        fingerprint: The fingerprint of the encoder that the features step recorded.
    """

    def __init__(self, experiment: Experiment, dataset_name: str, precision: str | None = None) -> None:
        self._experiment = experiment
        self._dataset_name = dataset_name
        self._step = experiment.graph.get_features_step(dataset_name)
        self.fingerprint: str = self._step.require_up_to_date()["facts"]["encoder"]
        overrides = [f"encoder.precision={precision}"] if precision else []
        if precision or not experiment.stores_features(dataset_name):
            overrides.append("encoder.on_the_fly=true")
        self._encoder_config = load_config([], overrides, experiment.config).encoder

    def read_features(self, keys: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield the `(frames, feature_dim)` features of each of `keys`."""
        if self._encoder_config.on_the_fly:
            check_encoder_unchanged(self._step, self._experiment.config.encoder)
            utterances = self._experiment.open_dataset(self._dataset_name).utterances
            return _compute_features(self._encoder_config, [utterances[key] for key in keys])
        return map(self._table.read_matrix, keys)

    @cached_property
    def _table(self) -> ScpTable:
        return ScpTable(*self._step.outputs)


def dump_features(experiment: Experiment, dataset_name: str | None, job: Job) -> None:
    """Run the features steps of an experiment's datasets.

    Args:
        experiment: The experiment.
        dataset_name: One dataset, or None for all tokenized sets.
        job: Selects the shards that this process writes.
    """
    config = experiment.config.encoder
    for name in experiment.select_sets(dataset_name):
        step = experiment.graph.get_features_step(name)
        seconds = load_durations(experiment, name)
        if Path(config.name).is_dir():
            check_encoder_unchanged(step, config)
        if not experiment.stores_features(name):
            run_step(step, partial(_write_encoder_fingerprint, step, config))
        elif not step.is_done():
            if identical_dump := _find_identical_dump(step):
                run_step(step, partial(_link_dump, step, identical_dump))
            else:
                shard_dir = Path(experiment.config.data.dump_dir) / ".parts" / name
                _write_feature_table(step, config, experiment.open_dataset(name), seconds, shard_dir, job)


def dump_file_features(data: str, output_dir: Path, config: Config, job: Job) -> None:
    """Dump features outside any experiment.

    Args:
        data: A data directory, a wav.scp or an audio file.
        output_dir: The directory of feats.scp and feats.ark.
        config: Supplies the `encoder` section and `audio.channel`.
        job: Selects the shards that this process writes.
    """
    dataset = open_audio(data, config.audio.channel)
    settings = {"audio": dataset.fingerprint} | get_encoder_settings(config.encoder)
    settings["encoder"] = EncoderCheckpoint.from_config(config.encoder).fingerprint
    step = make_table_step(output_dir / "feats", "istp dump-features DATA_DIR OUT_DIR", settings)
    if step.is_done():
        return
    seconds = dataset.cache_durations("seconds", _read_file_durations)
    output_dir.mkdir(parents=True, exist_ok=True)
    _check_free_space(output_dir, sum(seconds.values()), config.encoder)
    _write_feature_table(step, config.encoder, dataset, seconds, output_dir / ".parts", job)


def load_feature_stats(scp_path: Path) -> dict[str, Any]:
    """Return what `istp dump-features` recorded for `scp_path`, or an empty dict for a foreign or modified table."""
    step = make_table_step(scp_path, "", {})
    record = step.load_record()
    return record["facts"] if record and record["outputs"] == step.compute_output_digests() else {}


def check_feature_disk_space(experiment: Experiment, augmented_seconds: float) -> None:
    """Log the disk space that the missing features need, and raise StepError if it is not free.

    Args:
        experiment: The experiment.
        augmented_seconds: The total duration of its augmented training utterances.
    """
    config = experiment.config.encoder
    missing_seconds = 0.0
    for name in experiment.tokenized_sets:
        seconds = load_durations(experiment, name)
        step = experiment.graph.get_features_step(name)
        if not step.is_done() and not _find_identical_dump(step):
            missing_seconds += sum(seconds.values())
    if not all(step.is_done() for step in experiment.graph.augmentation_steps):
        missing_seconds += augmented_seconds
    if config.on_the_fly or not missing_seconds:
        state = "computed on the fly" if missing_seconds else "up to date"
        logger.info(f"the features need no more disk space: they are {state}")
    else:
        _check_free_space(Path(experiment.config.data.dump_dir), missing_seconds, config)


def _read_file_durations(utterances: list[Utterance]) -> dict[str, float]:
    # Running every wav.scp command only to measure its duration would double the cost of reading.
    seconds = {
        utterance.key: utterance.end - utterance.start if utterance.end else DEFAULT_UTTERANCE_SECONDS
        for utterance in utterances
    }
    return seconds | audio.read_durations(utterance for utterance in utterances if not is_command(utterance.source))


def _check_free_space(dump_dir: Path, seconds: float, config: EncoderConfig) -> None:
    feature_dim = EncoderCheckpoint.from_config(config).feature_dim
    required_bytes = seconds * SAMPLE_RATE / HOP_SAMPLES * feature_dim * BYTES_PER_VALUE
    written_bytes = sum(path.stat().st_size for path in (dump_dir / ".parts").rglob("*.ark"))
    free_bytes = shutil.disk_usage(dump_dir).free
    summary = f"the features of {seconds / 3600:.2f} h need {required_bytes / 2**30:.2f} GiB in {dump_dir}"
    if required_bytes - written_bytes > free_bytes:
        raise StepError(
            f"{summary}, but only {free_bytes / 2**30:.1f} GiB are free.\n"
            "Set data.dump_dir to a larger disk, or set encoder.on_the_fly=true to store none."
        )
    logger.info(f"{summary}; {free_bytes / 2**30:.1f} GiB are free")


def _compute_features(config: EncoderConfig, utterances: Sequence[Utterance]) -> Iterator[np.ndarray]:
    return load_encoder(config).encode(samples for _, samples in audio.read_audio(utterances))


def _write_feature_table(
    step: Step, config: EncoderConfig, dataset: Dataset, seconds: Mapping[str, float], shard_dir: Path, job: Job
) -> None:
    utterance_by_key = dataset.utterances
    fingerprint = EncoderCheckpoint.from_config(config).fingerprint

    def identify_shard(keys: Sequence[str]) -> object:
        return fingerprint, config.precision, compute_audio_fingerprint([utterance_by_key[key] for key in keys])

    def write_shard(keys: Sequence[str], specifier: str) -> dict[str, int]:
        features = _compute_features(config, [utterance_by_key[key] for key in keys])
        return {"utterances": write_features(specifier, zip(keys, features, strict=True))}

    shard_keys = split_by_source(utterance_by_key.values(), seconds, SHARD_SECONDS)
    with step.acquire_lock(PLAN_LOCK_SUFFIX):
        # The path is included, since steps with other locks may share `shard_dir`.
        plan_id = str(step.fingerprint_path.resolve()), dataset.fingerprint, fingerprint, config.precision
        shards = ShardSet(shard_dir, shard_keys, identify_shard, plan_id)
    stats = {"encoder": fingerprint, "encoder_config": config.frozen_config.model_dump()}
    run_sharded(step, shards, write_shard, job, stats)


def _write_encoder_fingerprint(step: Step, config: EncoderConfig) -> dict[str, str]:
    fingerprint = EncoderCheckpoint.from_config(config).fingerprint
    write_text(step.outputs[0], f"{fingerprint}\n")
    return {"encoder": fingerprint}


def _find_identical_dump(step: Step) -> Step | None:
    """Find the same features in another dump directory, as exist after a change to the transcripts alone."""
    for fingerprint_path in step.fingerprint_path.parents[2].glob(f"*/*/{step.fingerprint_path.name}"):
        outputs = tuple(fingerprint_path.with_name(path.name) for path in step.outputs)
        candidate = replace(step, fingerprint_path=fingerprint_path, outputs=outputs)
        if candidate.is_done():
            return candidate
    return None


def _link_dump(step: Step, identical_dump: Step) -> dict[str, Any]:
    """Hard-link the ark of `identical_dump` as that of `step`, and write an scp that points into it."""
    scp_path, ark_path = step.outputs
    source_scp_path, source_ark_path = identical_dump.outputs
    ark_path.unlink(missing_ok=True)
    os.link(source_ark_path, ark_path)
    rows = read_rows(source_scp_path)
    write_rows(scp_path, ((key, f"{ark_path}:{location.rpartition(':')[2]}") for _, key, location in rows))
    return identical_dump.load_record()["facts"]
