"""Training commands. They import torch only if their step is out of date."""

from pathlib import Path
from typing import Annotated, Any

import typer

from istp_cli.commands.model_selection import resolve_round_index, resolve_tokenizer
from istp_cli.commands.options import (
    DEFAULT_EXP_DIR,
    CommandLine,
    ConfigOption,
    ExpDirOption,
    OverridesArgument,
    RoundOption,
    format_overrides,
)
from istp_cli.errors import ConfigError


def train_s2u_fsq(
    overrides: OverridesArgument = None,
    round_name: RoundOption = "0",
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
) -> None:
    """Train round 0's tokenizer: an FSQ bottleneck under a CTC phone decoder.

    \b
    Example:
      istp train-s2u-fsq --exp-dir exp/mini
    """
    if round_index := resolve_round_index(round_name, exp_dir):
        raise ConfigError(f"only round 0 has an FSQ tokenizer. Run: istp train-s2u-ctc --round {round_index}")
    _train_s2u(CommandLine.parse(overrides, config_files), exp_dir, 0)


def train_s2u_ctc(
    overrides: OverridesArgument = None,
    round_name: RoundOption = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
) -> None:
    """Train round K's tokenizer with CTC on the previous round's pseudo-labels.

    \b
    Example:
      istp train-s2u-ctc --round 1 --exp-dir exp/mini
    """
    round_index = resolve_round_index(round_name, exp_dir)
    if round_index == 0:
        raise ConfigError("round 0 has no pseudo-labels to train on. Run: istp train-s2u-fsq")
    _train_s2u(CommandLine.parse(overrides, config_files), exp_dir, round_index)


def train_t2u(
    overrides: OverridesArgument = None,
    round_name: RoundOption = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
) -> None:
    """Train round K's text-to-unit model on its tokenizer's deduplicated units.

    \b
    Example:
      istp train-t2u --round 0 --exp-dir exp/mini
    """
    from istp_cli.pipeline.distributed import init_distributed, run_training_step

    round_index = resolve_round_index(round_name, exp_dir)
    experiment = CommandLine.parse(overrides, config_files).load_experiment(exp_dir)

    def run_training() -> dict[str, Any]:
        from istp_cli.steps.tokenizer import train_t2u as step

        return step.train_t2u(experiment, round_index)

    with init_distributed():
        run_training_step(experiment.graph.get_t2u_step(round_index), run_training)


def train_u2s(
    overrides: OverridesArgument = None,
    round_name: RoundOption = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
) -> None:
    """Train round K's de-tokenizer, which converts its units to speech.

    \b
    Example:
      istp train-u2s --round best --exp-dir exp/mini
    """
    from istp_cli.pipeline.distributed import init_distributed
    from istp_cli.steps.synthesis.train_u2s import prepare_and_train_u2s

    experiment, tokenizer = resolve_tokenizer(round_name, exp_dir, CommandLine.parse(overrides, config_files))
    with init_distributed():
        prepare_and_train_u2s(experiment, tokenizer)


def train_kmeans(
    features: Annotated[str, typer.Argument(metavar="FEATS_SCP", help="Stored features, as from istp dump-features.")],
    output_dir: Annotated[Path, typer.Argument(metavar="OUT_DIR", help="The model directory to write.")],
    overrides: OverridesArgument = None,
    clusters: Annotated[int | None, typer.Option(metavar="K", help="The number of units. [default: 500]")] = None,
    width_ms: Annotated[
        int | None, typer.Option(metavar="N", help="Average the features over N ms. [default: 20]")
    ] = None,
    config_files: ConfigOption = None,
) -> None:
    """Fit a k-means tokenizer to stored features.

    `istp extract --model OUT_DIR` runs it.

    \b
    Example:
      istp train-kmeans dump/train/feats.scp exp/kmeans --clusters 1024 --width-ms 80
    """
    option_overrides = format_overrides("kmeans", clusters=clusters, width_ms=width_ms)
    config = CommandLine.parse([*(overrides or ()), *option_overrides], config_files).load_config()
    from istp_cli.steps.tokenizer import train_kmeans as step

    step.train_kmeans(Path(features.removeprefix("scp:")), output_dir, config)


def _train_s2u(command_line: CommandLine, exp_dir: Path, round_index: int) -> None:
    from istp_cli.pipeline.distributed import init_distributed, run_training_step

    experiment = command_line.load_experiment(exp_dir)

    def run_training() -> dict[str, Any]:
        from istp_cli.steps.tokenizer.train_s2u import train_s2u

        return train_s2u(experiment, round_index)

    with init_distributed():
        run_training_step(experiment.graph.get_s2u_step(round_index), run_training)
