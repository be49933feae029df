"""Warn, before any features are computed, of languages with too little training speech."""

from pathlib import Path
from typing import Annotated

import typer

from istp_cli.kaldi.data_dir import DataDir
from istp_cli.metrics.round_selection import MIN_TRAINING_HOURS
from istp_cli.steps.prepare.check_training_data import warn_of_insufficient_speech
from istp_cli.text.language import resolve_utt2lang
from script import run_script
from splits import select_hours


def main(
    train_set: Path, channel: Annotated[int | None, typer.Option(help="The config's audio.channel.")] = None
) -> None:
    """Warn of each language of TRAIN_SET with too little speech to train from scratch."""
    data = DataDir.load(train_set, channel)
    languages = resolve_utt2lang(data.utt2spk, data.utt2lang, data.text)
    durations_s: dict[str, float] = {}
    for language in set(languages.values()):
        utterances = (utterance for utterance in data.utterances if languages[utterance.key] == language)
        durations_s |= select_hours(utterances, MIN_TRAINING_HOURS)
    warn_of_insufficient_speech(durations_s, languages)


if __name__ == "__main__":
    run_script(main)
