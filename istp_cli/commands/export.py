"""Commands that export a tokenizer or its units."""

from pathlib import Path
from typing import Annotated

import typer

from istp_cli.commands.model_selection import require_s2u_dir, resolve_tokenizer, select_model
from istp_cli.commands.options import (
    DEFAULT_EXP_DIR,
    CommandLine,
    ExpDirOption,
    ModelOption,
    OverridesArgument,
    RoundOption,
    UnitTableArgument,
)
from istp_cli.errors import ConfigError


def pack_tokenizer(
    context: typer.Context,
    output_dir: Annotated[Path, typer.Argument(metavar="OUT_DIR", help="The directory to write.")],
    overrides: OverridesArgument = None,
    round_name: RoundOption = None,
    model: ModelOption = None,
    half: Annotated[bool, typer.Option("--half", help="Store weight matrices as fp16. They load as fp32.")] = False,
    credits_file: Annotated[
        Path | None, typer.Option("--credits", metavar="FILE", help="Markdown to append to the model card.")
    ] = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
) -> None:
    """Write a tokenizer, its other models and its model card as one portable directory.

    \b
    Example:
      istp pack --round best --exp-dir exp/mini my_tokenizer
    """
    from istp_cli.steps.export.model_scores import anonymize_scores, load_round_scores
    from istp_cli.steps.export.pack import PackOptions, pack_model, pack_round

    command_line = CommandLine.parse(overrides)
    try:
        options = PackOptions(half, credits_file.read_text(encoding="utf-8-sig") if credits_file else "")
    except UnicodeDecodeError:
        raise ConfigError(f"--credits {credits_file} is not UTF-8 text. Convert it to UTF-8.") from None
    if model := select_model(context, model, round_name):
        pack_model(model, output_dir, command_line.overrides, options=options)
        return
    experiment, tokenizer = resolve_tokenizer(round_name, exp_dir, command_line, "--model DIR")
    if tokenizer.round_index is None:
        from istp_cli.gslm.results import load_setting_scores

        scores = load_setting_scores(experiment, tokenizer.name)
    else:
        scores = load_round_scores(experiment, tokenizer.round_index)
    pack_round(experiment, tokenizer, output_dir, scores and anonymize_scores(scores), options)


def export_onnx(
    context: typer.Context,
    output: Annotated[Path, typer.Argument(metavar="OUT_ONNX", help="The .onnx file to write.")],
    overrides: OverridesArgument = None,
    round_name: RoundOption = None,
    model: ModelOption = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
) -> None:
    """Write the encoder and the tokenizer as one ONNX graph.

    Its input is 16 kHz samples, and its output is one unit per frame.

    \b
    Example:
      istp export --model mini-en-zh-fast tokenizer.onnx
    """
    model_dir = select_model(context, model, round_name) or require_s2u_dir(round_name, exp_dir)
    if output.suffix != ".onnx" or output.is_dir():
        raise ConfigError(f"cannot write a graph to {output}. Name a file that ends in .onnx.")
    from istp_cli.inference.s2u import SpeechToUnit
    from istp_cli.steps.export import onnx as step

    step.export_onnx(SpeechToUnit(model_dir, overrides=CommandLine.parse(overrides).overrides), output)


def write_espnet_text(
    context: typer.Context,
    units: UnitTableArgument,
    output_dir: Annotated[Path, typer.Argument(metavar="OUT_DIR", help="The directory for the text and token list.")],
    name: Annotated[str, typer.Option(help="ESPnet's src_lang, which names the files.")] = "istp",
    round_name: RoundOption = None,
    model: ModelOption = None,
    num_units: Annotated[int | None, typer.Option(min=1, help="The vocabulary size, instead of a model.")] = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
) -> None:
    """Convert a unit table to the text and token list of ESPnet's discrete-unit recipes.

    \b
    Example:
      istp espnet-text units.txt dump/raw/train
    """
    from istp_cli.models.metadata import ModelMetadata, find_model
    from istp_cli.steps.export import espnet_text as step

    if num_units is None:
        model_dir = select_model(context, model, round_name) or require_s2u_dir(round_name, exp_dir)
        num_units = ModelMetadata.load(find_model(model_dir, "s2u")).num_units
    step.write_espnet_text(units, output_dir, name, num_units)
