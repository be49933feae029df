"""Atomic file writes: a reader never sees a partially written file."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` only if the block raises no exception.

    Args:
        target: The final path. Its parent directories are created, and an existing file keeps its mode.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial_path
        with partial_path.open("rb") as stream:
            os.fsync(stream.fileno())
        # Some file systems, such as CIFS mounts, refuse chmod.
        with suppress(OSError):
            shutil.copymode(target, partial_path)
        partial_path.replace(target)
    finally:
        partial_path.unlink(missing_ok=True)


def remove_partial_files(target: Path) -> None:
    """Delete the temporary files that killed processes left in `write_atomically`.

    Args:
        target: The final path. The caller must hold its lock.
    """
    for partial_path in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
        partial_path.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    """Write `text` to `target` atomically, in UTF-8."""
    with write_atomically(target) as partial_path:
        partial_path.write_text(text, encoding="utf-8")
