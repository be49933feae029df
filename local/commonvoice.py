"""Converts Common Voice to a Kaldi data directory."""

import math
from collections.abc import Collection, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Annotated

import typer

from corpus import Entry, read_utf8, save_entries, shuffle_by_hash
from istp_cli.utils.keys import group_keys_by_value
from manifests import make_utterance_key
from script import CorpusError, logger, require_path, run_script
from splits import select_hours

LANGUAGE_BY_LOCALE = {"zh-CN": "zh", "zh-TW": "zh"}
REQUIRED_COLUMNS = ("client_id", "path", "sentence")
# A client_id is a hash of 128 characters, too long for a key prefix.
SPEAKER_ID_LENGTH = 16


def read_rows(tsv_path: Path) -> Iterator[tuple[str, ...]]:
    """Yield the REQUIRED_COLUMNS of each row of `tsv_path`."""
    # Common Voice does not quote its fields, so a CSV parser would join the rows after an unbalanced quote.
    header, *lines = read_utf8(tsv_path).split("\n")
    columns = header.split("\t")
    if missing_columns := [name for name in REQUIRED_COLUMNS if name not in columns]:
        raise CorpusError(
            f"{tsv_path}:1: the header has no column {missing_columns[0]}. Use the TSV file of the release, unedited."
        )
    indices = [columns.index(name) for name in REQUIRED_COLUMNS]
    for line_number, line in enumerate(lines, 2):
        if not line.strip():
            continue
        fields = line.split("\t")
        if len(fields) <= max(indices) or not all(fields[index].strip() for index in indices[:2]):
            raise CorpusError(
                f"{tsv_path}:{line_number}: expected tab-separated values for {', '.join(REQUIRED_COLUMNS)}. "
                "Correct the line, or unpack the corpus again."
            )
        yield tuple(fields[index].strip() for index in indices)


def read_entries(corpus_dir: Path, split: str, language: str | None = None) -> list[Entry]:
    """Read the clips of one split that have both audio and a sentence.

    Args:
        corpus_dir: One language's directory, which contains clips/ and the TSV files.
        split: Such as train, dev or test.
        language: The utt2lang value; by default derived from the directory's name.
    """
    tsv_path = require_path(
        corpus_dir / f"{split}.tsv", f"one language of Common Voice, which contains clips/ and {split}.tsv"
    )
    locale = corpus_dir.resolve().name
    language = language or LANGUAGE_BY_LOCALE.get(locale, locale)
    clips_directory = corpus_dir / "clips"
    clip_names = {path.name for path in clips_directory.glob("*")}
    entries = []
    skipped_clips = []
    for client_id, clip_name, sentence in read_rows(tsv_path):
        # The first release lists its clips without their suffix.
        audio = clips_directory / (clip_name if "." in clip_name else f"{clip_name}.mp3")
        if sentence and audio.name in clip_names:
            speaker = client_id[:SPEAKER_ID_LENGTH]
            entries.append(Entry(make_utterance_key(speaker, audio.stem), audio, sentence, speaker, language))
        else:
            skipped_clips.append(clip_name)
    if not entries:
        raise CorpusError(
            f"no row of {tsv_path} has both a sentence and a file in {clips_directory}. Unpack the corpus."
        )
    if skipped_clips:
        logger.warning(
            f"{tsv_path}: skipped {len(skipped_clips)} rows with no audio file or no sentence, "
            f"such as {skipped_clips[0]}"
        )
    return entries


def sample_clips(
    entries: list[Entry],
    max_speaker_clips: int | None = None,
    max_hours: float = math.inf,
    excluded_speakers: Collection[str] = (),
) -> list[Entry]:
    """Return a deterministic sample in round-robin speaker order, so that any prefix has as many speakers as possible.

    Args:
        entries: The clips to sample from.
        max_speaker_clips: The limit on each speaker's clips.
        max_hours: The sample ends with the clip that reaches this duration.
        excluded_speakers: Speakers to omit, such as those of a held-out set.
    """
    entries_by_key = {entry.key: entry for entry in entries if entry.speaker not in excluded_speakers}
    speaker_keys = group_keys_by_value({key: entry.speaker for key, entry in entries_by_key.items()})
    queues = [shuffle_by_hash(speaker_keys[speaker])[:max_speaker_clips] for speaker in shuffle_by_hash(speaker_keys)]
    keys = [key for cycle in zip_longest(*queues) for key in cycle if key is not None]
    if max_hours < math.inf:
        keys = list(select_hours((entries_by_key[key].to_utterance() for key in keys), max_hours))
    return [entries_by_key[key] for key in keys]


def main(
    corpus_dir: Path,
    split: str,
    data_dir: Path,
    hours: Annotated[float, typer.Option(min=0, help="Keep at most this many hours.")] = math.inf,
    speaker_clips: Annotated[int | None, typer.Option(min=1, help="Keep at most this many clips per speaker.")] = None,
) -> None:
    """Prepare SPLIT of Common Voice, such as train or dev. CORPUS_DIR is one language's directory, such as en/."""
    save_entries(sample_clips(read_entries(corpus_dir, split), speaker_clips, hours), data_dir)


if __name__ == "__main__":
    run_script(main)
