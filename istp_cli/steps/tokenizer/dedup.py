"""Deduplication: collapsing each run of repeated units to one unit."""

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.table_writer import open_unit_writer
from istp_cli.pipeline.step import Step, run_step
from istp_cli.utils.units import dedup_units, dedup_with_durations

if TYPE_CHECKING:
    from istp_cli.pipeline.experiment import Experiment
    from istp_cli.pipeline.tokenizer_steps import TokenizerSteps


def dedup_table(source: str, output: str, durations: str | None = None) -> None:
    """Deduplicate a unit table.

    Args:
        source: The specifier of the input table.
        output: The specifier of the deduplicated table.
        durations: If given, the specifier of a table with the run length of each output unit, in frames.
    """
    with ExitStack() as writers:
        write_units = writers.enter_context(open_unit_writer(output))
        write_durations = durations and writers.enter_context(open_unit_writer(durations))
        for key, units in read_units(source):
            if write_durations:
                deduplicated, run_lengths = dedup_with_durations(units)
                write_units(key, deduplicated)
                write_durations(key, run_lengths)
            else:
                write_units(key, dedup_units(units))


def dedup_sets(experiment: "Experiment", tokenizer: "TokenizerSteps", dataset_name: str | None) -> None:
    """Deduplicate the unit tables of an experiment's datasets.

    Args:
        experiment: The experiment.
        tokenizer: The tokenizer whose units are read.
        dataset_name: One dataset, or None for all tokenized sets.
    """
    for name in experiment.select_sets(dataset_name):
        step = tokenizer.get_dedup_step(name)
        run_step(step, partial(_write_step_outputs, step))


def _write_step_outputs(step: Step) -> None:
    scp_path, ark_path = step.outputs
    dedup_table(f"ark:{step.inputs[0].outputs[1]}", f"ark,scp:{ark_path},{scp_path}")
