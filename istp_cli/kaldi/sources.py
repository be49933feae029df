"""The values of wav.scp (files, ark offsets and commands): path resolution and fingerprints."""

# Paths stay strings here: pathlib would dominate the time on a million entries.
# ruff: noqa: PTH110, PTH111, PTH112, PTH113, PTH116, PTH117, PTH118, PTH120

import hashlib
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from istp_cli.kaldi.utterance import Utterance

AUDIO_SUFFIXES = {
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64"),
    *(".m4a", ".mp4", ".aac", ".webm", ".mka", ".wma", ".amr"),
}
# 16-bit mono at 16 kHz.
WAV_BYTES_PER_SECOND = 32000
_INVALID_KEY_CHARACTERS = re.compile(r"[\s\0\ud800-\udfff]+")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\\.|[^\s|;&<>()'"\\])+""")


def make_key(name: str) -> str:
    """Convert a file's `name` to a table key, replacing whitespace and undecodable bytes with `_`."""
    return _INVALID_KEY_CHARACTERS.sub("_", name)


def get_file_version(path: str) -> tuple[int, int]:
    """Return the size in bytes and the mtime in nanoseconds of the file `path`, or zeros if it is missing."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 0, 0
    return status.st_size, status.st_mtime_ns


def is_command(source: str) -> bool:
    """Return whether `source`, a value of wav.scp, is a shell command."""
    return source.endswith("|")


def split_ark_offset(source: str) -> tuple[str, int | None]:
    """Split `path:offset`. The offset is None for an ordinary file, even if its name has that form.

    Args:
        source: A value of wav.scp that is not a command.
    """
    path, separator, offset = source.rpartition(":")
    if separator and offset.isdecimal() and not os.path.exists(source):
        return path, int(offset)
    return source, None


class SourceResolver:
    """Makes sources independent of the working directory.

    A relative path is resolved against the working directory, as in Kaldi. If it does not exist there, it is resolved
    against the table's directory and that directory's ancestors, where the match must be unique.

    Args:
        table_dir: The directory of wav.scp, or of a manifest.
        prefer_table_dir: Try `table_dir` before the working directory, as suits a manifest beside its audio.
    """

    def __init__(self, table_dir: Path, prefer_table_dir: bool = False) -> None:
        cwd = str(Path.cwd())
        self._preferred_dirs = [str(table_dir.resolve()), cwd] if prefer_table_dir else [cwd]
        directories = [table_dir.resolve(), *table_dir.resolve().parents, *table_dir.absolute().parents]
        self._base_dirs = list(
            dict.fromkeys([*self._preferred_dirs, *(str(directory.resolve()) for directory in directories)])
        )
        self._base_dirs_by_parent: dict[str, list[str]] = {}

    def resolve_source(self, source: str) -> str:
        """Return `source` as an absolute path, or as a command with a `cd`. An ambiguous path raises `ValueError`."""
        if is_command(source):
            for word in [] if source.startswith("cd ") else _find_path_arguments(source):
                if not os.path.isabs(word) and (base_dir := self._find_base_dir(word)):
                    return f"cd {shlex.quote(base_dir)} && {source}"
            return source
        if len(source) > 2 and source[0] == source[-1] and source[0] in "'\"":
            source = source[1:-1]
        source = os.path.expanduser(source)
        if source.startswith("/"):
            return source
        base_dir = self._find_base_dir(source) or self._find_base_dir(split_ark_offset(source)[0])
        return os.path.join(base_dir or self._preferred_dirs[0], source)

    def resolve_file(self, path: str) -> str:
        """Return the absolute form of a manifest's audio `path`. A command or a URL raises `ValueError`."""
        source = "" if "://" in path or is_command(path) else self.resolve_source(path)
        if not source or is_command(source):
            raise ValueError(f"{path!r} is not a local file; URLs are not fetched, and commands run only from wav.scp")
        return source

    def _find_base_dir(self, path: str) -> str | None:
        parent = os.path.dirname(path)
        if parent not in self._base_dirs_by_parent:
            self._base_dirs_by_parent[parent] = [base for base in self._base_dirs if os.path.isdir(f"{base}/{parent}")]
        base_dirs_by_inode: dict[int, str] = {}
        for base_dir in self._base_dirs_by_parent[parent]:
            with suppress(OSError):
                base_dirs_by_inode.setdefault(os.stat(f"{base_dir}/{path}").st_ino, base_dir)
                if base_dir in self._preferred_dirs:
                    break
        if len(base_dirs_by_inode) > 1:
            raise ValueError(f"{path} exists in {' and in '.join(base_dirs_by_inode.values())}")
        return next(iter(base_dirs_by_inode.values()), None)


def compute_audio_fingerprint(utterances: Iterable[Utterance]) -> str:
    """Hash the keys, sources, segments and channels of `utterances`, and each file's size and mtime, but no audio."""
    ordered = sorted(utterances, key=lambda utterance: utterance.key)
    return hash_sorted_audio(ordered, dict.fromkeys(utterance.source for utterance in ordered))


def hash_sorted_audio(utterances: Iterable[Utterance], sources: Iterable[str]) -> str:
    """Return the value of `compute_audio_fingerprint` in constant memory.

    Args:
        utterances: The utterances, in key order.
        sources: Their distinct sources, in order of first use.
    """
    hasher = hashlib.sha256()
    for utterance in utterances:
        end = None if utterance.end is None else float(utterance.end)
        hasher.update(ascii((utterance.key, utterance.source, float(utterance.start), end, utterance.channel)).encode())
    for source in sources:
        for path in _find_command_files(source) if is_command(source) else [split_ark_offset(source)[0]]:
            with suppress(OSError):
                status = os.stat(path)
                hasher.update(ascii((path, status.st_size, status.st_mtime_ns)).encode())
    return hasher.hexdigest()[:16]


def _find_command_files(command: str) -> list[str]:
    working_dir = _split_shell_words(command)[1] if re.match(r"cd +\S.* && ", command) else ""
    paths = (os.path.join(working_dir, word) for word in _find_path_arguments(command))
    return [path for path in paths if os.path.isfile(path)]


def _find_path_arguments(command: str) -> list[str]:
    """Return the arguments that may be paths, including option values such as that of `--input=a.wav`."""
    words = (word.split("=", 1)[-1] if re.match(r"[-\w]+=", word) else word for word in _split_shell_words(command))
    return [os.path.expanduser(word) for word in words if _is_path_like(word)]


def _is_path_like(word: str) -> bool:
    return ("/" in word or "." in word) and bool(word.strip("./-0123456789"))


def _split_shell_words(command: str) -> list[str]:
    # shlex is too slow for a large table, so it parses only the words that have quotes or escapes.
    words = _SHELL_WORD.findall(command)
    for index, word in enumerate(words):
        if "'" in word or '"' in word or "\\" in word:
            with suppress(ValueError):
                words[index] = "".join(shlex.split(word))
    return words
