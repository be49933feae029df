"""The command that writes or upgrades a recipe."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from istp_cli.errors import ConfigError
from istp_cli.utils import recipes


def init_recipe(
    recipe_dir: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new or empty directory. With --upgrade, an existing recipe.")
    ],
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The recipe. [default: {recipes.DEFAULT_RECIPE}]")
    ] = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Replace the scripts with this release's, and back up the old ones.")
    ] = False,
) -> None:
    """Write a recipe that is ready to run and to edit, or upgrade one.

    \b
    Example:
      istp init my_recipe
    """
    if upgrade and recipe:
        raise ConfigError("--upgrade detects the recipe in DIR. Omit --recipe.")
    if upgrade:
        typer.echo(recipes.upgrade_recipe(recipe_dir).format_summary())
        return
    recipe = recipe or recipes.DEFAULT_RECIPE
    recipes.write_recipe(recipe_dir, recipe)
    typer.echo(f"Wrote the recipe {recipe}. Run its demo with: {shlex.quote(str(recipe_dir.absolute() / 'run.sh'))}")
