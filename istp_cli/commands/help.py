"""Help output: commands listed in sections, each with its whole summary."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import typer

CommandTable = Mapping[str, Callable[..., None] | typer.Typer]


class DocumentedCommand(typer.core.TyperCommand):
    """A command whose usage line shows each positional argument's metavar verbatim, with no added brackets."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        metavars = [str(parameter.metavar) for parameter in self.params if parameter.param_type_name == "argument"]
        return ["[OPTIONS]", *metavars]


class SectionedGroup(typer.core.TyperGroup):
    """A command group that lists its commands by section, and wraps summaries instead of truncating them."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            summary = inspect.cleandoc(command.help or "").partition("\n\n")[0]
            sections.setdefault(getattr(command, "rich_help_panel", None) or "Commands", []).append((name, summary))
        name_width = max(map(len, self.commands))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(name_width), summary) for name, summary in rows])


def create_app(
    sections: Mapping[str, CommandTable],
    help_text: str | None = None,
    group_class: type[SectionedGroup] = SectionedGroup,
) -> typer.Typer:
    """Create a command group.

    Args:
        sections: For each section title of the help output, its commands and subgroups by name.
        help_text: The group's description. Without it, the group needs a callback, which runs when no command is given.
        group_class: The class that parses the group's arguments.
    """
    app = typer.Typer(
        cls=group_class,
        no_args_is_help=help_text is not None,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    if help_text:
        app.info.help = help_text
    for title, commands in sections.items():
        for name, command in commands.items():
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name, rich_help_panel=title)
            else:
                app.command(name, cls=DocumentedCommand, rich_help_panel=title)(command)
    return app
