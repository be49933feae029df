"""SQLite databases that keep corpus-sized data out of memory: cached indexes, and scratch tables for sorting."""

import json
import logging
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from istp_cli.files import remove_partial_files, write_atomically

logger = logging.getLogger(__name__)
ItemT = TypeVar("ItemT")
Row = tuple[Any, ...]

# Smaller inputs, of up to about 100,000 utterances, are faster to parse than to index.
MIN_INDEXED_BYTES = 8 << 20
# The number of rows that a streaming pass holds in memory.
BATCH_ROW_COUNT = 100_000
_WRITE_CACHE_KIB = 32 << 10


class Index:
    """The read-only database at `path`. Threads can share it, and it can be pickled."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # An index is replaced and never modified, so it needs no file locks, which are slow on NFS.
        self._connection = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
        self._lock = threading.Lock()
        self.temporary_dir: tempfile.TemporaryDirectory | None = None

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Index, (self.path,)

    def __del__(self) -> None:
        with suppress(AttributeError):
            self._connection.close()
            if self.temporary_dir:
                self.temporary_dir.cleanup()

    def fetch_rows(self, query: str, *parameters: object) -> list[Row]:
        """Return all rows of `query`, whose placeholders take `parameters`."""
        with self._lock:
            return self._connection.execute(query, parameters).fetchall()

    def stream_rows(self, query: str) -> Iterator[Row]:
        """Yield the rows of `query`."""
        yield from self._connection.execute(query)

    def read_property(self, name: str) -> Any:
        """Return the value that `write_property` stored under `name`."""
        return json.loads(self.fetch_rows("SELECT value FROM properties WHERE name = ?", name)[0][0])


def write_property(connection: sqlite3.Connection, name: str, value: object) -> None:
    """Store the JSON-serializable `value` under `name`, in the index that `connection` is building."""
    connection.execute("INSERT INTO properties VALUES (?, ?)", (name, json.dumps(value)))


def needs_index(paths: Iterable[str | Path]) -> bool:
    """Return whether `paths` are all regular files, with a total size of at least MIN_INDEXED_BYTES."""
    files = [Path(path) for path in paths]
    # /dev/stdin is a regular file under a shell redirection.
    if not all(str(file) != "-" and not str(file).startswith("/dev/std") and file.is_file() for file in files):
        return False
    return bool(files) and sum(file.stat().st_size for file in files) >= MIN_INDEXED_BYTES


def open_index(
    source_paths: Sequence[Path],
    kind: str,
    build_fn: Callable[[sqlite3.Connection], None],
    is_current_fn: Callable[[Index], bool] = lambda _: True,
) -> Index:
    """Return an index of some files, and build it if it is missing or they have changed.

    It is stored beside the first file, as `.NAME.KIND.index`. One process builds it while the others wait. If that
    directory is read-only, each process builds a temporary one.

    Args:
        source_paths: The files that it is built from.
        kind: Distinguishes the indexes of one file.
        build_fn: Fills an empty database.
        is_current_fn: Checks any other input of `build_fn`.
    """
    path = source_paths[0].with_name(f".{source_paths[0].name.removeprefix('.')}.{kind}.index")
    # Unlike the modification time, the change time cannot be set back.
    statuses = [(source.name, source.stat()) for source in source_paths]
    identity = [version("istp"), *([name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in statuses)]

    def open_current_index() -> Index | None:
        with suppress(sqlite3.DatabaseError):
            if path.is_file() and (index := Index(path)).read_property("identity") == identity and is_current_fn(index):
                return index
        return None

    if index := open_current_index():
        return index
    temporary_dir = None
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name(f"{path.name}.lock")))
        except OSError as error:
            logger.warning(f"cannot write {path} ({error.strerror}), so every command indexes {source_paths[0]} again")
            temporary_dir = tempfile.TemporaryDirectory()
            path = Path(temporary_dir.name, path.name)
        if index := open_current_index():
            return index
        remove_partial_files(path)
        with write_atomically(path) as partial_path, open_database(partial_path) as connection:
            connection.execute("CREATE TABLE properties (name, value)")
            write_property(connection, "identity", identity)
            build_fn(connection)
            connection.commit()
        index = Index(path)
    index.temporary_dir = temporary_dir
    return index


def connect_database(path: Path | None = None) -> sqlite3.Connection:
    """Open `path` for bulk writes. Without one, open a scratch database in $TMPDIR, which is deleted on close."""
    connection = sqlite3.connect(path or "", check_same_thread=False)
    connection.executescript(
        f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -{_WRITE_CACHE_KIB};"
    )
    return connection


@contextmanager
def convert_disk_errors(path: Path | None = None) -> Iterator[None]:
    """Raise `OSError` if SQLite cannot write the database `path` or its temporary files."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
            raise
        location = f"{path.parent} or $TMPDIR" if path else "$TMPDIR"
        raise OSError(f"cannot write an index in {location} ({error}). Free some space, or change TMPDIR") from None


@contextmanager
def open_database(path: Path | None = None) -> Iterator[sqlite3.Connection]:
    """Yield `connect_database(path)`, and close it."""
    with convert_disk_errors(path), closing(connect_database(path)) as connection:
        yield connection


@contextmanager
def spool_rows(columns: str, rows: Iterable[Row]) -> Iterator[sqlite3.Connection]:
    """Yield a scratch database whose table `spool` holds `rows`, under the comma-separated names `columns`."""
    with open_database() as connection:
        connection.execute(f"CREATE TABLE spool ({columns})")
        connection.executemany(f"INSERT INTO spool VALUES (?{', ?' * columns.count(',')})", rows)
        yield connection


def sort_rows(columns: str, rows: Iterable[Row]) -> Iterator[Row]:
    """Yield `rows` as `sorted` would, in bounded memory. `columns` has a comma-separated name for each field."""
    with spool_rows(columns, rows) as connection:
        yield from connection.execute(f"SELECT * FROM spool ORDER BY {columns}")


def split_batches(items: Iterable[ItemT]) -> Iterator[list[ItemT]]:
    """Yield `items` in lists of at most BATCH_ROW_COUNT."""
    iterator = iter(items)
    while batch := list(islice(iterator, BATCH_ROW_COUNT)):
        yield batch
