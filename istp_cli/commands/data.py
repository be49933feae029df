"""Commands that create and validate data directories."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from istp_cli.commands.options import JsonOption
from istp_cli.errors import ConfigError

if TYPE_CHECKING:
    from istp_cli.kaldi.validation_report import ValidationReport

CORPUS_HELP = "a directory of audio files, a lhotse or NeMo manifest, or Parquet or WebDataset shards."


def validate_data(
    data_dir: Annotated[Path, typer.Argument(metavar="DATA", help=f"A Kaldi data directory; or {CORPUS_HELP}")],
    fix: Annotated[
        bool, typer.Option("--fix", help="Drop unusable utterances. The original tables go to .backup/.")
    ] = False,
    decode: Annotated[bool, typer.Option("--decode", help="Decode all audio, even of a large corpus.")] = False,
    channel: Annotated[int | None, typer.Option(min=0, help="The config's audio.channel, if you set it.")] = None,
    lexicon: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The config's data.lexicon, if you set it.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Report a corpus's problems, counts, hours and sample rates.

    \b
    Example:
      istp validate --fix data/train
    """
    from istp_cli.kaldi.corpora.detection import open_corpus
    from istp_cli.kaldi.corpora.validate import validate_corpus
    from istp_cli.kaldi.validate import validate_data_dir
    from istp_cli.text.characters import find_unreadable_characters

    check_transcript = find_unreadable_characters
    options = "--decode " if decode else ""
    if channel is not None:
        options += f"--channel {channel} "
    if lexicon:
        from istp_cli.text.frontend import Frontend
        from istp_cli.text.lexicon import read_lexicon

        check_transcript = Frontend(read_lexicon(lexicon)).find_unreadable_characters
        options += f"--lexicon {shlex.quote(str(lexicon))} "
    corpus = open_corpus(data_dir, channel, split_supervisions=True)
    if corpus is None:
        report = validate_data_dir(data_dir, fix, channel, decode, check_transcript)
    elif fix:
        raise ConfigError(
            f"--fix edits only Kaldi data directories, and {data_dir} is not one.\n"
            f"Convert it, without its unusable utterances, with: istp prepare {shlex.quote(str(data_dir))} DATA_DIR"
        )
    else:
        report = validate_corpus(corpus, decode, check_transcript)
    _print_report(report, as_json, options)


def prepare_data(
    source: Annotated[Path, typer.Argument(metavar="CORPUS", help=f"The input: {CORPUS_HELP}")],
    data_dir: Annotated[Path, typer.Argument(metavar="DATA_DIR", help="The data directory to write.")],
    text: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of transcripts: a file name, then its text.")
    ] = None,
    speaker_directories: Annotated[
        bool, typer.Option("--speaker-folders", help="Each subdirectory of CORPUS holds one speaker.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Create a data directory from audio files, a manifest or shards.

    Audio files may have their transcripts beside them, as .txt or .lab.

    \b
    Example:
      istp prepare recordings data/mine --speaker-folders
    """
    from istp_cli.kaldi.prepare import prepare_data_dir
    from istp_cli.kaldi.validate import validate_data_dir
    from istp_cli.text.characters import find_unreadable_characters

    prepare_data_dir(source, data_dir, text, speaker_directories)
    _print_report(validate_data_dir(data_dir, find_unreadable_characters=find_unreadable_characters), as_json)


def _print_report(report: "ValidationReport", as_json: bool, options: str = "") -> None:
    typer.echo(json.dumps(report.to_dict()) if as_json else report.format_summary())
    if findings := report.format_findings(options):
        typer.echo(findings, err=True)
    if not report.is_valid:
        raise typer.Exit(1)
