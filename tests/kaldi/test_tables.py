"""Reading and writing text tables: whitespace, encodings and key order."""

import os
import subprocess
import sys

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.tables import read_table, write_table

CANONICAL_TEXT = "a hello world\nb 你好\n"


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("a\thello world\nb\t你好\n", id="tabs"),
        pytest.param(" a   hello world \nb\u3000你好\t\n", id="several spaces"),
        pytest.param(CANONICAL_TEXT.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CANONICAL_TEXT.replace("\n", "\r"), id="CR"),
        pytest.param("\ufeff" + CANONICAL_TEXT, id="BOM"),
        pytest.param("\ufeffa hello world\n\ufeffb 你好\n", id="BOMs joined by cat"),
        pytest.param("\n" + CANONICAL_TEXT.replace("\n", "\n \n"), id="blank lines"),
        pytest.param(CANONICAL_TEXT.rstrip(), id="no final newline"),
        pytest.param("b 你好\na hello world\n", id="unsorted"),
    ],
)
def test_normalizes_whitespace_line_endings_bom_and_order(write_file, content):
    assert list(read_table(write_file("text", content)).items()) == [("a", "hello world"), ("b", "你好")]


def test_stdin_and_stdout_are_utf8_in_the_c_locale():
    script = "from istp_cli.kaldi.tables import *; write_table('-', read_table('-'))"
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = subprocess.run(
        [sys.executable, "-c", script], input=CANONICAL_TEXT.encode(), capture_output=True, env=environment
    )
    assert result.stdout.decode() == CANONICAL_TEXT


def test_does_not_split_lines_at_unicode_separators(write_file):
    assert read_table(write_file("text", "a x\u2028y\x0cz\x85w\n")) == {"a": "x\u2028y\x0cz\x85w"}


@pytest.mark.parametrize(("encoding", "line"), [("gbk", 2), ("utf-16", 1), ("utf-16-le", 1), ("utf-16-be", 1)])
def test_rejects_non_utf8_encodings_with_a_hint(write_file, encoding, line):
    with pytest.raises(TableError, match=f"text:{line}: .*\nConvert it to UTF-8"):
        read_table(write_file("text", CANONICAL_TEXT.encode(encoding)))


def test_reports_both_lines_of_a_duplicate_key(write_file):
    with pytest.raises(TableError, match="key a appears twice, in lines 1 and 4"):
        read_table(write_file("text", "a x\nb y\n\na z\n"))


def test_empty_value_requires_allow_empty(write_file):
    path = write_file("text", "a x\nb \n")
    assert read_table(path, allow_empty=True) == {"a": "x", "b": ""}
    with pytest.raises(TableError, match="text:2: b has no value"):
        read_table(path)


def test_writes_in_c_locale_order(working_dir):
    write_table("out", {"é": 1, "a_1": 2, "a-1": 3, "a": "", "B": 5})
    assert (working_dir / "out").read_bytes().decode() == "B 5\na\na-1 3\na_1 2\né 1\n"


@pytest.mark.parametrize("table", [{"a b": "x"}, {"": "x"}, {"a": "x\nb y"}])
def test_rejects_keys_and_values_that_would_not_round_trip(write_file, table):
    path = write_file("out", "old 1\n")
    with pytest.raises(TableError):
        write_table(path, table)
    assert read_table(path) == {"old": "1"}
