"""The options and positional arguments that several commands accept."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from istp_cli.errors import ConfigError

if TYPE_CHECKING:
    from istp_cli.config import Config
    from istp_cli.pipeline.experiment import Experiment

DEFAULT_EXP_DIR = Path("exp/latest")
OVERRIDES_HELP = "Config overrides for this command."

ExpDirOption = Annotated[Path, typer.Option(metavar="DIR", help="The experiment directory.")]
RoundOption = Annotated[
    str | None,
    typer.Option("--round", metavar="K", help="The experiment's round: a number, or best. In a study, a setting."),
]
ModelOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A model's directory or name, instead of --round. [default: mini-en-zh]"),
]
ConfigOption = Annotated[
    list[Path] | None, typer.Option("--config", metavar="FILE", help="A YAML file of config overrides; repeatable.")
]
DatasetOption = Annotated[
    str | None, typer.Option("--set", metavar="NAME", help="One of the experiment's sets. [default: all]")
]
JobOption = Annotated[
    str, typer.Option("--job", metavar="J/N", help="Run shard J of N. The last job to finish merges the shards.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
SeedOption = Annotated[int, typer.Option(help="The random seed. The same seed gives the same output.")]
OverridesArgument = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help=OVERRIDES_HELP)]
UnitTableArgument = Annotated[
    str, typer.Argument(metavar="UNITS", help="A unit table: a text file, ark:FILE or scp:FILE.")
]


def make_files_argument(**descriptions: str) -> typer.models.ArgumentInfo:
    """Declare optional positional files, which config overrides may follow.

    Args:
        descriptions: The help text of each file, by its name in the usage line.
    """
    help_text = " ".join(f"{name}: {description}" for name, description in descriptions.items())
    return typer.Argument(
        metavar=f"[{' '.join(descriptions)}] [KEY=VALUE]...",
        help=f"{help_text} KEY=VALUE: config overrides.",
        show_default=False,
    )


def format_overrides(section: str, **options: object) -> list[str]:
    """Convert command-line options to `section.key=value` overrides.

    Args:
        section: The config section of the keys.
        options: The option values by config key. None means that the option was not given.
    """
    return [f"{section}.{key}={value}" for key, value in options.items() if value is not None]


def is_override(argument: str) -> bool:
    """Return whether the positional `argument` is `key=value`, and not the path of an existing file."""
    return re.match(r"[a-z][\w.-]*=", argument) is not None and not Path(argument).exists()


def split_overrides(arguments: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Split the positional `arguments` into files and config overrides."""
    overrides = list(filter(is_override, arguments or ()))
    return [argument for argument in arguments or () if argument not in overrides], overrides


@dataclass(frozen=True)
class CommandLine:
    """A command's positional files and its sources of config."""

    files: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    config_files: list[Path] = field(default_factory=list)

    @classmethod
    def parse(
        cls, arguments: Sequence[str] | None, config_files: list[Path] | None = None, usage: str = ""
    ) -> "CommandLine":
        """Parse positional arguments that hold either an input and an output, or no file.

        Args:
            arguments: The files and `key=value` overrides, in any order.
            config_files: The values of --config.
            usage: The names of the two files, such as "IN OUT". Empty if the command takes none.
        """
        files, overrides = split_overrides(arguments)
        if files and (len(files) != 2 or not usage):
            hint = f"Give {usage}, or neither; write" if usage else "Write"
            raise ConfigError(f"unexpected arguments: {' '.join(files)}. {hint} settings as key=value.")
        return cls(files, overrides, config_files or [])

    def load_experiment(self, exp_dir: Path) -> "Experiment":
        """Open the experiment in `exp_dir`, with this command's overrides."""
        from istp_cli.pipeline.experiment import Experiment

        return Experiment(exp_dir, self.config_files, self.overrides)

    def load_config(self) -> "Config":
        """Return the default config with this command's overrides."""
        from istp_cli.config.loader import load_config

        return load_config(self.config_files, self.overrides)

    def get_audio_channel(self, model: Path | None, exp_dir: Path) -> int | None:
        """Return `audio.channel`. Without a `model`, the experiment in `exp_dir` supplies the default."""
        config = self.load_config() if model else self.load_experiment(exp_dir).config
        return config.audio.channel
