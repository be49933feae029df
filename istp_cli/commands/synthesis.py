"""Commands that generate speech."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from istp_cli.commands.model_selection import resolve_round_index, resolve_tokenizer, select_model
from istp_cli.commands.options import (
    DEFAULT_EXP_DIR,
    CommandLine,
    ConfigOption,
    ExpDirOption,
    JobOption,
    ModelOption,
    RoundOption,
    SeedOption,
    make_files_argument,
    split_overrides,
)
from istp_cli.errors import ConfigError, TextError

if TYPE_CHECKING:
    from istp_cli.steps.synthesis.synthesize import SynthesisRequest

AudioOutputArgument = Annotated[
    list[str] | None, make_files_argument(OUT="an audio file for one utterance, or a directory for a table.")
]
ReferenceOption = Annotated[
    str | None,
    typer.Option(metavar="WAV", help="The reference for voice and speaking rate. For a table, also a wav.scp."),
]
MetaListOption = Annotated[
    Path | None, typer.Option("--list", metavar="META_LST", help="A Seed-TTS list; OUT is then a directory.")
]
SpeedOption = Annotated[
    float | None, typer.Option(help="The speaking rate, instead of the reference's; 1 is the training speakers'.")
]


def synthesize_speech(
    context: typer.Context,
    arguments: AudioOutputArgument = None,
    text: Annotated[
        str | None, typer.Option(help="The text, or - for stdin. With a directory as OUT, a table of texts.")
    ] = None,
    units: Annotated[str | None, typer.Option(metavar="TABLE", help="Synthesize these units instead of text.")] = None,
    reference: ReferenceOption = None,
    meta_list: MetaListOption = None,
    round_name: RoundOption = None,
    model: ModelOption = None,
    speed: SpeedOption = None,
    seed: SeedOption = 0,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Synthesize text or units in a reference speaker's voice.

    Without OUT, it synthesizes the experiment's test lists.

    \b
    Example:
      istp synthesize --round best --text "Hello, world." --reference me.wav out.wav
    """
    from istp_cli.steps.synthesis import requests

    command = SynthesisCommand.parse(arguments, config_files, context, round_name, model, exp_dir, job, speed, seed)
    command.check_options({"--text": text, "--units": units}, reference, meta_list)
    if text is not None and has_audio_suffix(command.output):
        input_text = _read_input_text(text)
        command.run_requests(lambda channel: {"": requests.build_text_request(input_text, reference or "", channel)})
    elif text is not None:
        if not os.path.exists(re.sub(r"^ark[a-z,]*:", "", text)) and text != "-":  # noqa: PTH110
            raise ConfigError(
                f"{command.output} has no audio suffix, so --text must be a table. Name an output such as out.wav."
            )
        command.run_requests(lambda channel: requests.load_text_requests(text, reference or "", channel))
    elif units is not None:
        command.run_requests(lambda channel: requests.load_unit_requests(units, reference or "", channel), units)
    else:
        command.run_meta_list(meta_list, is_conversion=False)


def convert_voice(
    context: typer.Context,
    arguments: AudioOutputArgument = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="WAV", help="The source speech. With a directory as OUT, a data directory or a wav.scp."),
    ] = None,
    reference: ReferenceOption = None,
    meta_list: MetaListOption = None,
    round_name: RoundOption = None,
    model: ModelOption = None,
    speed: SpeedOption = None,
    seed: SeedOption = 0,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Convert speech to a reference speaker's voice.

    Without OUT, it converts the experiment's test lists.

    \b
    Example:
      istp convert --round best --source a.flac --reference me.wav out.wav
    """
    from istp_cli.steps.synthesis.requests import load_audio_requests

    command = SynthesisCommand.parse(arguments, config_files, context, round_name, model, exp_dir, job, speed, seed)
    command.check_options({"--source": source}, reference, meta_list)
    if source is not None:
        command.run_requests(lambda channel: load_audio_requests(source, reference or "", channel))
    else:
        command.run_meta_list(meta_list, is_conversion=True)


def has_audio_suffix(output: Path | None) -> bool:
    """Return whether `output` names an audio file, and not a directory."""
    from istp_cli.kaldi.sources import AUDIO_SUFFIXES

    return output is not None and output.suffix.lower() in AUDIO_SUFFIXES


def _read_input_text(text: str) -> str:
    if text == "-":
        try:
            text = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise TextError(
                "the text on stdin is not UTF-8. Convert it, for example with iconv -f GBK -t UTF-8."
            ) from None
    # pathlib raises on a text that is longer than the maximum file name.
    elif any(separator in text for separator in "./") and os.path.isfile(text):  # noqa: PTH113
        raise ConfigError(
            f"--text names the file {text}. Synthesize its content with --text - < FILE, "
            "or give an output directory if it is a table."
        )
    if not text.strip():
        raise TextError("--text is empty. Give the text to synthesize.")
    return text


@dataclass(frozen=True)
class SynthesisCommand:
    """The options that `synthesize` and `convert` have in common, and the work that depends only on them."""

    output: Path | None
    command_line: CommandLine
    context: typer.Context
    round_name: str | None
    model: Path | None
    exp_dir: Path
    job: str
    speed: float | None
    seed: int

    @classmethod
    def parse(cls, arguments: list[str] | None, config_files: list[Path] | None, *fields: Any) -> "SynthesisCommand":
        """Parse the positional arguments.

        Args:
            arguments: At most one output, and config overrides.
            config_files: The values of --config.
            fields: The values of the remaining fields, from `context` on.
        """
        outputs, overrides = split_overrides(arguments)
        if len(outputs) > 1:
            raise ConfigError(f"unexpected arguments: {' '.join(outputs)}. Give one output, and put a text in quotes.")
        return cls(Path(outputs[0]) if outputs else None, CommandLine.parse(overrides, config_files), *fields)

    def check_options(self, inputs: dict[str, str | None], reference: str | None, meta_list: Path | None) -> None:
        """Reject incompatible options.

        Args:
            inputs: The command's input options by name, such as {"--text": ...}.
            reference: The value of --reference.
            meta_list: The value of --list.
        """
        input_names = [name for name, value in (inputs | {"--list": meta_list}).items() if value is not None]
        uses_lists = input_names in ([], ["--list"])
        if len(input_names) != (self.output is not None) or (reference is None) != uses_lists:
            raise ConfigError(
                f"give {' or '.join(inputs)} with --reference and an output; or --list and an output directory; "
                "or none of them, for the experiment's lists."
            )
        if self.model and (self.round_name is not None or not input_names):
            raise ConfigError("--model requires an output, and cannot be combined with --round.")
        if not input_names and (self.speed is not None or self.seed):
            raise ConfigError("--speed and --seed require an output. The experiment's lists use generation.seed.")

    def run_meta_list(self, meta_list: Path | None, is_conversion: bool) -> None:
        """Generate the speech of a Seed-TTS list.

        Args:
            meta_list: The list, or None for the experiment's lists.
            is_conversion: Whether to convert each row's source audio instead of synthesizing its text.
        """
        from istp_cli.kaldi.meta_list import read_meta_list
        from istp_cli.pipeline.sharding import Job
        from istp_cli.steps.synthesis.generate import synthesize_test_lists
        from istp_cli.steps.synthesis.requests import build_list_requests

        if meta_list is None:
            round_index = resolve_round_index(self.round_name, self.exp_dir)
            experiment = self.command_line.load_experiment(self.exp_dir)
            synthesize_test_lists(experiment, round_index, is_conversion, Job.parse(self.job))
        elif requests := build_list_requests(read_meta_list(meta_list), is_conversion):
            self.run_requests(lambda _: requests)
        else:
            raise ConfigError(f"no row of {meta_list} has a source to convert. Name one in a fifth column.")

    def run_requests(
        self, load_requests: Callable[[int | None], dict[str, "SynthesisRequest"]], unit_table: str | None = None
    ) -> None:
        """Generate speech into `output`.

        Args:
            load_requests: Returns the requests by key, given `audio.channel`.
            unit_table: The value of --units, whose tokenizer must match the de-tokenizer's.
        """
        from istp_cli.kaldi.audio_files import check_audio_output_path
        from istp_cli.pipeline.sharding import Job
        from istp_cli.steps.synthesis.generate import load_synthesizer
        from istp_cli.steps.synthesis.requests import get_unit_table_origin
        from istp_cli.steps.synthesis.synthesize import SynthesisOptions, synthesize_to_directory, synthesize_to_file

        assert self.output is not None
        model = select_model(self.context, self.model, self.round_name)
        requests = load_requests(self.command_line.get_audio_channel(model, self.exp_dir))
        job = Job.parse(self.job)
        is_single_file = has_audio_suffix(self.output)
        if is_single_file:
            check_audio_output_path(self.output)
            if len(requests) > 1:
                raise ConfigError(f"cannot write {len(requests)} utterances to {self.output}. Name a directory.")
        if model:
            from istp_cli.inference.synthesis import Synthesizer

            synthesizer = Synthesizer(model, self.command_line.config_files, self.command_line.overrides)
        else:
            experiment, tokenizer = resolve_tokenizer(self.round_name, self.exp_dir, self.command_line, "--model DIR")
            synthesizer = load_synthesizer(experiment, tokenizer)
        tokenizer_id, from_text = get_unit_table_origin(unit_table) if unit_table else (None, False)
        if tokenizer_id:
            synthesizer.metadata.check_tokenizer_match(synthesizer.model_dir, tokenizer_id, unit_table)
        options = SynthesisOptions(self.speed, self.seed, from_text)
        if is_single_file:
            synthesize_to_file(synthesizer, next(iter(requests.values())), self.output, options)
        else:
            synthesize_to_directory(synthesizer, requests, self.output, options, job)
