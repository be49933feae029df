"""Which parameters of each command name inputs and outputs, and the output check that runs before every command."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import typer

from istp_cli.commands.options import is_override
from istp_cli.commands.synthesis import has_audio_suffix
from istp_cli.errors import IstpError
from istp_cli.pipeline import output_kinds
from istp_cli.pipeline.output_check import OutputFile, check_outputs

CommandParameters = Mapping[str, Any]
OutputLister = Callable[[str], list[OutputFile]]


class NonOutputRole(Enum):
    """The roles of a path parameter that lists no outputs."""

    INPUT = "read by the command"
    MANAGED = "an experiment, a cache or a data directory, whose writers use fingerprints or make backups"


class ConditionalOutput(NamedTuple):
    """An output whose files depend on the command's other parameters."""

    list_outputs: Callable[[str, CommandParameters], list[OutputFile]]


INPUT, MANAGED = NonOutputRole.INPUT, NonOutputRole.MANAGED
Role = NonOutputRole | OutputLister | ConditionalOutput


def _list_speech_outputs(path: str) -> list[OutputFile]:
    is_file = has_audio_suffix(Path(path))
    return output_kinds.list_audio_file_outputs(path) if is_file else output_kinds.list_speech_directory_outputs(path)


def _make_conditional(
    list_outputs: OutputLister, is_written: Callable[[CommandParameters], object]
) -> ConditionalOutput:
    return ConditionalOutput(lambda path, parameters: list_outputs(path) if is_written(parameters) else [])


# Every command's parameters of these names have these roles, unless its entry below says otherwise.
DEFAULT_ROLES: dict[str, Role] = {"exp_dir": MANAGED, "config_files": INPUT, "overrides": INPUT, "model": INPUT}
# A list gives the roles of the positional files in `[IN OUT] [KEY=VALUE]...`.
COMMAND_ROLES: dict[str, dict[str, Role | list[Role]]] = {
    "init": {
        "recipe_dir": _make_conditional(
            output_kinds.list_new_directory_outputs, lambda parameters: not parameters["upgrade"]
        )
    },
    # Its backup also keeps a --text that is one of the tables, so that file is not declared as an input.
    "prepare": {"source": MANAGED, "text": MANAGED, "data_dir": output_kinds.list_prepared_data_outputs},
    "validate": {"data_dir": MANAGED, "lexicon": INPUT},
    "configure": {
        # Without --config it edits the stored file. That file may also be the --config, so none is an input.
        "exp_dir": _make_conditional(
            output_kinds.list_experiment_config_outputs,
            lambda parameters: parameters["config_files"] and not parameters["get"],
        ),
        "config_files": MANAGED,
        "dump_dir": MANAGED,
        **dict.fromkeys(("train_set", "valid_set", "test_set", "u2s_set", "voice_set", "kmeans_set"), INPUT),
    },
    "g2p": {
        "arguments": [
            INPUT,
            ConditionalOutput(
                lambda path, parameters: output_kinds.list_phone_table_outputs(path, parameters["lexicon"])
            ),
        ],
        "lexicon": INPUT,
        "exp_dir": INPUT,
    },
    "dump-features": {"arguments": [INPUT, output_kinds.list_feature_outputs], "encoder": INPUT},
    "extract": {
        "arguments": [
            INPUT,
            ConditionalOutput(
                lambda path, parameters: output_kinds.list_extract_outputs(path, parameters["skip_errors"])
            ),
        ]
    },
    "dedup": {
        "arguments": [INPUT, output_kinds.list_unit_table_outputs],
        "durations": output_kinds.list_unit_table_outputs,
    },
    "decode-t2u": {"arguments": [INPUT, output_kinds.list_unit_table_outputs]},
    "synthesize": {
        "arguments": [_list_speech_outputs],
        **dict.fromkeys(("text", "units", "reference", "meta_list"), INPUT),
    },
    "convert": {"arguments": [_list_speech_outputs], **dict.fromkeys(("source", "reference", "meta_list"), INPUT)},
    "continue": {"arguments": [_list_speech_outputs], "prompt": INPUT, "units": output_kinds.list_unit_table_outputs},
    "train-kmeans": {"features": INPUT, "output_dir": output_kinds.list_kmeans_outputs},
    "train-bpe": {"units": INPUT, "model": output_kinds.list_bpe_model_outputs},
    "bpe": {"source": INPUT, "output": output_kinds.list_unit_table_outputs},
    "train-ulm": {"arguments": [INPUT, output_kinds.list_ulm_outputs], "valid": INPUT},
    "perturb": {"data_dir": INPUT, "output_dir": output_kinds.list_perturbed_data_outputs},
    "compare": {
        "output_dir": output_kinds.list_report_outputs,
        **dict.fromkeys(("data_dir", "units", "arguments", "train_data", "alignments", "reference"), INPUT),
    },
    "eval": {
        "exp_dir": _make_conditional(
            output_kinds.list_report_outputs,
            lambda parameters: (
                not (
                    parameters["context"].invoked_subcommand
                    or parameters.get("job")
                    or parameters.get("recognizer_only")
                )
            ),
        ),
        "other_systems": INPUT,
        "reference": INPUT,
    },
    "eval generation": {
        "arguments": INPUT,
        "exp_dir": _make_conditional(
            output_kinds.list_report_outputs, lambda parameters: all(map(is_override, parameters["arguments"] or ()))
        ),
    },
    "judge": {"first_table": INPUT, "second_table": INPUT, "cache_dir": MANAGED},
    "estimate-disk": {"data": INPUT, "u2s_data": INPUT},
    "pack": {"output_dir": output_kinds.list_pack_outputs, "credits_file": INPUT},
    "export": {"output": output_kinds.list_onnx_outputs},
    "espnet-text": {
        "units": INPUT,
        "output_dir": ConditionalOutput(
            lambda path, parameters: output_kinds.list_espnet_text_outputs(path, parameters["name"])
        ),
    },
    "study report": {"exp_dir": output_kinds.list_report_outputs},
    "listening pages": {"output_dir": output_kinds.list_listening_test_outputs, "systems": INPUT},
    "listening stats": {"test_dir": INPUT, "ratings": INPUT},
}


def install_output_checks(app: typer.Typer, prefix: str = "") -> None:
    """Wrap every command of `app` and of its groups in the output check. `prefix` is the group's name."""
    for command in app.registered_commands:
        assert command.callback
        command.callback = _wrap_callback(f"{prefix} {command.name}".strip(), command.callback)
    if app.registered_callback and app.registered_callback.callback:
        app.registered_callback.callback = _wrap_callback(prefix, app.registered_callback.callback)
    for group in app.registered_groups:
        assert group.typer_instance
        install_output_checks(group.typer_instance, f"{prefix} {group.name}".strip())


def check_command_outputs(command_name: str, parameters: CommandParameters) -> None:
    """Run the output check for the command `command_name`, given its parsed `parameters`."""
    outputs: list[OutputFile] = []
    inputs: list[str] = []
    for role, value in _assign_roles(command_name, parameters):
        if role is INPUT:
            inputs.append(value)
        elif isinstance(role, ConditionalOutput):
            outputs += role.list_outputs(value, parameters)
        elif not isinstance(role, NonOutputRole):
            outputs += role(value)
    check_outputs(outputs, (path for value in inputs for path in _list_input_files(value)))


def _wrap_callback(command_name: str, callback: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(callback)
    def run_with_output_check(**parameters: Any) -> Any:
        check_command_outputs(command_name, parameters)
        return callback(**parameters)

    return run_with_output_check


def _assign_roles(command_name: str, parameters: CommandParameters) -> Iterator[tuple[Role, str]]:
    for name, role in (DEFAULT_ROLES | COMMAND_ROLES.get(command_name, {})).items():
        parameter_value = parameters.get(name) or []
        values = list(map(str, parameter_value)) if isinstance(parameter_value, list) else [str(parameter_value)]
        if not isinstance(role, list):
            yield from ((role, value) for value in values)
            continue
        yield from ((INPUT, value) for value in values if is_override(value))
        files = [value for value in values if not is_override(value)]
        # With any other count the command works inside an experiment, or reports a usage error.
        if len(files) == len(role):
            yield from zip(role, files, strict=True)


def _list_input_files(value: str) -> Iterator[str | Path]:
    """Yield every file that the parameter `value` may refer to. The command itself reports a malformed one."""
    from istp_cli.config.loader import load_config
    from istp_cli.kaldi.table_specifier import TableSpecifier
    from istp_cli.kaldi.tables import read_rows

    # The second form is the value of KEY=VALUE or NAME=TABLE.
    for name in filter(None, (value, value.partition("=")[2])):
        with suppress(IstpError, OSError, ValueError):
            specifier = TableSpecifier.parse(name)
            path = Path(specifier.ark_path or specifier.scp_path)
            yield from ("/dev/stdin" if str(path) == "-" else path, path / "wav.scp")
            # Only regular files are read, since reading would drain a pipe.
            if (specifier.scp_path or path.suffix == ".scp") and path.is_file():
                locations = (re.sub(r":\d+(\[.*])?$", "", location) for _, _, location in read_rows(path))
                yield from (location for location, _ in groupby(locations))
            for config_file in (path, path / "config.yaml"):
                if config_file.suffix in (".yaml", ".yml") and config_file.is_file():
                    yield from filter(None, [load_config([config_file]).data.lexicon])
