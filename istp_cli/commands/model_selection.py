"""Resolving --model, --round and --exp-dir to a model."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from istp_cli.commands.options import CommandLine
from istp_cli.errors import ConfigError

if TYPE_CHECKING:
    from istp_cli.pipeline.experiment import Experiment
    from istp_cli.pipeline.tokenizer_steps import TokenizerSteps

logger = logging.getLogger(__name__)


def select_model(context: typer.Context, model: Path | None, round_name: str | None) -> Path | None:
    """Return `model` or the default bundled model, or None if --round or --exp-dir selects an experiment's model.

    Args:
        context: Tells whether --exp-dir was given.
        model: The value of --model.
        round_name: The value of --round.
    """
    if model and round_name is not None:
        raise ConfigError("give --model DIR or --round K, and not both.")
    exp_dir_source = context.get_parameter_source("exp_dir")
    if model or round_name is not None or (exp_dir_source and exp_dir_source.name == "COMMANDLINE"):
        return model
    from istp_cli.models.manifest import DEFAULT_MODEL, get_bundled_model

    logger.info(f"using the bundled model {DEFAULT_MODEL}; --model or --round selects another")
    return get_bundled_model()


def resolve_round_index(round_name: str | None, exp_dir: Path, alternative: str = "") -> int:
    """Convert --round to a round index.

    Args:
        round_name: A number, or "best".
        exp_dir: The experiment whose stored config decides the best round.
        alternative: What the command accepts instead of --round, for the error message.
    """
    if round_name is None:
        raise ConfigError(f"no round was specified. Give --round K{alternative and ', or '}{alternative}.")
    if round_name == "best":
        from istp_cli.steps.tokenizer.select_round import select_best_round

        return select_best_round(CommandLine().load_experiment(exp_dir))
    if not round_name.isdecimal():
        raise ConfigError(f"--round is {round_name!r}. Give a number from 0, or best.")
    return int(round_name)


def resolve_tokenizer(
    round_name: str | None, exp_dir: Path, command_line: CommandLine, alternative: str = ""
) -> tuple["Experiment", "TokenizerSteps"]:
    """Open an experiment, and find the round or the study setting that --round names.

    Args:
        round_name: A number, "best", or the name of a study setting.
        exp_dir: The experiment directory.
        command_line: The overrides to apply to the experiment.
        alternative: What the command accepts instead of --round, for the error message.
    """
    if round_name is not None and round_name != "best" and not round_name.isdecimal():
        stored_experiment = CommandLine().load_experiment(exp_dir)
        if stored_experiment.voice_sets:
            from istp_cli.gslm.graph import StudySetting

            setting_names = stored_experiment.config.study.tokenizer_names
            if round_name not in setting_names:
                raise ConfigError(f"{exp_dir} has no setting {round_name}. Choose from: {', '.join(setting_names)}.")
            experiment = command_line.load_experiment(exp_dir)
            return experiment, StudySetting(experiment, round_name)
    round_index = resolve_round_index(round_name, exp_dir, alternative)
    experiment = command_line.load_experiment(exp_dir)
    return experiment, experiment.graph.get_round(round_index)


def require_s2u_dir(round_name: str | None, exp_dir: Path) -> Path:
    """Return the directory of --round `round_name` in `exp_dir`, whose S2U must be up to date."""
    _, tokenizer = resolve_tokenizer(round_name, exp_dir, CommandLine(), "--model DIR")
    tokenizer.s2u_step.require_up_to_date()
    return tokenizer.directory


def require_t2u_dir(round_name: str | None, exp_dir: Path) -> Path:
    """Return the directory of --round `round_name` in `exp_dir`, whose T2U must be up to date."""
    round_index = resolve_round_index(round_name, exp_dir, "--model DIR")
    experiment = CommandLine().load_experiment(exp_dir)
    experiment.graph.get_t2u_step(round_index).require_up_to_date()
    return experiment.get_round_dir(round_index)
