"""The help output of every command."""

import inspect
import re
import shlex

import pytest

from tests.commands.command_tree import COMMANDS


def normalize_whitespace(text):
    return "".join(text.split())


@pytest.mark.parametrize("group_path", [(), ("eval",), ("study",), ("listening",)], ids=" ".join)
def test_group_lists_the_whole_summary_of_every_command(run_cli, group_path):
    output = normalize_whitespace(run_cli(*group_path, "--help").stdout)
    for name, command in COMMANDS[group_path].commands.items():
        summary = inspect.cleandoc(command.help).partition("\n\n")[0]
        assert summary
        assert name + normalize_whitespace(summary) in output


def test_top_level_commands_are_grouped_in_sections(run_cli):
    output = run_cli("--help").stdout
    assert re.search(r"^Tokenize:\n +extract ", output, re.MULTILINE)
    assert re.search(r"^Export:\n +pack ", output, re.MULTILINE)
    assert "Commands:" not in output


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_describes_every_argument_and_shows_an_example_that_parses(run_cli, path):
    for parameter in COMMANDS[path].params:
        assert parameter.help, parameter.name
    (example,) = re.findall(r"Example:\n +istp (.*)", run_cli(*path, "--help").stdout)
    arguments = shlex.split(example)
    assert tuple(arguments[: len(path)]) == path
    example_path = tuple(arguments[:2]) if tuple(arguments[:2]) in COMMANDS else (arguments[0],)
    COMMANDS[example_path].make_context("istp", arguments[len(example_path) :])
