"""Unit tables as JSON Lines or Parquet: one record per utterance, with the fields `id` and `units`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import BinaryIO

import numpy as np

from istp_cli.errors import TableError
from istp_cli.kaldi.formats.ark import ArkEntry
from istp_cli.kaldi.formats.json_lines import parse_json_object, split_json_lines
from istp_cli.kaldi.tables import check_key

_ROW_GROUP_SIZE = 10_000
_RECORD_HINT = 'Each record needs a string "id" and a list of integers "units".'

RecordWriter = Callable[[str, np.ndarray], None]


def import_pyarrow(name: str) -> ModuleType:
    """Return pyarrow with its `parquet` module loaded, or raise `TableError` if it is not installed.

    Args:
        name: The Parquet file that needs it, for the error message.
    """
    try:
        import pyarrow.parquet
    except ImportError:
        raise TableError(f"{name}: Parquet requires pyarrow. Install it with: pip install 'istp[parquet]'") from None
    return pyarrow


def read_jsonl_entries(stream: BinaryIO, name: str) -> Iterator[ArkEntry]:
    """Yield each record's line number, key and units. Other fields are ignored.

    Args:
        stream: The open table.
        name: The table's name in error messages.
    """
    for line_number, line in split_json_lines(stream, name):
        location = f"{name}:{line_number}"
        try:
            record = parse_json_object(line)
        except ValueError as cause:
            raise TableError(f"{location}: {cause}.\nWrite one JSON object per line. {_RECORD_HINT}") from None
        yield line_number, *_parse_record(record.get("id"), record.get("units"), location)


def read_parquet_entries(stream: BinaryIO, name: str) -> Iterator[ArkEntry]:
    """Yield each record's row number, key and units. Other columns are ignored.

    Args:
        stream: The open table.
        name: The table's name in error messages.
    """
    pyarrow = import_pyarrow(name)
    try:
        table = pyarrow.parquet.ParquetFile(stream, page_checksum_verification=True)
        columns = table.schema_arrow.names
        if not {"id", "units"} <= set(columns):
            raise TableError(f"{name}: the Parquet table has the columns {', '.join(columns)}.\n{_RECORD_HINT}")
        batches = table.iter_batches(1024, columns=["id", "units"], use_threads=False)
        records = (record for batch in batches for record in batch.to_pylist())
        for row_number, record in enumerate(records, 1):
            yield row_number, *_parse_record(record["id"], record["units"], f"{name}: row {row_number}")
    except (pyarrow.ArrowException, OSError, ValueError) as cause:
        raise TableError(f"{name}: the Parquet file is truncated or corrupt ({cause}).\nRegenerate it.") from None


@contextmanager
def open_jsonl_writer(stream: BinaryIO) -> Iterator[RecordWriter]:
    """Yield `write_record(key, units)`.

    Args:
        stream: The open output.
    """

    def write_record(key: str, units: np.ndarray) -> None:
        stream.write(f"{json.dumps({'id': key, 'units': units.tolist()}, ensure_ascii=False)}\n".encode())

    yield write_record


@contextmanager
def open_parquet_writer(stream: BinaryIO, name: str) -> Iterator[RecordWriter]:
    """Yield `write_record(key, units)`, which holds at most one row group in memory.

    Args:
        stream: The open output.
        name: The table's name in error messages.
    """
    pyarrow = import_pyarrow(name)
    schema = pyarrow.schema([("id", pyarrow.string()), ("units", pyarrow.list_(pyarrow.int32()))])
    row_group: dict[str, np.ndarray] = {}

    def flush_row_group() -> None:
        writer.write_table(pyarrow.table([list(row_group), list(row_group.values())], schema=schema))
        row_group.clear()

    def write_record(key: str, units: np.ndarray) -> None:
        # The caller may reuse its array before the row group is written.
        row_group[key] = units.copy()
        if len(row_group) == _ROW_GROUP_SIZE:
            flush_row_group()

    with pyarrow.parquet.ParquetWriter(stream, schema, write_page_checksum=True) as writer:
        yield write_record
        if row_group:
            flush_row_group()


def _parse_record(key: object, units: object, location: str) -> tuple[str, np.ndarray]:
    if type(key) not in (str, int):
        raise TableError(f'{location}: "id" is missing, or is not a string.\n{_RECORD_HINT}')
    check_key(str(key), location)
    if not isinstance(units, list) or not set(map(type, units)) <= {int, float}:
        raise TableError(f'{location}: "units" of {key} is missing, or is not a list of integers.\n{_RECORD_HINT}')
    array = np.array(units)
    if array.dtype == object:
        raise TableError(f"{location}: a unit of {key} does not fit in 32 bits.\n{_RECORD_HINT}")
    return str(key), array
