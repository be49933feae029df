"""Row and column ranges in an scp."""

from pathlib import Path

import kaldiio
import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_tokens, read_units

MATRIX = np.arange(40, dtype=np.float32).reshape(10, 4)


def load_units(spec):
    return {key: units.tolist() for key, units in read_units(spec)}


def write_range_scp(array, range_text, text=False):
    kaldiio.save_ark("a.ark", {"a": array}, "a.scp", text=text)
    Path("a.scp").write_text(f"{Path('a.scp').read_text().strip()}[{range_text}]\n")
    return ScpTable("a.scp")


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    ("range_text", "expected"),
    [("2:4", MATRIX[2:5]), ("0:0,1:2", MATRIX[:1, 1:3]), (":,3:3", MATRIX[:, 3:]), ("8:12", MATRIX[8:])],
)
def test_scp_range_selects_rows_and_columns(range_text, expected, text):
    table = write_range_scp(MATRIX, range_text, text)
    np.testing.assert_array_equal(table.read_matrix("a"), expected, strict=True)
    assert table.read_length("a") == len(expected)


def test_scp_range_selects_units():
    assert write_range_scp(np.int32([4, 5, 6, 7]), "1:2").read_units("a").tolist() == [5, 6]
    assert load_units("scp:a.scp") == {"a": [5, 6]}
    with pytest.raises(TableError, match=r"Name it scp:a\.scp"):
        read_tokens("a.scp")


@pytest.mark.parametrize("range_text", ["4:2", "8:13", "10:11", "0:1,0:4", "-1:2", "0:4:2", "0:1,0:1,0:1"])
def test_rejects_invalid_scp_range(range_text):
    table = write_range_scp(MATRIX, range_text)
    for read_entry in (table.read_matrix, table.read_length):
        with pytest.raises(TableError, match=r"a\.scp:1: cannot read a .*the range"):
            read_entry("a")
