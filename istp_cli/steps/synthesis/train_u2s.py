"""Training of a de-tokenizer on a mixture of S2U and T2U units. Torch is imported only if the step is stale."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_units
from istp_cli.models.metadata import ModelMetadata
from istp_cli.pipeline.distributed import run_training_step
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.tokenizer_steps import TokenizerSteps
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.steps.prepare.dump_mels import dump_mels
from istp_cli.steps.synthesis.align import align_units
from istp_cli.utils.units import dedup_units

if TYPE_CHECKING:
    from istp_cli.steps.train_common import ExampleLoader

# Marks the key of an example with T2U units. A table key contains no space, so the two cannot collide.
FROM_TEXT_SUFFIX = " from text"


def prepare_and_train_u2s(experiment: Experiment, tokenizer: TokenizerSteps) -> None:
    """Dump the mel frames, align the units and train the de-tokenizer, skipping what is up to date.

    Args:
        experiment: The experiment whose `u2s_sets` are used.
        tokenizer: The tokenizer whose units the de-tokenizer learns. Its unit tables must be up to date.
    """
    for from_text in experiment.u2s_from_text_flags:
        tokenizer.get_u2s_units_step(experiment.u2s_sets[0], from_text).require_up_to_date()
    dump_mels(experiment, Job())
    align_units(experiment, tokenizer, Job())
    run_training_step(tokenizer.u2s_step, partial(_train_u2s, experiment, tokenizer))


def _train_u2s(experiment: Experiment, tokenizer: TokenizerSteps) -> dict[str, Any]:
    import torch

    from istp_cli.models.registry import build_u2s
    from istp_cli.steps.train_common import TrainingRun, find_active_units

    config = experiment.config
    train_set = experiment.u2s_sets[0]
    s2u_metadata = ModelMetadata.load(tokenizer.directory / "s2u")
    unit_steps = [tokenizer.get_u2s_units_step(train_set, flag) for flag in experiment.u2s_from_text_flags]
    unit_entries = (entry for step in unit_steps for entry in read_units(f"ark:{step.outputs[1]}"))
    metadata = ModelMetadata(
        kind="u2s",
        config=config,
        units_from=s2u_metadata.units_from,
        synthetic_speech=experiment.is_synthetic(train_set),
        vocabulary_size=s2u_metadata.num_units,
        levels=s2u_metadata.head.get_fsq_levels(s2u_metadata),
        live_units=find_active_units(unit_entries, s2u_metadata.num_units),
    )
    torch.manual_seed(config.seed + (tokenizer.round_index or 0))
    model = build_u2s(metadata)
    run = TrainingRun(experiment, tokenizer.u2s_step, "u2s")
    stats = run.train_model(model, partial(_make_example_loader, experiment, tokenizer), experiment.u2s_sets)
    run.save_model(model, metadata)
    return stats


def _make_example_loader(experiment: Experiment, tokenizer: TokenizerSteps, dataset_name: str) -> "ExampleLoader":
    from istp_cli.models.u2s.unit_inputs import build_unit_inputs
    from istp_cli.steps.data_filter import ExclusionReason
    from istp_cli.steps.train_common import ExampleLoader

    config = experiment.config.u2s
    flags = experiment.u2s_from_text_flags
    mel_table = ScpTable(*experiment.graph.get_mels_step(dataset_name).outputs)
    # Both lists are indexed by `from_text`.
    unit_tables = [ScpTable(*tokenizer.get_u2s_units_step(dataset_name, flag).outputs) for flag in flags]
    duration_tables = []
    if config.upsampling == "durations":
        duration_tables = [ScpTable(*tokenizer.get_unit_durations_step(dataset_name, flag).outputs) for flag in flags]

    def load_examples(example_keys: Sequence[str]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        unit_inputs = []
        mels = []
        for example_key in example_keys:
            key = example_key.removesuffix(FROM_TEXT_SUFFIX)
            from_text = example_key.endswith(FROM_TEXT_SUFFIX)
            durations = duration_tables[from_text].read_units(key).reshape(-1, 2) if duration_tables else None
            units = dedup_units(unit_tables[from_text].read_units(key))
            unit_inputs.append(build_unit_inputs(units, from_text, durations))
            mels.append(mel_table.read_matrix(key))
        return unit_inputs, mels

    speech_table, *text_tables = duration_tables or unit_tables
    seconds = load_durations(experiment, dataset_name)
    text_examples = {key + FROM_TEXT_SUFFIX: (key, seconds[key]) for table in text_tables for key in table}
    return ExampleLoader(
        lambda key: None if key in speech_table else ExclusionReason.UNALIGNED,
        load_examples,
        text_examples,
        config.t2u_share,
    )
