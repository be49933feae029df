"""Indexed tables, compared with the same tables in memory."""

import gzip
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi import database
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_index import IndexedTable, SeenKeys, derive_table, open_table
from istp_cli.kaldi.table_writer import write_units
from istp_cli.kaldi.tables import read_table


@pytest.fixture(autouse=True)
def index_every_table(monkeypatch):
    monkeypatch.setattr(database, "MIN_INDEXED_BYTES", 0)
    monkeypatch.setattr(database, "BATCH_ROW_COUNT", 5)


@pytest.mark.parametrize(
    "content",
    ["\ufeffb\t x  y \r\n\r\n好 1\n\ufeff10 007\n9 1.0\n😀 z\n\uffee w\nB", "", gzip.compress(b"b 1\na 2\n", mtime=0)],
)
def test_irregular_table_equals_read_table(write_file, content):
    path = write_file("table", content)
    table = open_table(path, allow_empty=True)
    assert isinstance(table, IndexedTable)
    assert list(table.items()) == list(read_table(path, allow_empty=True).items())
    assert dict(pickle.loads(pickle.dumps(table))) == read_table(path, allow_empty=True)


@pytest.mark.parametrize("content", ["b 1\n\na 2\nb 3\nc", "a 1\na", "a 1\nb\na 2", "a 1\nb 好".encode("gbk")])
def test_invalid_table_raises_the_error_of_read_table(write_file, content):
    path = write_file("table", content)
    with pytest.raises(TableError) as expected:
        read_table(path)
    with pytest.raises(TableError) as actual:
        open_table(path)
    assert str(actual.value) == str(expected.value)
    assert not list(path.parent.glob("*.index"))


def test_sequential_and_random_lookups_from_threads_match_a_dict(write_file):
    expected = {f"k{index:04d}": str(index) for index in range(0, 3000, 2)}
    table = open_table(write_file("table", "".join(f"{key} {value}\n" for key, value in expected.items())))
    keys = [f"k{index:04d}" for index in range(3003)]
    keys += random.Random(0).sample(keys, 500)
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(lambda _: [table.get(key) for key in keys], range(3)))
    assert results == [[expected.get(key) for key in keys]] * 3
    assert (len(table), list(table), list(table.values())) == (1500, list(expected), list(expected.values()))


def test_index_is_reused_until_the_file_changes(write_file):
    path = write_file("table", "a 1\n")
    assert derive_table(path, "kind", lambda: [("a", "first")]) == {"a": "first"}
    assert derive_table(path, "kind", lambda: [("a", "second")]) == {"a": "first"}
    status = path.stat()
    write_file("new", "a 2\n").replace(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert derive_table(path, "kind", lambda: [("a", "third")]) == {"a": "third"}


@pytest.mark.parametrize("remaining_bytes", [0, 50, 5000])
def test_truncated_index_is_rebuilt(write_file, remaining_bytes):
    path = write_file("table", "a 1\n")
    open_table(path)
    os.truncate(next(path.parent.glob(".*.index")), remaining_bytes)
    assert open_table(path) == {"a": "1"}


def test_read_only_directory_gets_a_temporary_index(write_file, monkeypatch):
    def refuse_lock(_path):
        raise PermissionError(13, "Permission denied")

    # File modes do not stop root.
    monkeypatch.setattr(database, "FileLock", refuse_lock)
    path = write_file("table", "a 1\n")
    assert open_table(path) == {"a": "1"}
    assert list(path.parent.iterdir()) == [path]


def test_full_disk_raises_an_error_that_names_tmpdir():
    with pytest.raises(OSError, match=r"disk is full.*TMPDIR"), database.open_database() as connection:
        connection.executescript("PRAGMA max_page_count = 2; CREATE TABLE large AS SELECT zeroblob(100000)")


def test_indexed_scp_keeps_file_order_and_line_numbers(working_dir):
    write_units("ark,scp:a.ark,a.scp", [("b", [1]), ("c", []), ("a", [2, 3])])
    table = ScpTable("a.scp", (working_dir / "a.ark").rename("moved.ark"))
    assert [(key, table.read_units(key).tolist()) for key in table] == [("b", [1]), ("c", []), ("a", [2, 3])]
    with pytest.raises(TableError, match=r"a\.scp:3: cannot open"):
        ScpTable("a.scp").read_units("a")
    with pytest.raises(TableError, match="no entry for d"):
        table.read_units("d")


@pytest.mark.parametrize("order_fn", [list, sorted])
def test_seen_keys_matches_a_dict(order_fn):
    seen_keys = SeenKeys()
    expected = {}
    for number, key in enumerate(order_fn(map(str, random.Random(0).choices(range(100), k=300)))):
        assert seen_keys.setdefault(key, number) == expected.setdefault(key, number)
