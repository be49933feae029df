"""Input and output streams: files, gzip files, `-`, named pipes and devices."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

from istp_cli.errors import TableError
from istp_cli.files import write_atomically
from istp_cli.kaldi.formats.detection import GZIP_MAGIC, has_gzip_suffix

BUFFER_BYTES = 1 << 16
_GZIP_LEVEL = 6


def get_display_name(path: str | Path) -> str:
    """Return the name of the input `path` in messages."""
    return "stdin" if str(path) == "-" else str(path)


@contextmanager
def open_input(path: str | Path) -> Iterator[BinaryIO]:
    """Open `path` for reading. A pipe or a gzip file is buffered in a temporary file, so the stream can seek."""
    with ExitStack() as stack:
        try:
            stream = sys.stdin.buffer if str(path) == "-" else stack.enter_context(Path(path).open("rb", BUFFER_BYTES))
        except OSError as error:
            raise TableError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
        if str(path) == "-" or not stream.seekable():
            spool = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, spool)
            spool.seek(0)
            stream = spool
        if os.pread(stream.fileno(), len(GZIP_MAGIC), 0) == GZIP_MAGIC:
            stream = stack.enter_context(_decompress(stream, get_display_name(path)))
        yield stream


@contextmanager
def _decompress(stream: BinaryIO, name: str) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as decompressed:
        try:
            with gzip.GzipFile(fileobj=stream, mode="rb") as compressed:
                shutil.copyfileobj(compressed, decompressed)
        except (gzip.BadGzipFile, EOFError, zlib.error) as cause:
            raise TableError(f"{name}: the gzip file is truncated or corrupt ({cause}). Copy it again.") from None
        decompressed.seek(0)
        yield decompressed


def open_regular_file(path: str) -> BinaryIO:
    """Open the file `path` unbuffered. A missing file, a pipe or a device raises `ValueError` with the cause."""
    try:
        # Without O_NONBLOCK, a named pipe with no writer would block here.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        hint = "; a command must end with |" if path.endswith(" -") else ""
        raise ValueError(f"cannot open {path} ({error.strerror}){hint}") from None
    if not S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError(f"{path} is not a regular file")
    return os.fdopen(descriptor, "rb", buffering=0)


@contextmanager
def copy_byte_ranges(stream: BinaryIO, byte_ranges: Iterable[tuple[int, int]]) -> Iterator[BinaryIO]:
    """Yield a temporary file that holds the concatenation of some byte ranges.

    Args:
        stream: The file to copy from.
        byte_ranges: (start, end) offsets.
    """
    with tempfile.TemporaryFile() as spool:
        for start, end in byte_ranges:
            for offset in range(start, end, BUFFER_BYTES):
                spool.write(os.pread(stream.fileno(), min(BUFFER_BYTES, end - offset), offset))
        spool.flush()
        # Unbuffered, since libsndfile moves the position of the descriptor.
        with os.fdopen(spool.fileno(), "rb", buffering=0, closefd=False) as reader:
            reader.seek(0)
            yield reader


def is_stream(path: str | Path) -> bool:
    """Return whether the output `path` is stdout, a pipe or a device, which an atomic rename cannot replace."""
    name = str(path)
    return (
        name == "-" or name.startswith(("/dev/std", "/dev/fd/")) or (Path(path).exists() and not Path(path).is_file())
    )


@contextmanager
def open_output(path: str | Path) -> Iterator[BinaryIO]:
    """Open an output atomically: nothing is written to it unless the block ends without an error.

    Args:
        path: A file, a pipe or `-`. The suffix `.gz` selects gzip compression.
    """
    with _open_uncompressed_output(path) as stream:
        if not has_gzip_suffix(path):
            yield stream
            return
        # Without a name or a timestamp in the header, the same table gives the same bytes.
        compressed = gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0)
        with io.BufferedWriter(compressed, BUFFER_BYTES) as buffered:
            yield buffered


@contextmanager
def _open_uncompressed_output(path: str | Path) -> Iterator[BinaryIO]:
    if Path(path).is_dir():
        raise TableError(f"{path} is a directory. Name a file to write.")
    if not is_stream(path):
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb", BUFFER_BYTES) as stream:
            yield stream
        return
    with tempfile.TemporaryFile() as spool, ExitStack() as stack:
        yield spool
        spool.seek(0)
        target = sys.stdout.buffer if str(path) == "-" else stack.enter_context(Path(path).open("ab"))
        shutil.copyfileobj(spool, target)
        target.flush()
