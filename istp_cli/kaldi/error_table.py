"""The table of utterances that `istp extract --skip-errors` left out. Each line is `key error: reason`."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from istp_cli.kaldi.streams import is_stream, open_output
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.tables import read_rows

_SUFFIX = ".errors"
_REASON_PREFIX = "error: "
_SAMPLED_ROW_COUNT = 100


def get_error_table_path(output: str) -> Path | None:
    """Return the path of the table for the unit table `output`, a specifier, or None if that is a stream."""
    ark_path = TableSpecifier.parse(output).ark_path
    return Path(ark_path + _SUFFIX) if ark_path and not is_stream(ark_path) else None


def write_error_table(path: Path, errors: Iterable[tuple[str, str]]) -> None:
    """Write each key and reason of `errors` to `path`, atomically."""
    with open_output(path) as stream:
        for key, reason in errors:
            # A reason may name a file whose name has a line break, or is not UTF-8.
            stream.write(f"{key} {_REASON_PREFIX}{' '.join(reason.split())}\n".encode(errors="backslashreplace"))


def is_error_table(path: Path) -> bool:
    """Return whether `write_error_table` wrote `path`. A file that cannot be parsed raises `TableError`."""
    rows = list(islice(read_rows(path), _SAMPLED_ROW_COUNT))
    return bool(rows) and all(reason.startswith(_REASON_PREFIX) for _, _, reason in rows)
