"""Alignment of units to mel frames, which gives a duration-based de-tokenizer its duration targets."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np
from safetensors.numpy import load_file, save

from istp_cli.audio.forced_aligner import ForcedAligner, UnitAligner, compute_run_length_durations
from istp_cli.errors import ModelError
from istp_cli.files import write_atomically
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_writer import write_units
from istp_cli.models.metadata import ModelMetadata
from istp_cli.pipeline.datasets import sample_durations
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import SHARD_SECONDS, Job, make_step_shards, run_sharded, split_groups
from istp_cli.pipeline.step import Step, run_step
from istp_cli.pipeline.tokenizer_steps import TokenizerSteps
from istp_cli.progress import Progress
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.utils.units import dedup_units

ALIGNER_TRAINING_SECONDS = 7200
# A shard of a large corpus has hours of speech, whose mel frames are loaded this many utterances at a time.
BATCH_UTTERANCES = 512


def align_units(experiment: Experiment, tokenizer: TokenizerSteps, job: Job) -> None:
    """Write the unit durations of the de-tokenizer's datasets, if `u2s.upsampling` is `durations`.

    Args:
        experiment: The experiment whose mel frames are read.
        tokenizer: The tokenizer whose units are aligned.
        job: Selects the shards that this process writes.
    """
    if experiment.config.u2s.upsampling != "durations":
        return
    for dataset_name in experiment.u2s_sets:
        for from_text in experiment.u2s_from_text_flags:
            step = tokenizer.get_unit_durations_step(dataset_name, from_text)
            if tokenizer.needs_aligner(from_text):
                run_step(tokenizer.aligner_step, partial(_train_aligner, experiment, tokenizer.aligner_step))
            if not step.is_done():
                shard_keys = _split_into_shards(experiment, load_durations(experiment, dataset_name))
                write_fn = partial(_write_shard, experiment, tokenizer, step, from_text)
                run_sharded(step, make_step_shards(step, shard_keys), write_fn, job)


def _select_trainable_rows(experiment: Experiment, seconds: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    """Yield the items of `seconds` that do not exceed `u2s.train.max_seconds`."""
    max_seconds = experiment.config.u2s.train.max_seconds
    return ((key, duration) for key, duration in seconds.items() if duration <= max_seconds)


def _split_into_shards(experiment: Experiment, seconds: Mapping[str, float]) -> Iterator[list[str]]:
    def list_groups() -> Iterator[tuple[list[str], float]]:
        return (([key], duration) for key, duration in _select_trainable_rows(experiment, seconds))

    return split_groups(list_groups, SHARD_SECONDS)


@cache
def _open_input_tables(step: Step) -> tuple[ScpTable, ScpTable]:
    mels_step, units_step = step.inputs[:2]
    return ScpTable(*mels_step.outputs), ScpTable(*units_step.outputs)


def _load_alignable(step: Step, keys: Sequence[str]) -> tuple[list[str], list[np.ndarray], list[np.ndarray]]:
    """Return the `keys` with enough frames for their units, their mel frames without F0, and their units."""
    mel_table, unit_table = _open_input_tables(step)
    sequences = {key: dedup_units(unit_table.read_units(key)) for key in keys if key in unit_table}
    alignable_keys = [
        key for key, units in sequences.items() if ForcedAligner.can_align(mel_table.read_length(key), len(units))
    ]
    mels = [mel_table.read_matrix(key)[:, :-1] for key in alignable_keys]
    return alignable_keys, mels, [sequences[key] for key in alignable_keys]


def _train_aligner(experiment: Experiment, step: Step) -> None:
    config = experiment.config
    rows = _select_trainable_rows(experiment, load_durations(experiment, experiment.u2s_sets[0]))
    with Progress("training the unit aligner", 0):
        keys, mels, sequences = _load_alignable(
            step, list(sample_durations(rows, ALIGNER_TRAINING_SECONDS, config.seed))
        )
        if not keys:
            raise ModelError(
                f"no utterance within u2s.train.max_seconds={config.u2s.train.max_seconds:g} has two mel frames for "
                f"each unit of {step.inputs[1].outputs[0]}.\n"
                "Lower u2s.mel.hop, cut long recordings with a segments file, or set u2s.upsampling=cross_attention."
            )
        unit_aligner = UnitAligner.train(mels, sequences)
    with write_atomically(step.outputs[0]) as path:
        path.write_bytes(save({"units": unit_aligner.units, **vars(unit_aligner.aligner)}))


def _write_shard(
    experiment: Experiment, tokenizer: TokenizerSteps, step: Step, from_text: bool, keys: Sequence[str], specifier: str
) -> dict[str, int]:
    batches = (keys[start : start + BATCH_UTTERANCES] for start in range(0, len(keys), BATCH_UTTERANCES))
    entries = (entry for batch in batches for entry in _align_batch(experiment, tokenizer, step, from_text, batch))
    written_count = write_units(specifier, entries)
    return {"utterances": written_count, "left out, with no units or too many for the audio": len(keys) - written_count}


def _align_batch(
    experiment: Experiment, tokenizer: TokenizerSteps, step: Step, from_text: bool, keys: Sequence[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Return those of `keys` that can be aligned, each with its flattened durations."""
    if tokenizer.needs_aligner(from_text):
        tensors = load_file(tokenizer.aligner_step.outputs[0])
        aligned_keys, mels, sequences = _load_alignable(step, keys)
        unit_aligner = UnitAligner(tensors.pop("units"), ForcedAligner(**tensors))
        durations = unit_aligner.compute_durations(mels, sequences) if aligned_keys else []
    else:
        mel_table, unit_table = _open_input_tables(step)
        unit_seconds = ModelMetadata.load(tokenizer.directory / "s2u").unit_seconds
        frames_per_unit = unit_seconds * experiment.config.u2s.mel.frame_rate
        aligned_keys = [key for key in keys if unit_table.read_length(key)]
        durations = [
            compute_run_length_durations(unit_table.read_units(key), frames_per_unit, mel_table.read_length(key))
            for key in aligned_keys
        ]
    return zip(aligned_keys, map(np.ravel, durations), strict=True)
