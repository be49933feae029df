"""Access by key to tables that are too large for a dict."""

import sqlite3
import weakref
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

from istp_cli.kaldi import database
from istp_cli.kaldi.database import Index, Row, needs_index, open_index
from istp_cli.kaldi.tables import TextRow, make_duplicate_key_error, read_checked_rows, read_table

ValueT = TypeVar("ValueT")
_MAX_READ_AHEAD_ROWS = 1024


class IndexedTable(Mapping[str, ValueT], Generic[ValueT]):
    """A read-only mapping whose rows stay on disk. Lookups in ascending key order are served by read-ahead.

    Args:
        index: The database.
        table_name: A table in it, whose primary key is the column `key`.
        columns: The columns that `parse_fn` needs besides `key`.
        parse_fn: Converts a row, which is the key followed by `columns`, to its value.
        order_by: The column that orders the iteration. The order of `key` is that of the C locale.
    """

    def __init__(
        self,
        index: Index,
        table_name: str,
        columns: str = "value",
        parse_fn: Callable[[Row], ValueT] = itemgetter(1),
        order_by: str = "key",
    ) -> None:
        self._index = index
        self._table_name = table_name
        self._select = f"SELECT key, {columns} FROM {table_name}"
        self._parse_fn = parse_fn
        self._order_by = order_by
        self._cached_rows: dict[str, Row] = {}
        self._cache_hit_count = 0
        self._row_count: int | None = None

    def __getitem__(self, key: str) -> ValueT:
        if row := self._cached_rows.get(key):
            self._cache_hit_count += 1
        else:
            # The read-ahead doubles while its rows are used, and is one row under random access.
            row_limit = min(2 * self._cache_hit_count + 2, _MAX_READ_AHEAD_ROWS)
            rows = self._index.fetch_rows(f"{self._select} WHERE key >= ? ORDER BY key LIMIT ?", key, row_limit)
            self._cached_rows = cached_rows = {row[0]: row for row in rows}
            self._cache_hit_count = 0
            row = cached_rows[key]
        return self._parse_fn(row)

    def __iter__(self) -> Iterator[str]:
        query = f"SELECT key FROM {self._table_name} ORDER BY {self._order_by}"
        return map(itemgetter(0), self._index.stream_rows(query))

    def __len__(self) -> int:
        if self._row_count is None:
            ((self._row_count,),) = self._index.fetch_rows(f"SELECT count(*) FROM {self._table_name}")
        return self._row_count

    def items(self) -> ItemsView[str, ValueT]:
        """Return a view that reads the table in one pass."""
        return _StreamedItems(self)

    def values(self) -> ValuesView[ValueT]:
        """Return a view that reads the table in one pass."""
        return _StreamedValues(self)

    def stream_items(self) -> Iterator[tuple[str, ValueT]]:
        """Yield each key with its value."""
        parse_fn = self._parse_fn
        return ((row[0], parse_fn(row)) for row in self._index.stream_rows(f"{self._select} ORDER BY {self._order_by}"))


class _StreamedItems(ItemsView):
    """The items of an `IndexedTable`."""

    _mapping: IndexedTable

    def __iter__(self) -> Iterator[Any]:
        return self._mapping.stream_items()


class _StreamedValues(ValuesView):
    """The values of an `IndexedTable`."""

    _mapping: IndexedTable

    def __iter__(self) -> Iterator[Any]:
        return map(itemgetter(1), self._mapping.stream_items())


class SeenKeys:
    """The entry number at which each key of a stream first occurred. All but the latest keys are kept on disk."""

    def __init__(self) -> None:
        self._recent_numbers: dict[str, int] = {}
        self._connection: sqlite3.Connection | None = None
        self._max_stored_key = ""

    def setdefault(self, key: str, number: int) -> int:
        """Return the number of `key` if it was seen before. Otherwise record and return `number`."""
        # In a sorted table, every key is greater than all stored keys.
        if self._connection and key <= self._max_stored_key:
            with database.convert_disk_errors():
                if row := self._connection.execute("SELECT number FROM seen WHERE key = ?", (key,)).fetchone():
                    return row[0]
        first_number = self._recent_numbers.setdefault(key, number)
        if len(self._recent_numbers) >= database.BATCH_ROW_COUNT:
            self._store_recent_keys()
        return first_number

    def _store_recent_keys(self) -> None:
        with database.convert_disk_errors():
            if not self._connection:
                self._connection = database.connect_database()
                weakref.finalize(self, self._connection.close)
                self._connection.execute("CREATE TABLE seen (key PRIMARY KEY, number) WITHOUT ROWID")
            self._connection.executemany("INSERT INTO seen VALUES (?, ?)", sorted(self._recent_numbers.items()))
        self._max_stored_key = max(self._max_stored_key, max(self._recent_numbers))
        self._recent_numbers = {}


def import_rows(connection: sqlite3.Connection, table_name: str, rows: Iterable[TextRow], name: str) -> None:
    """Create a table with the columns `key`, `line` and `value`. A duplicate key raises `TableError`.

    Args:
        connection: The database.
        table_name: The new table's name in it.
        rows: Its rows.
        name: The name of their file in error messages.
    """
    row = (0, "", "")

    def track_rows() -> Iterator[TextRow]:
        nonlocal row
        for row in rows:  # noqa: UP028
            yield row

    connection.execute(f"CREATE TABLE {table_name} (key PRIMARY KEY, line, value) WITHOUT ROWID")
    try:
        connection.executemany(f"INSERT INTO {table_name} (line, key, value) VALUES (?, ?, ?)", track_rows())
    except sqlite3.IntegrityError:
        line_number, key, _ = row
        (first_number,) = connection.execute(f"SELECT line FROM {table_name} WHERE key = ?", (key,)).fetchone()
        raise make_duplicate_key_error(name, key, first_number, line_number) from None


def open_table(path: str | Path, allow_empty: bool = False) -> Mapping[str, str]:
    """Return the equivalent of `read_table(path, allow_empty)`, which stays on disk if the file is large."""
    if not needs_index([path]):
        return read_table(path, allow_empty)
    return index_rows(path, "text" if allow_empty else "values", lambda: read_checked_rows(path, allow_empty))


def open_float_table(path: Path) -> Mapping[str, float]:
    """Return the table at `path`, such as utt2dur, with its values as floats."""
    if not needs_index([path]):
        return {key: float(value) for key, value in read_table(path).items()}
    return index_rows(path, "floats", lambda: ((line, key, float(text)) for line, key, text in read_checked_rows(path)))


def derive_table(
    path: str | Path, kind: str, rows_fn: Callable[[], Iterable[tuple[str, ValueT]]]
) -> Mapping[str, ValueT]:
    """Return the keys and values of `rows_fn` in key order. If the file `path` is large, `index_rows` caches them."""
    if not needs_index([path]):
        return dict(sorted(rows_fn()))
    return index_rows(path, kind, lambda: ((0, key, value) for key, value in rows_fn()))


def index_rows(path: str | Path, kind: str, rows_fn: Callable[[], Iterable[Row]], **options: Any) -> IndexedTable:
    """Return a table that is derived from a file, and cached until that file changes.

    Args:
        path: The file.
        kind: The name of the derivation, with a hash of any other input.
        rows_fn: Returns the line number, key and value of each row.
        **options: Further arguments of `IndexedTable`.
    """
    index = open_index([Path(path)], kind, lambda connection: import_rows(connection, "entries", rows_fn(), str(path)))
    return IndexedTable(index, "entries", **options)
