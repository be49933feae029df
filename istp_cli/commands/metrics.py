"""Commands that compute a metric on any tokenizer's unit tables."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from istp_cli.commands.options import JsonOption, UnitTableArgument
from istp_cli.errors import ConfigError, TableError
from istp_cli.metrics.error_context import add_table_names

Utt2SpkOption = Annotated[
    Path | None, typer.Option(help="Each utterance's speaker. The bootstrap then resamples speakers, not utterances.")
]


def score_agreement(
    reference: Annotated[str, typer.Argument(metavar="REF", help="The references: a text file, ark:FILE or scp:FILE.")],
    hypothesis: Annotated[str, typer.Argument(metavar="HYP", help="The hypotheses, in any order.")],
    utt2spk: Utt2SpkOption = None,
    as_json: JsonOption = False,
) -> None:
    """Corpus WER and BLEU-4 of one table against another, joined by key.

    \b
    Example:
      istp eval agreement speech_units.txt text_units.txt
    """
    from istp_cli.kaldi.table_reader import read_tokens
    from istp_cli.kaldi.tables import read_table
    from istp_cli.metrics.agreement import agreement

    references = read_tokens(reference)
    hypotheses = read_tokens(hypothesis)
    speakers = read_table(utt2spk) if utt2spk else None
    with add_table_names(reference, hypothesis, utt2spk):
        print_metrics(agreement(references, hypotheses, speakers).to_dict(), as_json)


def score_consistency(
    units: UnitTableArgument,
    text: Annotated[Path, typer.Option(help="The transcripts. Utterances with equal text form a group.")],
    utt2spk: Annotated[
        Path | None, typer.Option(help="Each utterance's speaker. UED then compares only different speakers.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """UED and SelfBLEU-4 between the units of utterances with the same text.

    \b
    Example:
      istp eval consistency units.txt --text data/test/text --utt2spk data/test/utt2spk
    """
    from istp_cli.kaldi.table_reader import read_tokens
    from istp_cli.kaldi.tables import read_table
    from istp_cli.metrics.consistency import consistency

    tokens = read_tokens(units)
    transcripts = read_table(text, allow_empty=True)
    speakers = read_table(utt2spk) if utt2spk else None
    with add_table_names(units, text, utt2spk):
        print_metrics(consistency(tokens, transcripts, speakers).to_dict(), as_json)


def score_bitrate(
    units: UnitTableArgument,
    data_dir: Annotated[
        Path | None, typer.Option("--data", metavar="DATA_DIR", help="The data directory, for durations and speakers.")
    ] = None,
    utt2dur: Annotated[
        Path | None, typer.Option(help="Each utterance's duration in seconds, instead of --data.")
    ] = None,
    utt2spk: Utt2SpkOption = None,
    num_units: Annotated[
        int | None, typer.Option(min=1, help="The vocabulary size. [default: the largest unit plus one]")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Bitrate of the deduplicated units, by their entropy and by the vocabulary size.

    \b
    Example:
      istp eval bitrate units.txt --data data/test
    """
    from istp_cli.kaldi.table_reader import read_tokens
    from istp_cli.kaldi.tables import read_table
    from istp_cli.metrics.bitrate import bitrate

    if bool(data_dir) == bool(utt2dur):
        raise ConfigError("the bitrate needs durations from one source. Give either --data DATA_DIR or --utt2dur FILE.")
    tokens = read_tokens(units)
    durations = _read_utt2dur(utt2dur) if utt2dur else {}
    speakers = None
    if data_dir:
        from istp_cli.kaldi.audio import read_durations
        from istp_cli.kaldi.data_dir import DataDir

        # Durations do not depend on the channel, and selecting one admits two-channel calls.
        dataset = DataDir.load(data_dir, channel=0)
        durations = read_durations(utterance for utterance in dataset.utterances if utterance.key in tokens)
        speakers = dataset.utt2spk
    if utt2spk:
        speakers = read_table(utt2spk)
    with add_table_names(units, data_dir, utt2dur, utt2spk):
        print_metrics(bitrate(tokens, durations, speakers, num_units).to_dict(), as_json)


def score_abx(
    units: UnitTableArgument,
    alignments: Annotated[str, typer.Option(metavar="TABLE", help="One phone label per 10 ms.")],
    utt2spk: Annotated[Path, typer.Option(help="Each utterance's speaker.")],
    silence_labels: Annotated[
        list[str] | None,
        typer.Option(
            "--silence", metavar="LABEL", help="A non-speech label; repeatable. [default: sil, sp, spn, nsn, <eps>]"
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Triphone ABX error rate, across and within speakers.

    UNITS must hold one unit per frame.

    \b
    Example:
      istp eval abx units.txt --alignments phones.ali --utt2spk data/test/utt2spk
    """
    from istp_cli.kaldi.table_reader import read_tokens
    from istp_cli.kaldi.tables import read_table
    from istp_cli.metrics.abx import SILENCE_LABELS, compute_abx

    tokens = read_tokens(units)
    phone_labels = read_tokens(alignments)
    speakers = read_table(utt2spk)
    with add_table_names(units, alignments, utt2spk):
        print_metrics(compute_abx(tokens, phone_labels, speakers, silence_labels or SILENCE_LABELS).to_dict(), as_json)


def print_metrics(values: Mapping[str, Any], as_json: bool, scope: str = "", indent: str = "") -> None:
    """Print metrics with their confidence intervals.

    Args:
        values: The values by metric key, and their "intervals".
        as_json: Whether to print one JSON object instead of one line per metric.
        scope: The kind of evaluation, where the metric registry has a separate entry for it.
        indent: The prefix of each line.
    """
    if as_json:
        typer.echo(json.dumps(values))
        return
    from istp_cli.metrics.formatting import format_scores

    for line in format_scores(values, scope):
        typer.echo(indent + line)


def _read_utt2dur(path: Path) -> dict[str, float]:
    from istp_cli.kaldi.tables import read_table

    durations = {}
    for key, value in read_table(path).items():
        try:
            durations[key] = float(value)
        except ValueError:
            raise TableError(f"{path}: utterance {key} has the duration {value!r}. Give it in seconds.") from None
    return durations
