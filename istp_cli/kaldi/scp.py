"""Readers of scp files, which give the ark and the byte offset of each key's vector or matrix."""

import os
import sys
from collections.abc import Callable, Iterator, KeysView, Mapping
from functools import partial
from itertools import chain, groupby, starmap
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from istp_cli.errors import TableError
from istp_cli.kaldi.database import needs_index
from istp_cli.kaldi.formats import codec
from istp_cli.kaldi.formats.ark import ArkEntry, ArkFile, ArkValue, make_entry_error, parse_array, parse_units
from istp_cli.kaldi.formats.detection import GZIP_MAGIC, has_gzip_suffix
from istp_cli.kaldi.formats.ranges import RANGE_SUFFIX, parse_range, select_range
from istp_cli.kaldi.streams import get_display_name
from istp_cli.kaldi.table_index import index_rows
from istp_cli.kaldi.tables import TextRow, make_duplicate_key_error, read_rows

ResultT = TypeVar("ResultT")

# Longer numbers may overflow a 64-bit file offset.
_MAX_OFFSET_DIGITS = 18


class _ScpRow(NamedTuple):
    """One parsed line of an scp."""

    line_number: int
    key: str
    ark_path: str
    offset: int
    range_text: str | None


class ScpTable:
    """Random access by key. Threads and worker processes can share a table. A large scp stays on disk.

    Args:
        path: The scp, with or without the prefix `scp:`.
        ark_path: Replaces the ark path of every line, for an scp and ark that may have been moved together.
    """

    def __init__(self, path: str | Path, ark_path: Path | None = None) -> None:
        path = str(path).removeprefix("scp:")
        ark_override = str(ark_path) if ark_path else None
        self._name = get_display_name(path)
        self._rows: Mapping[str, _ScpRow]
        if needs_index([path]):
            parse_fn = partial(_parse_index_row, ark_override)
            rows_fn = partial(_read_text_rows, path)
            self._rows = index_rows(path, "scp", rows_fn, columns="line, value", parse_fn=parse_fn, order_by="line")
            return
        self._rows = {}
        for text_row in _read_text_rows(path):
            row = _parse_row(*text_row, ark_override)
            first_row = self._rows.setdefault(row.key, row)
            if first_row is not row:
                raise make_duplicate_key_error(self._name, row.key, first_row.line_number, row.line_number)

    def keys(self) -> KeysView[str]:
        """Return the keys in file order."""
        return self._rows.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def __len__(self) -> int:
        return len(self._rows)

    def read_matrix(self, key: str) -> np.ndarray:
        """Return the float32 (frames, dim) matrix of `key`."""
        return self._read_entry(key, lambda ark, row: codec.convert_to_matrix(parse_array(_read_value(ark, row))))

    def read_units(self, key: str) -> np.ndarray:
        """Return the int32 (length,) units of `key`."""
        return self._read_entry(key, lambda ark, row: parse_units(_read_value(ark, row)))

    def read_length(self, key: str) -> int:
        """Return the row count or the vector length of `key`, from its header alone."""
        return self._read_entry(key, _read_length)

    def _read_entry(self, key: str, read_fn: Callable[[ArkFile, _ScpRow], ResultT]) -> ResultT:
        if (row := self._rows.get(key)) is None:
            raise TableError(f"{self._name} has no entry for {key}. Regenerate the table from the same data.")
        descriptor = _open_ark(self._name, row)
        try:
            return read_fn(ArkFile(descriptor), row)
        except (ValueError, OSError) as cause:
            raise _make_row_error(self._name, row, cause) from None
        finally:
            os.close(descriptor)


def read_scp_entries(path: str) -> Iterator[ArkEntry]:
    """Yield every entry of the scp at `path`, in file order."""
    name = get_display_name(path)
    for _, group in groupby(starmap(_parse_row, _read_text_rows(path)), key=lambda row: row.ark_path):
        first_row = next(group)
        descriptor = _open_ark(name, first_row)
        try:
            ark = ArkFile(descriptor)
            for row in chain([first_row], group):
                try:
                    value = _read_value(ark, row)
                except (ValueError, OSError) as cause:
                    raise _make_row_error(name, row, cause) from None
                yield row.line_number, row.key, value
        finally:
            os.close(descriptor)


def _read_text_rows(path: str) -> Iterator[TextRow]:
    name = get_display_name(path)
    for line_number, key, value in read_rows(path):
        if value.endswith("|") or value.startswith("|"):
            raise TableError(
                f"{name}:{line_number}: the entry for {key} is a command, and commands run only from wav.scp.\n"
                "Run it in the shell, and list the ark that it writes."
            )
        yield line_number, key, value


def _parse_row(line_number: int, key: str, value: str, ark_override: str | None = None) -> _ScpRow:
    range_text = None
    if value.endswith("]") and (range_match := RANGE_SUFFIX.search(value)):
        range_text = range_match[1]
        value = value[: range_match.start()]
    ark_path, separator, offset = value.rpartition(":")
    if separator and offset.isdecimal() and len(offset) <= _MAX_OFFSET_DIGITS:
        return _ScpRow(line_number, key, ark_override or sys.intern(ark_path), int(offset), range_text)
    return _ScpRow(line_number, key, ark_override or value, 0, range_text)


def _parse_index_row(ark_override: str | None, row: tuple[str, int, str]) -> _ScpRow:
    key, line_number, value = row
    return _parse_row(line_number, key, value, ark_override)


def _open_ark(name: str, row: _ScpRow) -> int:
    try:
        # Without O_NONBLOCK, a named pipe with no writer would block here.
        descriptor = os.open(row.ark_path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise TableError(
            f"{name}:{row.line_number}: cannot open {row.ark_path[:200]!r} for {row.key} ({error.strerror}).\n"
            "An scp line is `key file.ark:offset`, and a relative path is resolved against the working directory."
        ) from None
    if has_gzip_suffix(row.ark_path) and os.pread(descriptor, len(GZIP_MAGIC), 0) == GZIP_MAGIC:
        os.close(descriptor)
        raise TableError(
            f"{name}:{row.line_number}: an scp cannot point into the gzip file {row.ark_path}.\n"
            f"Decompress it and update the scp, or read it as ark:{row.ark_path}"
        )
    return descriptor


def _read_value(ark: ArkFile, row: _ScpRow) -> ArkValue:
    value = ark.read_value(row.offset)
    return value if row.range_text is None else select_range(parse_array(value), row.range_text)


def _read_length(ark: ArkFile, row: _ScpRow) -> int:
    shape = ark.read_shape(row.offset)
    if row.range_text is None:
        return shape[0]
    first_axis = parse_range(row.range_text, shape)[0]
    return first_axis.stop - first_axis.start


def _make_row_error(name: str, row: _ScpRow, cause: Exception) -> TableError:
    return make_entry_error(f"{name}:{row.line_number}", f"{row.key} from {row.ark_path}", cause)
