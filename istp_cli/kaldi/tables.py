"""Kaldi text tables, such as `text` and `utt2spk`: each line has a key, whitespace and a value."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from istp_cli.errors import TableError
from istp_cli.kaldi.formats.detection import TableFormat, detect_input_format, require_kaldi_output
from istp_cli.kaldi.formats.foreign_tables import SAMPLE_ROW_COUNT, check_transcript_rows
from istp_cli.kaldi.streams import get_display_name, open_input, open_output

# Other tables take their keys from a data directory, where a key may contain any delimiter.
_TRANSCRIPT_TABLE_NAME = re.compile(r"stdin|text.*|metadata.*|.*\.(txt|csv|psv|tsv|list)(\.gz)?", re.IGNORECASE)

TextRow = tuple[int, str, str]
"""Line number, key and value."""


def read_table(path: str | Path, allow_empty: bool = False) -> dict[str, str]:
    """Map each key to the rest of its line, in C-locale order. A duplicate key raises `TableError`.

    Args:
        path: A plain or gzipped file, or `-` for stdin.
        allow_empty: Accept a key with no value.
    """
    table: dict[str, str] = {}
    line_numbers: dict[str, int] = {}
    for line_number, key, value in read_checked_rows(path, allow_empty):
        if key in table:
            raise make_duplicate_key_error(get_display_name(path), key, line_numbers[key], line_number)
        table[key] = value
        line_numbers[key] = line_number
    # Code point order is the byte order of UTF-8, which is what `LC_ALL=C sort` gives.
    return {key: table[key] for key in sorted(table)}


def read_checked_rows(path: str | Path, allow_empty: bool = False) -> Iterator[TextRow]:
    """Yield a table's rows in file order, with every check of `read_table` except that for duplicate keys."""
    name = get_display_name(path)
    rows = read_rows(path)
    first_rows = list(islice(rows, SAMPLE_ROW_COUNT))
    if _TRANSCRIPT_TABLE_NAME.fullmatch(Path(name).name) or any("|" in value for _, _, value in first_rows):
        check_transcript_rows(first_rows, name)
    for line_number, key, value in chain(first_rows, rows):
        # Yielded first, so that a duplicate key is reported before its empty value.
        yield line_number, key, value
        if not value and not allow_empty:
            raise TableError(f"{name}:{line_number}: {key} has no value. Add one, or remove the line.")


def write_table(path: str | Path, mapping: Mapping[str, object]) -> None:
    """Write a table atomically, in C-locale order.

    Args:
        path: A file, which is gzipped if it ends in `.gz`, or `-` for stdout.
        mapping: The values by key. They are converted with `str`.
    """
    write_rows(path, ((key, mapping[key]) for key in sorted(mapping)))


def write_rows(path: str | Path, rows: Iterable[tuple[str, object]]) -> None:
    """Write a table like `write_table`, from `rows` of a key and a value that are already in C-locale order."""
    require_kaldi_output(path, "a text table")
    with open_output(path) as stream:
        for key, raw_value in rows:
            check_key(key, path)
            value = str(raw_value)
            if "\n" in value or "\r" in value:
                raise TableError(f"{path}: the value of {key} contains a line break. Replace it with a space.")
            stream.write(f"{key} {value}\n".encode() if value else f"{key}\n".encode())


def read_rows(path: str | Path) -> Iterator[TextRow]:
    """Yield the non-blank lines of the table at `path` in file order, without checking for duplicate keys."""
    name = get_display_name(path)
    with open_input(path) as stream:
        if (table_format := detect_input_format(stream, name)) is not TableFormat.KALDI:
            raise TableError(
                f"{name} is in {table_format.value} format, which is read for units only.\n"
                "Convert it to a Kaldi text table, with a key and its value on each line."
            )
        yield from split_rows(stream, name)


def split_rows(stream: BinaryIO, name: str) -> Iterator[TextRow]:
    """Yield the non-blank lines of a stream, and close it.

    Args:
        stream: The open table.
        name: The table's name in error messages.
    """
    for line_number, line in split_lines(stream, name):
        if fields := line.split(None, 1):
            yield line_number, fields[0], fields[1].rstrip() if len(fields) == 2 else ""


def split_lines(stream: BinaryIO, name: str) -> Iterator[tuple[int, str]]:
    """Yield each line of UTF-8 text with its number, and close the stream.

    Args:
        stream: The open table.
        name: The table's name in error messages.
    """
    # surrogateescape defers decoding errors, so that the message can name the line.
    with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape") as lines:
        for line_number, line in enumerate(lines, 1):
            if not line.isascii():
                # Files concatenated with `cat` keep their byte order marks.
                line = line.lstrip("\ufeff")
                try:
                    line.encode()
                except UnicodeEncodeError:
                    raise _make_encoding_error(name, line_number) from None
            if "\0" in line:
                raise _make_encoding_error(name, line_number)
            yield line_number, line


def check_key(key: str, location: str | Path) -> None:
    """Raise `TableError`, naming `location`, if `key` is empty or contains whitespace or NUL."""
    if key.split() != [key] or "\0" in key:
        raise TableError(f"{location}: {key!r} cannot be a key. Use a non-empty name with no whitespace.")


def make_duplicate_key_error(
    name: str, key: str, first_number: int, second_number: int, has_lines: bool = True
) -> TableError:
    """Return the error for a duplicate key.

    Args:
        name: The table's name.
        key: The duplicate key.
        first_number: The one-based position of its first occurrence.
        second_number: That of its second occurrence.
        has_lines: Whether the positions are line numbers, as opposed to entry numbers.
    """
    location = f"{name}:{second_number}" if has_lines else name
    positions = f"{'lines' if has_lines else 'entries'} {first_number} and {second_number}"
    return TableError(f"{location}: the key {key} appears twice, in {positions}. Remove or rename one.")


def _make_encoding_error(name: str, line_number: int) -> TableError:
    return TableError(
        f"{name}:{line_number}: this is not UTF-8 text.\n"
        "Convert it to UTF-8, for example with `iconv -f GBK -t UTF-8` or `iconv -f UTF-16 -t UTF-8`."
    )
