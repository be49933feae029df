"""Adding file names to the errors of metrics, which take sequences and know no paths."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from istp_cli.errors import TableError


@contextmanager
def add_table_names(*tables: str | Path | None) -> Iterator[None]:
    """Prefix the message of a TableError with those of `tables` that are not None."""
    try:
        yield
    except TableError as error:
        raise TableError(f"{', '.join(str(table) for table in tables if table)}: {error}") from None
