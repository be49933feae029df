"""Sequential readers of unit and token tables, in any supported format."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np

from istp_cli.errors import TableError
from istp_cli.kaldi.formats import unit_records
from istp_cli.kaldi.formats.ark import (
    ArkEntry,
    ArkFile,
    ArkValue,
    is_binary_ark,
    make_entry_error,
    parse_units,
    read_text_entries,
)
from istp_cli.kaldi.formats.detection import TableFormat, detect_input_format
from istp_cli.kaldi.formats.foreign_tables import SAMPLE_ROW_COUNT, check_unit_rows
from istp_cli.kaldi.formats.ranges import RANGE_SUFFIX
from istp_cli.kaldi.scp import read_scp_entries
from istp_cli.kaldi.streams import get_display_name, open_input
from istp_cli.kaldi.table_index import SeenKeys
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.tables import make_duplicate_key_error

ValueT = TypeVar("ValueT")


def read_units(spec: str | Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each key with its int32 (length,) units, in file order. `spec` is a path or a read specifier."""
    return _read_entries(spec, parse_units)


def read_tokens(spec: str | Path) -> dict[str, list[str]]:
    """Return the phones or units of the table `spec` as string tokens, by key in C-locale order."""
    # An interned token takes 8 bytes instead of about 60.
    return dict(sorted((key, list(map(sys.intern, tokens))) for key, tokens in stream_tokens(spec)))


def stream_tokens(spec: str | Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each key of the table `spec` with its string tokens, in file order."""
    return _read_entries(spec, _parse_tokens)


def _read_entries(spec: str | Path, parse_value: Callable[[ArkValue], ValueT]) -> Iterator[tuple[str, ValueT]]:
    specifier = TableSpecifier.parse(spec)
    name = get_display_name(specifier.ark_path or specifier.scp_path)
    seen_keys = SeenKeys()
    with ExitStack() as stack:
        if specifier.ark_path:
            entries, has_lines = _open_entries(stack.enter_context(open_input(specifier.ark_path)), specifier, name)
        else:
            entries = read_scp_entries(specifier.scp_path)
            has_lines = True
        for entry_number, key, value in entries:
            if (first_number := seen_keys.setdefault(key, entry_number)) != entry_number:
                raise make_duplicate_key_error(name, key, first_number, entry_number, has_lines)
            try:
                parsed_value = parse_value(value)
            except ValueError as cause:
                raise make_entry_error(f"{name}:{entry_number}" if has_lines else name, key, cause) from None
            yield key, parsed_value


def _open_entries(stream: BinaryIO, specifier: TableSpecifier, name: str) -> tuple[Iterator[ArkEntry], bool]:
    """Return the entries of a table in any format, and whether their numbers are line numbers."""
    table_format = detect_input_format(stream, name)
    if table_format is TableFormat.JSONL:
        return unit_records.read_jsonl_entries(stream, name), True
    if table_format is TableFormat.PARQUET:
        return unit_records.read_parquet_entries(stream, name), False
    if is_binary_ark(stream):
        if specifier.is_bare_path and specifier.ark_path != "-":
            raise TableError(f"{name} is a binary ark, but a bare path is read as a text table. Name it ark:{name}")
        return ArkFile(stream.fileno()).read_entries(name), False
    entries = read_text_entries(stream, name)
    first_rows = list(islice(entries, SAMPLE_ROW_COUNT))
    if first_rows and _is_ark_location(first_rows[0][2]):
        raise TableError(f"{name} is an scp: its values are ark offsets. Name it scp:{specifier.ark_path}")
    check_unit_rows(first_rows, name)
    return chain(first_rows, entries), True


def _is_ark_location(value: str) -> bool:
    path, _, offset = RANGE_SUFFIX.sub("", value).rpartition(":")
    # Path.is_file raises for an overlong name.
    return offset.isdecimal() and (path.endswith(".ark") or os.path.isfile(path))  # noqa: PTH113


def _parse_tokens(value: ArkValue) -> list[str]:
    if isinstance(value, str):
        tokens = value.split()
        if not value.startswith("["):
            return tokens
        with suppress(ValueError):
            return _parse_tokens(parse_units(value))
        if tokens[0] != "[":
            return tokens
        if tokens[-1] == "]" and "\n" not in value:
            return tokens[1:-1]
    return list(map(str, parse_units(value).tolist()))
