"""Reject validation and test sets whose audio is also in the training data."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from istp_cli.kaldi.data_dir import load_utterances
from istp_cli.pipeline.leakage import check_leakage
from script import run_script


def main(
    train_sets: list[Path],
    held_out: Annotated[list[Path], typer.Option(help="A validation or test directory; may be repeated.")],
    channel: Annotated[int | None, typer.Option(help="The config's audio.channel.")] = None,
) -> None:
    """Fail if a held-out utterance shares audio with one of the TRAIN_SETS."""
    check_leakage(
        chain.from_iterable(load_utterances(directory, channel) for directory in dict.fromkeys(train_sets)),
        [utterance for directory in dict.fromkeys(held_out) for utterance in load_utterances(directory, channel)],
    )


if __name__ == "__main__":
    run_script(main)
