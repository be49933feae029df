"""Audio files inside a container. The source `path:number` names one: by byte offset, or in Parquet by row index.

Invalid input raises `ValueError` with the cause alone.
"""

import os
import shutil
import tarfile
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from istp_cli.errors import TableError
from istp_cli.kaldi.decoding.audio_ark import locate_audio_entry
from istp_cli.kaldi.formats.unit_records import import_pyarrow
from istp_cli.kaldi.sources import get_file_version
from istp_cli.kaldi.streams import BUFFER_BYTES, copy_byte_ranges, open_input, open_regular_file

PARQUET_SUFFIXES = (".parquet", ".pq")
GZIP_TAR_SUFFIXES = (".tar.gz", ".tgz")
TAR_SUFFIXES = (".tar", *GZIP_TAR_SUFFIXES)
_BINARY_COLUMN_NAMES = ("audio", "audio_bytes", "bytes", "wav", "flac", "mp3", "opus")
_AUDIO_BATCH_ROWS = 8
# Parallel readers are at most one row group, or one compressed tar file, apart.
_MAX_SPOOLS = 2
_spool_lock = threading.Lock()


class _Spool:
    """Data that cannot be read at random offsets, copied to a temporary file that lasts as long as this object.

    Attributes:
        stream: The temporary file.
        offsets: For a row group, the start of each row's audio, followed by the end of the last.
        error: Why the rows after those could not be read.
    """

    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile()  # noqa: SIM115
        self.offsets = [0]
        self.error = ""
        weakref.finalize(self, self.stream.close)


@contextmanager
def open_embedded_audio(path: str, number: int) -> Iterator[BinaryIO]:
    """Yield a temporary copy of an audio file that is stored in an ark, a tar file or a Parquet file.

    Args:
        path: The container.
        number: The byte offset of the audio, or in Parquet its zero-based row index.
    """
    with locate_embedded_audio(path, number) as (stream, byte_range), copy_byte_ranges(stream, [byte_range]) as copy:
        yield copy


@contextmanager
def locate_embedded_audio(path: str, number: int) -> Iterator[tuple[BinaryIO, tuple[int, int]]]:
    """Yield an open file, and the (start, end) byte range in it of the audio `path:number`."""
    if path.lower().endswith(PARQUET_SUFFIXES):
        with _spool_lock:
            version = get_file_version(path)
            first_rows = _read_first_row_indices(path, version)
            if number >= first_rows[-1]:
                raise ValueError(f"{path} has {first_rows[-1]} rows, so no row {number}")
            group_index = bisect_right(first_rows, number) - 1
            spool = _spool_row_group(path, version, group_index)
        index = number - first_rows[group_index]
        if index + 1 >= len(spool.offsets):
            raise ValueError(spool.error)
        yield spool.stream, (spool.offsets[index], spool.offsets[index + 1])
    elif path.lower().endswith(GZIP_TAR_SUFFIXES):
        spool = _get_decompressed_tar(path)
        yield spool.stream, _locate_tar_member(spool.stream.fileno(), number, f"{path}:{number}")
    else:
        locate_fn = _locate_tar_member if path.lower().endswith(TAR_SUFFIXES) else locate_audio_entry
        with open_regular_file(path) as stream:
            yield stream, locate_fn(stream.fileno(), number, f"{path}:{number}")


def open_tar(path: str) -> AbstractContextManager[BinaryIO]:
    """Open the tar file `path` at offset 0, decompressed if it is gzipped."""
    if not path.lower().endswith(GZIP_TAR_SUFFIXES):
        return open_regular_file(path)
    spool = _get_decompressed_tar(path)
    stream = os.fdopen(os.dup(spool.stream.fileno()), "rb", buffering=0)
    stream.seek(0)
    return stream


@contextmanager
def open_parquet(path: str) -> Iterator[Any]:
    """Yield the `pyarrow.parquet.ParquetFile` of `path`, which reads one page at a time."""
    pyarrow = import_pyarrow(path)
    with open_regular_file(path) as stream:
        try:
            yield pyarrow.parquet.ParquetFile(
                stream, buffer_size=BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        except (pyarrow.ArrowException, OSError) as cause:
            # pyarrow's own I/O errors have no errno, unlike a full temporary directory.
            if getattr(cause, "errno", None):
                raise
            raise ValueError(f"the Parquet file is truncated or corrupt ({str(cause).rstrip('.')})") from None


def find_audio_column(schema: Any) -> str:
    """Return the column of audio bytes in the Arrow `schema`. A nested one is named `STRUCT.FIELD`."""
    columns = [
        column.name
        for field in schema
        for column in field.flatten()
        if "binary" in str(column.type).partition("<")[0]
        and (column.name == f"{field.name}.bytes" or column.name in _BINARY_COLUMN_NAMES)
    ]
    if len(columns) == 1:
        return columns[0]
    if "audio.bytes" in columns:
        return "audio.bytes"
    if columns:
        raise ValueError(f"the columns {' and '.join(columns)} may each be the audio; rename the right one to audio")
    raise ValueError(
        f"none of the columns {', '.join(schema.names)} has audio files as bytes; "
        "cast the audio column to datasets.Audio() before writing it"
    )


def read_audio_cells(table: Any, group_index: int) -> Iterator[Any]:
    """Yield the audio bytes, as a buffer or None, of each row of the row group `group_index` of `table`."""
    column = find_audio_column(table.schema_arrow)
    for batch in table.iter_batches(_AUDIO_BATCH_ROWS, [group_index], [column], use_threads=False):
        cells = batch.column(0)
        for cell in cells.flatten()[0] if cells.type.num_fields else cells:
            yield cell.as_buffer() if cell.is_valid else None


@lru_cache(_MAX_SPOOLS)
def _read_first_row_indices(path: str, _version: object) -> list[int]:
    """Return the index of each row group's first row, followed by the row count."""
    with open_parquet(path) as table:
        return [0, *accumulate(table.metadata.row_group(index).num_rows for index in range(table.num_row_groups))]


@lru_cache(_MAX_SPOOLS)
def _spool_row_group(path: str, _version: object, group_index: int) -> _Spool:
    spool = _Spool()
    try:
        with open_parquet(path) as table:
            for cell in read_audio_cells(table, group_index):
                spool.offsets.append(spool.offsets[-1] + spool.stream.write(b"" if cell is None else cell))
    except ValueError as cause:
        # Cached with the readable rows, so that skipping the others does not reread the row group for each.
        spool.error = str(cause)
    spool.stream.flush()
    return spool


def _get_decompressed_tar(path: str) -> _Spool:
    with _spool_lock:
        return _spool_tar(str(Path(path).absolute()), get_file_version(path))


@lru_cache(_MAX_SPOOLS)
def _spool_tar(path: str, _version: object) -> _Spool:
    spool = _Spool()
    try:
        with open_input(path) as stream:
            shutil.copyfileobj(stream, spool.stream)
    except TableError:
        raise ValueError(f"the gzip file {path} is missing, truncated or corrupt") from None
    spool.stream.flush()
    return spool


def _locate_tar_member(descriptor: int, offset: int, name: str) -> tuple[int, int]:
    header = os.pread(descriptor, tarfile.BLOCKSIZE, max(0, offset - tarfile.BLOCKSIZE))
    try:
        end = offset + tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape").size
    except tarfile.HeaderError:
        raise ValueError(f"no tar member starts at {name}: the shard has changed since it was listed") from None
    if end > os.fstat(descriptor).st_size:
        raise ValueError(f"{name} is truncated: the tar file ends inside this member")
    return offset, end
