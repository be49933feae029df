"""Commands that write unit tables."""

import sys
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from istp_cli.commands.model_selection import (
    require_s2u_dir,
    require_t2u_dir,
    resolve_round_index,
    resolve_tokenizer,
    select_model,
)
from istp_cli.commands.options import (
    DEFAULT_EXP_DIR,
    CommandLine,
    ConfigOption,
    DatasetOption,
    ExpDirOption,
    JobOption,
    ModelOption,
    OverridesArgument,
    RoundOption,
    format_overrides,
    make_files_argument,
    split_overrides,
)
from istp_cli.errors import ConfigError
from istp_cli.utils.garbage_collection import pause_garbage_collection

if TYPE_CHECKING:
    from istp_cli.inference.s2u import SpeechToUnit

DATA_HELP = (
    "a data directory, a wav.scp, a feats.scp, an audio file or a directory of them, a lhotse or NeMo manifest, "
    "or Parquet or WebDataset shards."
)
OUTPUT_HELP = "the unit table to write: a Kaldi specifier, or a text, .gz, .jsonl or .parquet file."


def extract_units(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None,
        make_files_argument(DATA=DATA_HELP, OUT=OUTPUT_HELP),
    ] = None,
    round_name: RoundOption = None,
    model: ModelOption = None,
    precision: Annotated[str | None, typer.Option(help="The encoder's precision: auto, fp32, bf16 or int8.")] = None,
    dedup: Annotated[bool, typer.Option("--dedup", help="Collapse consecutive repeated units.")] = False,
    skip_errors: Annotated[
        bool, typer.Option("--skip-errors", help="List unreadable utterances in OUT.errors, and go on.")
    ] = False,
    stream: Annotated[
        bool,
        typer.Option(
            "--stream", help="Read mono 16-bit little-endian PCM from stdin, and print the units as they become final."
        ),
    ] = False,
    sample_rate: Annotated[
        int | None, typer.Option(help="The rate of --stream's input in Hz. [default: 16000]")
    ] = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    dataset_name: DatasetOption = None,
    job: JobOption = "1/1",
) -> None:
    """Convert speech to units, 25 per second.

    Without DATA and OUT, it tokenizes the experiment's sets.

    \b
    Example:
      istp extract data/test units.parquet
    """
    if stream:
        files, overrides = split_overrides(arguments)
        if files not in ([], ["-"], ["-", "-"], ["-", "ark,t:-"]) or job != "1/1" or dataset_name or skip_errors:
            raise ConfigError(
                "--stream reads stdin and writes stdout. Give it no files, --job, --set or --skip-errors."
            )
        s2u = _load_s2u(context, model, round_name, exp_dir, precision, CommandLine([], overrides, config_files or []))
        _extract_from_stdin(s2u, sample_rate, dedup, is_table="ark,t:-" in files)
        return
    if sample_rate is not None:
        raise ConfigError("--sample-rate applies only to --stream. Audio files state their own rate.")
    from istp_cli.pipeline.sharding import Job

    command_line = CommandLine.parse(arguments, config_files, "DATA OUT")
    parsed_job = Job.parse(job)
    _check_model_usage(command_line, model, "DATA OUT")
    if command_line.files:
        s2u = _load_s2u(context, model, round_name, exp_dir, precision, command_line)
        from istp_cli.steps.tokenizer.extract_files import extract_files

        source, output = command_line.files
        extract_files(s2u, source, output, parsed_job, dedup, skip_errors)
    elif dedup or skip_errors:
        raise ConfigError("--dedup and --skip-errors require DATA OUT. For an experiment's sets, run: istp dedup")
    else:
        from istp_cli.steps.tokenizer.extract import extract_sets

        experiment, tokenizer = resolve_tokenizer(round_name, exp_dir, command_line, "DATA OUT")
        extract_sets(experiment, tokenizer, dataset_name, parsed_job, precision)


def deduplicate_units(
    arguments: Annotated[list[str] | None, make_files_argument(IN="a unit table.", OUT=OUTPUT_HELP)] = None,
    durations: Annotated[
        str | None, typer.Option(metavar="OUT", help="Also write each unit's duration in frames.")
    ] = None,
    round_name: RoundOption = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    dataset_name: DatasetOption = None,
) -> None:
    """Collapse consecutive repeated units.

    Without IN and OUT, it deduplicates a round's sets.

    \b
    Example:
      istp dedup units.txt dedup.txt --durations durations.txt
    """
    from istp_cli.steps.tokenizer.dedup import dedup_sets, dedup_table

    command_line = CommandLine.parse(arguments, config_files, "IN OUT")
    if command_line.files:
        source, output = command_line.files
        dedup_table(source, output, durations)
    elif durations:
        raise ConfigError("--durations requires IN and OUT. Run: istp dedup IN OUT --durations OUT")
    else:
        experiment, tokenizer = resolve_tokenizer(round_name, exp_dir, command_line, "IN OUT")
        dedup_sets(experiment, tokenizer, dataset_name)


def decode_t2u(
    context: typer.Context,
    arguments: Annotated[list[str] | None, make_files_argument(TEXT="a table of transcripts.", OUT=OUTPUT_HELP)] = None,
    round_name: RoundOption = None,
    model: ModelOption = None,
    beam: Annotated[int | None, typer.Option(help="BART's beam size; 1 is greedy.")] = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    dataset_name: DatasetOption = None,
    job: JobOption = "1/1",
) -> None:
    """Predict deduplicated units from text.

    Without TEXT and OUT, it writes the pseudo-labels of the experiment's sets.

    \b
    Example:
      istp decode-t2u data/test/text units.txt
    """
    from istp_cli.pipeline.sharding import Job
    from istp_cli.steps.tokenizer.decode_t2u import decode_pseudo_labels, decode_text

    overrides = format_overrides("decode", beam=beam)
    command_line = CommandLine.parse([*(arguments or ()), *overrides], config_files, "TEXT OUT")
    parsed_job = Job.parse(job)
    _check_model_usage(command_line, model, "TEXT OUT")
    if not command_line.files:
        round_index = resolve_round_index(round_name, exp_dir, "TEXT OUT")
        decode_pseudo_labels(command_line.load_experiment(exp_dir), round_index, dataset_name, parsed_job)
        return
    model_dir = select_model(context, model, round_name) or require_t2u_dir(round_name, exp_dir)
    from istp_cli.inference.t2u import TextToUnit

    text_table, output = command_line.files
    decode_text(
        TextToUnit(model_dir, command_line.config_files, command_line.overrides), text_table, output, parsed_job
    )


def align_units(
    overrides: OverridesArgument = None,
    round_name: RoundOption = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Force-align round K's units with the mel frames, for the duration predictor.

    \b
    Example:
      istp align --round best --exp-dir exp/mini
    """
    from istp_cli.pipeline.sharding import Job
    from istp_cli.steps.synthesis import align as step

    experiment, tokenizer = resolve_tokenizer(round_name, exp_dir, CommandLine.parse(overrides, config_files))
    step.align_units(experiment, tokenizer, Job.parse(job))


def _load_s2u(
    context: typer.Context,
    model: Path | None,
    round_name: str | None,
    exp_dir: Path,
    precision: str | None,
    command_line: CommandLine,
) -> "SpeechToUnit":
    model = select_model(context, model, round_name)
    model_dir = model or require_s2u_dir(round_name, exp_dir)
    overrides = command_line.overrides + format_overrides("encoder", precision=precision)
    if not model:
        overrides += format_overrides("audio", channel=command_line.get_audio_channel(model, exp_dir))
    with pause_garbage_collection():
        from istp_cli.inference.s2u import SpeechToUnit

        return SpeechToUnit(model_dir, command_line.config_files, overrides)


def _extract_from_stdin(s2u: "SpeechToUnit", sample_rate: int | None, dedup: bool, is_table: bool) -> None:
    from istp_cli.inference.streaming import StreamingModel, UnitStream
    from istp_cli.steps.tokenizer.extract_stream import extract_stream
    from istp_cli.utils.frames import SAMPLE_RATE

    unit_stream = UnitStream(StreamingModel(s2u), SAMPLE_RATE if sample_rate is None else sample_rate)
    extract_stream(
        unit_stream, cast(BufferedIOBase, sys.stdin.buffer), sys.stdout, dedup, key="stdin" if is_table else ""
    )


def _check_model_usage(command_line: CommandLine, model: Path | None, usage: str) -> None:
    if model and not command_line.files:
        raise ConfigError(f"--model requires {usage}. For an experiment's sets, give --round K instead.")
