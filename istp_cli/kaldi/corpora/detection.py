"""Recognizing a corpus from its path or pattern, and choosing its reader."""

# A pattern may be absolute, which Path.glob does not accept.
# ruff: noqa: PTH207

import glob
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from istp_cli.errors import TableError
from istp_cli.kaldi.corpora.audio_directory import is_audio_filename, list_files, make_file_records
from istp_cli.kaldi.corpora.corpus import ContainerCorpus, CorpusReader, ListedCorpus
from istp_cli.kaldi.corpora.manifests import MANIFEST_SUFFIXES, RowParser, read_manifest_rows
from istp_cli.kaldi.corpora.parquet import read_parquet_records
from istp_cli.kaldi.corpora.webdataset import read_tar_records
from istp_cli.kaldi.decoding.embedded import PARQUET_SUFFIXES, TAR_SUFFIXES
from istp_cli.kaldi.formats.unit_records import import_pyarrow
from istp_cli.kaldi.sources import AUDIO_SUFFIXES

logger = logging.getLogger(__name__)

_SPECIFIER_PREFIX = re.compile(r"(ark|scp)(,[a-z]+)*:")
_PATTERN_SYNTAX = re.compile(r"[*?[]|\{.*}")
# Where `istp prepare` unpacks a shard. Its DATA_DIR may be inside the directory of shards.
_UNPACKED_AUDIO_PATH = re.compile(r"(^|/)audio/[^/]+-[0-9a-f]{12}/[^/]+$")
_CORPUS_SUFFIXES = (*MANIFEST_SUFFIXES, *PARQUET_SUFFIXES, *TAR_SUFFIXES)


class AudioFileCorpus(ListedCorpus):
    """Audio files under the directory `root`, which may have transcripts beside them.

    Args:
        name: The input as the user named it.
        channel: The zero-based channel to read from multichannel recordings.
        root: The absolute path of the directory.
        list_paths: Returns the paths of the files, relative to `root`. Other files than audio are skipped.
        speaker_subdirectories: Use the name of each direct subdirectory of `root` as a speaker ID.
    """

    def __init__(
        self,
        name: str,
        channel: int | None,
        root: Path,
        list_paths: Callable[[], Iterable[str]],
        speaker_subdirectories: bool,
    ) -> None:
        def read_rows() -> Iterator[RowParser]:
            paths = filter(is_audio_filename, list_paths())
            return (partial(make_file_records, root, path, speaker_subdirectories) for path in paths)

        super().__init__(name, channel, read_rows)
        self.root = root


def open_corpus(
    data: str | Path,
    channel: int | None = None,
    split_supervisions: bool = False,
    speaker_subdirectories: bool = False,
    ignore_wav_scp: bool = False,
) -> CorpusReader | None:
    """Return the corpus that `data` names, or None if it is a Kaldi input or one audio file.

    Args:
        data: A directory of audio files or of shards, a manifest, a shard, or a brace or glob pattern of such files.
        channel: The zero-based channel to read from multichannel recordings whose records select none.
        split_supervisions: Read each supervision of a lhotse cut as a labeled utterance, instead of the cut.
        speaker_subdirectories: Use the name of each direct subdirectory of an audio directory as a speaker ID.
        ignore_wav_scp: Search a directory for audio files or shards even if it has a wav.scp.
    """
    name = str(data)
    path = Path(name)
    if _SPECIFIER_PREFIX.match(name) or (not ignore_wav_scp and os.path.lexists(path / "wav.scp")):
        return None
    if path.is_dir():
        shard_paths = _find_shards(path)
        if shard_paths:
            return _open_containers(name, channel, shard_paths)
        return AudioFileCorpus(name, channel, path.resolve(), partial(list_files, path), speaker_subdirectories)
    paths = expand_pattern(name)
    if len(paths) > 1 or paths != [path]:
        if all(is_audio_filename(path.name) for path in paths):
            root = Path(os.path.commonpath([path.absolute().parent for path in paths]))
            relative_paths = [str(path.absolute().relative_to(root)) for path in paths]
            return AudioFileCorpus(name, channel, root, lambda: relative_paths, speaker_subdirectories)
    elif not _has_suffix(path, _CORPUS_SUFFIXES):
        return None
    if all(_has_suffix(path, MANIFEST_SUFFIXES) for path in paths):
        read_rows = partial(read_manifest_rows, split_supervisions=split_supervisions)
        return ListedCorpus(name, channel, lambda: chain.from_iterable(map(read_rows, paths)))
    return _open_containers(name, channel, paths)


def expand_pattern(name: str) -> list[Path]:
    """Return the files that the brace or glob pattern `name` matches. Any other name is returned as it is."""
    if not _PATTERN_SYNTAX.search(name) or os.path.lexists(name):
        return [Path(name)]
    from braceexpand import braceexpand

    try:
        patterns = list(braceexpand(name, escape=False))
    except ValueError:
        # Unbalanced braces are part of the name.
        patterns = [name]
    paths: list[str] = []
    for pattern in patterns:
        # The existing directories are literal, even if their names have brackets.
        directory = next((parent for parent in Path(pattern).parents if parent.is_dir()), Path())
        escaped_pattern = os.path.join(glob.escape(str(directory)), Path(pattern).relative_to(directory))  # noqa: PTH118
        matches = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(escaped_pattern, recursive=True))
        if not matches and (len(patterns) > 1 or "*" in name):
            raise TableError(f"{name}: no file matches {pattern}. Check the pattern, and that every shard is present.")
        paths += matches
    return list(dict.fromkeys(map(Path, paths or [name])))


def _find_shards(directory: Path) -> list[Path]:
    """Return the shards under `directory`, or none if it has audio files, which take precedence."""
    shard_paths = []
    has_audio = False
    has_unpacked_audio = False
    for name in list_files(directory):
        if name.lower().endswith((*PARQUET_SUFFIXES, *TAR_SUFFIXES)):
            shard_paths.append(directory / name)
        elif _UNPACKED_AUDIO_PATH.search(name):
            has_unpacked_audio = True
        elif is_audio_filename(name):
            has_audio = True
    if has_audio and shard_paths:
        logger.warning(
            f"{directory} has audio files, so its {len(shard_paths)} tar or Parquet files, such as {shard_paths[0]}, "
            "are not read. To read those instead, name them with a pattern such as '*.tar'."
        )
    if not (has_audio or has_unpacked_audio or shard_paths):
        raise TableError(
            f"{directory} contains no audio files or shards, and has no wav.scp.\n"
            f"The recognized suffixes are {', '.join(sorted(AUDIO_SUFFIXES))}, .parquet and .tar. "
            "For a manifest, name the file itself."
        )
    if has_audio:
        return []
    # Parquet files beside tar shards are their metadata, or a unit table.
    return [path for path in shard_paths if _has_suffix(path, TAR_SUFFIXES)] or shard_paths


def _open_containers(name: str, channel: int | None, paths: list[Path]) -> CorpusReader:
    if missing_path := next((path for path in paths if not path.is_file()), None):
        raise TableError(f"{missing_path} is not a file. Check the path.")
    if all(_has_suffix(path, TAR_SUFFIXES) for path in paths):
        return ContainerCorpus(name, channel, paths, read_tar_records)
    if all(_has_suffix(path, PARQUET_SUFFIXES) for path in paths):
        import_pyarrow(name)
        return ContainerCorpus(name, channel, paths, read_parquet_records)
    suffixes = ", ".join(sorted({path.suffix or "no suffix" for path in paths}))
    raise TableError(f"{name} matches {suffixes}. Make it match only audio files, manifests, .parquet or .tar.")


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)
