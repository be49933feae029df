"""Every command and group of `istp`, by its path of names."""

import typer

from istp_cli.commands.main import app


def iterate_commands(command, path=()):
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from iterate_commands(child, (*path, name))


COMMANDS = dict(iterate_commands(typer.main.get_command(app)))
