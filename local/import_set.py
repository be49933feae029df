"""Imports a user's data directories and corpora as sets of the recipe. The sources are not modified."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from corpus import SYNTHETIC_MARKER, save_set
from istp_cli.kaldi.corpora.detection import open_corpus
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.prepare import UNPACKED_AUDIO_DIRECTORY, convert_corpus
from istp_cli.kaldi.shards import shard_audio
from istp_cli.pipeline.leakage import find_leaks
from istp_cli.text.language import infer_language
from script import CorpusError, logger, run_script
from splits import sample_hours, split_held_out


def load_with_languages(source: Path, channel: int | None, audio_dir: Path) -> DataDir:
    """Load a source, and infer utt2lang if it is missing.

    Args:
        source: A data directory, or a corpus in another format.
        channel: The config's audio.channel.
        audio_dir: Where audio inside tar or Parquet shards is unpacked.
    """
    corpus = open_corpus(source, channel, split_supervisions=True)
    data = convert_corpus(corpus, audio_dir) if corpus else DataDir.load(source, channel)
    if data.text is None and data.phones is None:
        hint = "istp prepare --text adds them from a table." if corpus else "Add a text table, or a phones table."
        raise CorpusError(f"{source} has no transcripts. {hint}")
    if data.utt2lang is not None:
        return data
    text = data.text or {}
    return dataclasses.replace(data, utt2lang={key: infer_language(text.get(key, "")) for key in data.utt2spk})


def drop_leaked_utterances(held_out: DataDir, train: DataDir, role: str) -> DataDir:
    """Return the `role` set `held_out` without the utterances whose audio is also in `train`."""
    leaks = find_leaks(train.utterances, held_out.utterances)
    if not leaks:
        return held_out
    if len(leaks) == len(held_out):
        raise CorpusError(
            f"every utterance that was split off for the {role} set is also in training: {leaks[0].describe()}.\n"
            "Remove the duplicates from the corpus, or give --valid_set and --test_sets."
        )
    logger.warning(f"Dropped {len(leaks)} {role} utterances that are also in training, such as {leaks[0].describe()}")
    return held_out.subset(held_out.utt2spk.keys() - {leak.held_out.key for leak in leaks})


def main(
    sources: list[Path],
    data_dir: Path,
    valid: Annotated[Path | None, typer.Option(help="Split a validation set off, into this directory.")] = None,
    test: Annotated[Path | None, typer.Option(help="Split a test set off, into this directory.")] = None,
    hours: Annotated[float | None, typer.Option(help="Sample this many hours for DATA_DIR.")] = None,
    channel: Annotated[int | None, typer.Option(help="The config's audio.channel.")] = None,
) -> None:
    """Merge the SOURCES into DATA_DIR, with utt2lang, absolute paths, and piped or segmented audio cut into shards."""
    held_out_dirs = {role: output_dir for role, output_dir in [("test", test), ("validation", valid)] if output_dir}
    sources = list(dict.fromkeys(source.resolve() for source in sources))
    for output_dir in (data_dir, *held_out_dirs.values()):
        if output_dir.resolve() in sources:
            raise CorpusError(f"{output_dir} is also a source. Name a new directory to write.")
    audio_dir = data_dir.parent / "local" / UNPACKED_AUDIO_DIRECTORY
    data = DataDir.merge([load_with_languages(source, channel, audio_dir) for source in sources])

    held_out_keys = split_held_out(data.utt2spk, data.utt2lang or {}, list(held_out_dirs))
    remaining_data = data.subset(set(data.utt2spk).difference(*held_out_keys.values()))
    sets = {
        held_out_dirs[role]: drop_leaked_utterances(data.subset(keys), remaining_data, role)
        for role, keys in held_out_keys.items()
    }
    sets[data_dir] = remaining_data if hours is None else sample_hours(remaining_data, hours)
    is_synthetic = any((source / SYNTHETIC_MARKER).exists() for source in sources)
    for output_dir, subset in sets.items():
        save_set(shard_audio(subset, output_dir.parent / "local" / "shards"), output_dir, is_synthetic)


if __name__ == "__main__":
    run_script(main)
