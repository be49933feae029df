"""Directories of audio files."""

import os
from collections.abc import Iterator
from pathlib import Path

from istp_cli.kaldi.corpora.records import CorpusRecord
from istp_cli.kaldi.sources import AUDIO_SUFFIXES, make_key

_AUDIO_ENDINGS = tuple(AUDIO_SUFFIXES)


def list_files(root: Path) -> Iterator[str]:
    """Yield the files under `root`, relative to it. Hidden ones are skipped, such as macOS's `._a.wav`."""

    def raise_error(error: OSError) -> None:
        raise error

    visited_directories = set()
    for directory, subdirectories, filenames in os.walk(root, onerror=raise_error, followlinks=True):
        # Symlinks can form a cycle.
        if (resolved_directory := os.path.realpath(directory)) in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(resolved_directory)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        prefix = "".join(f"{name}/" for name in Path(directory).relative_to(root).parts)
        yield from (prefix + name for name in sorted(filenames) if not name.startswith("."))


def is_audio_filename(name: str) -> bool:
    """Return whether `name` ends in the suffix of an audio format, in either case."""
    return name.lower().endswith(_AUDIO_ENDINGS)


def make_file_records(root: Path, relative_path: str, speaker_subdirectories: bool) -> list[CorpusRecord]:
    """Return the record of one file. Its key is its stem, or else includes its directories, and then its suffix.

    Args:
        root: The absolute path of the corpus.
        relative_path: The file, relative to `root`.
        speaker_subdirectories: Use the name of the direct subdirectory of `root` as the speaker ID.
    """
    *directories, filename = make_key(relative_path).split("/")
    stem = filename.rpartition(".")[0]
    keys = (stem, "-".join([*directories, stem]), "-".join([*directories, filename]))
    speaker = directories[0] if speaker_subdirectories and directories else ""
    # Kaldi's sort order requires each key to start with its speaker ID.
    candidates = tuple(key if key.startswith(speaker) else f"{speaker}-{key}" for key in keys)
    source = f"{root}/{relative_path}"
    return [CorpusRecord(candidates, source, source, speaker=speaker)]
