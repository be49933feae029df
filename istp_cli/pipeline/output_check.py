"""The overwrite check that runs before a command writes: outputs may replace only earlier outputs of their kind."""

import logging
import os
import shlex
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from istp_cli.errors import ConfigError, IstpError
from istp_cli.files import write_atomically
from istp_cli.utils.hashing import hash_file_sampled

if TYPE_CHECKING:
    from istp_cli.kaldi.utterance import Utterance

logger = logging.getLogger(__name__)
BACKUP_DIRECTORY = ".backup"


@dataclass(frozen=True)
class OutputFile:
    """A file that a command will create, replace or delete.

    Attributes:
        path: The file, as the user named it.
        description: What the command writes there, for error messages: "a unit table".
        is_replaceable: Whether an existing, non-empty file is an earlier output of this kind. A parse error counts
            as False. With None, no existing file is replaceable, even an empty one.
        backup_directory: Where an existing file is copied first, if it may contain the user's edits.
    """

    path: Path
    description: str
    is_replaceable: Callable[[Path], bool] | None
    backup_directory: Path | None = None


def check_outputs(outputs: Iterable[OutputFile], inputs: Iterable[str | Path] = ()) -> None:
    """Raise `ConfigError` unless every output is new or replaces an earlier output, then make the backups.

    Args:
        outputs: The files that the command will write.
        inputs: The files that it reads. Consumed only if an output exists, so it may be an expensive generator.
    """
    existing_outputs = _find_existing_files(outputs)
    if not existing_outputs:
        return
    for input_path in inputs:
        if output := existing_outputs.get(_get_file_id(input_path)):
            alias = "" if Path(input_path) == output.path else f" ({input_path})"
            raise _make_error(output.path, f"is an input of this command{alias}")
    for output in existing_outputs.values():
        # The last component stays unresolved, since its name may identify the file's kind.
        path = output.path.parent.resolve() / output.path.name
        if not _is_replaceable(output, path):
            raise _make_error(output.path, f"exists, and istp did not write it as {output.description}", "move it away")
        # A rename would replace a read-only file, and root passes os.access whatever the mode.
        if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise _make_error(output.path, "is read-only", "make it writable with chmod u+w")
    for output in existing_outputs.values():
        if output.backup_directory:
            _back_up_file(output.path, output.backup_directory)


def list_audio_files(utterances: Iterable["Utterance"]) -> Iterator[str]:
    """Yield the paths that `utterances` may read. For a wav.scp command, those are its words."""
    from istp_cli.kaldi.sources import is_command

    for source, _ in groupby(utterance.source for utterance in utterances):
        yield source
        if is_command(source):
            with suppress(ValueError):
                words = shlex.split(source.replace("|", " | "))
                directory = words[1] if words[0] == "cd" else ""
                yield from (str(Path(directory, word)) for word in words)


def _find_existing_files(outputs: Iterable[OutputFile]) -> dict[tuple[int, int] | None, OutputFile]:
    """Index the outputs that exist by file ID. Reject duplicates, and a parent that is not a directory."""
    outputs_by_path: dict[str, OutputFile] = {}
    existing_outputs: dict[tuple[int, int] | None, OutputFile] = {}
    for output in outputs:
        resolved_path = os.path.realpath(output.path)
        if (first_output := outputs_by_path.setdefault(resolved_path, output)) is not output:
            raise _make_error(output.path, f"is the same file as the output {first_output.path}")
        if output.path.parent.is_file():
            raise _make_error(output.path.parent, "is a file, where a directory is expected")
        # /dev/stdout resolves to a regular file under a shell redirection, but is appended to.
        if not str(output.path).startswith(("/dev/std", "/dev/fd/")) and (file_id := _get_file_id(resolved_path)):
            existing_outputs.setdefault(file_id, output)
    return existing_outputs


def _get_file_id(path: str | Path) -> tuple[int, int] | None:
    """Return a regular file's device and inode, which all of its symlinks and hard links share."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _is_replaceable(output: OutputFile, path: Path) -> bool:
    if output.is_replaceable is None:
        return False
    try:
        return path.stat().st_size == 0 or output.is_replaceable(path)
    except (IstpError, OSError, ValueError):
        return False


def _back_up_file(path: Path, directory: Path) -> None:
    # Named by content, so that reruns and parallel jobs make one copy.
    backup_path = directory / f"{path.stem}.{hash_file_sampled(path)}{path.suffix}"
    with write_atomically(backup_path) as temporary_path:
        shutil.copy2(path, temporary_path)
    logger.info(f"{path} may contain manual edits, and is backed up as {backup_path}")


def _make_error(path: Path, cause: str, hint: str = "") -> ConfigError:
    return ConfigError(f"{path} {cause}; nothing is overwritten.\nName another output{hint and ', or '}{hint}.")
