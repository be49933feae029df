"""Commands for unit language models."""

import json
from pathlib import Path
from typing import Annotated

import typer

from istp_cli.commands.gslm import load_study
from istp_cli.commands.model_selection import resolve_tokenizer, select_model
from istp_cli.commands.options import (
    DEFAULT_EXP_DIR,
    CommandLine,
    ConfigOption,
    ExpDirOption,
    JobOption,
    ModelOption,
    RoundOption,
    SeedOption,
    UnitTableArgument,
    format_overrides,
    make_files_argument,
    split_overrides,
)
from istp_cli.commands.synthesis import AudioOutputArgument, has_audio_suffix
from istp_cli.errors import ConfigError

NumUnitsOption = Annotated[
    int | None, typer.Option(min=1, max=2**20, help="The vocabulary size. [default: the largest unit plus one]")
]


def train_bpe(
    units: UnitTableArgument,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The SentencePiece model file to write.")],
    merges: Annotated[int, typer.Option(min=1, max=100_000, help="The number of tokens beyond the units.")] = 1000,
    num_units: NumUnitsOption = None,
) -> None:
    """Train a SentencePiece BPE model on deduplicated units.

    \b
    Example:
      istp train-bpe units.txt bpe.model --merges 2000
    """
    from istp_cli.steps.ulm import bpe as step

    step.train_bpe(units, model, merges, num_units)


def apply_bpe(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model from istp train-bpe.")],
    source: Annotated[str, typer.Argument(metavar="IN", help="A table of units, or with --decode of tokens.")],
    output: Annotated[str, typer.Argument(metavar="OUT", help="The table to write.")],
    decode: Annotated[bool, typer.Option("--decode", help="Convert tokens back to units.")] = False,
) -> None:
    """Deduplicate a unit table, and encode it as BPE tokens.

    \b
    Example:
      istp bpe bpe.model units.txt tokens.txt
    """
    from istp_cli.steps.ulm import bpe as step

    step.apply_bpe(model, source, output, decode)


def train_ulm(
    arguments: Annotated[
        list[str] | None, make_files_argument(UNITS="a unit table.", OUT_DIR="the model directory to write.")
    ] = None,
    valid: Annotated[
        str | None,
        typer.Option(metavar="UNITS", help="Print the perplexity on this table, beside a bigram model's."),
    ] = None,
    num_units: NumUnitsOption = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Train an OPT language model on units.

    Without UNITS and OUT_DIR, it trains one for each setting of a study.

    \b
    Example:
      istp train-ulm train_units.txt exp/ulm --valid valid_units.txt
    """
    from istp_cli.pipeline.distributed import init_distributed
    from istp_cli.pipeline.sharding import Job

    command_line = CommandLine.parse(arguments, config_files, "UNITS OUT_DIR")
    if command_line.files:
        from istp_cli.models.nn.distributed import is_main_process
        from istp_cli.steps.ulm.train_ulm import train_ulm_on_tables

        train_table, output_dir = command_line.files
        with init_distributed():
            stats = train_ulm_on_tables(train_table, valid, Path(output_dir), command_line.load_config(), num_units)
            if is_main_process():
                typer.echo(json.dumps(stats))
    elif valid or num_units:
        raise ConfigError("--valid and --num-units require a table. Run: istp train-ulm UNITS OUT_DIR --valid UNITS")
    else:
        from istp_cli.gslm.train import train_language_models

        with init_distributed():
            train_language_models(load_study(arguments, config_files, exp_dir), Job.parse(job))


def continue_prompts(
    context: typer.Context,
    prompt: Annotated[
        str, typer.Option(metavar="WAV", help="An audio file; with a directory as OUT, a data directory or a wav.scp.")
    ],
    arguments: AudioOutputArgument = None,
    units: Annotated[str | None, typer.Option(metavar="OUT", help="Write the units, including the prompt's.")] = None,
    round_name: RoundOption = None,
    model: ModelOption = None,
    prompt_seconds: Annotated[float, typer.Option(min=0.3, max=600, help="The duration of the prompt to use.")] = 3,
    seconds: Annotated[
        float, typer.Option(min=0.3, max=600, help="The approximate output duration, including the prompt.")
    ] = 10,
    temperature: Annotated[float, typer.Option(help="The sampling temperature; 0 is greedy.")] = 0.7,
    seed: SeedOption = 0,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
) -> None:
    """Continue spoken prompts with a unit language model.

    \b
    Example:
      istp continue --model exp/mini/N80_K1024 --prompt a.wav out.wav
    """
    from istp_cli.steps.ulm.continuation import ContinuationOptions, write_continuations

    outputs, overrides = split_overrides(arguments)
    if len(outputs) > 1 or not (outputs or units):
        raise ConfigError("give one output for the audio, --units OUT, or both.")
    if not seconds > prompt_seconds:
        raise ConfigError(f"--seconds is {seconds:g}, but must exceed --prompt-seconds {prompt_seconds:g}. Raise it.")
    model = select_model(context, model, round_name)
    if model is None:
        from istp_cli.steps.synthesis.generate import get_synthesis_overrides

        experiment, tokenizer = resolve_tokenizer(round_name, exp_dir, CommandLine(overrides=overrides))
        model = tokenizer.directory
        overrides = get_synthesis_overrides(experiment, tokenizer)
        overrides += format_overrides("audio", channel=experiment.config.audio.channel)
    output = Path(outputs[0]) if outputs else None
    options = ContinuationOptions(prompt_seconds, seconds, temperature, seed)
    write_continuations(model, overrides, prompt, options, units, output, has_audio_suffix(output))
