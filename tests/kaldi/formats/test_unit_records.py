"""Reading JSON Lines and Parquet unit tables."""

from pathlib import Path

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.table_writer import write_units
from istp_cli.kaldi.tables import read_table

UNITS = {"007": [5, 5, 70000], "utt1": [7], "语音": []}


def load_units(spec):
    return {key: units.tolist() for key, units in read_units(spec)}


def import_parquet():
    return pytest.importorskip("pyarrow.parquet", reason="needs the parquet extra")


def test_reads_jsonl_with_bom_blank_lines_and_extra_fields(write_file):
    content = '\ufeff{ "units": [1, 2.0], "id": 5, "text": "x"}\r\n\r\n{"id": "b", "units": []}'
    assert load_units(write_file("a.jsonl", content)) == {"5": [1, 2], "b": []}


@pytest.mark.parametrize(
    "line",
    [
        *('{"id": "b", "units": [1', "[1]", '{"units": [1]}', '{"id": "b c", "units": [1]}', '{"id": "b"}'),
        *(f'{{"id": "b", "units": {units}}}' for units in ('"1 2"', "[true]", "[[1]]", "[1.5]", [2**31], [10**30])),
        '{"id": "a", "units": [1]}',
    ],
)
def test_invalid_jsonl_record_names_its_line(write_file, line):
    with pytest.raises(TableError, match=r"a\.jsonl:2: "):
        load_units(write_file("a.jsonl", '{"id": "a", "units": [1]}\n' + line))


def test_rejects_truncated_parquet_and_missing_columns(write_file):
    parquet = import_parquet()
    write_units("a.parquet", UNITS.items())
    parquet.write_table(parquet.read_table("a.parquet").rename_columns(["id", "codes"]), "b.parquet")
    with pytest.raises(TableError, match="has the columns id, codes"):
        load_units("b.parquet")
    with pytest.raises(TableError, match="truncated"):
        load_units(write_file("a.parquet", Path("a.parquet").read_bytes()[:-20]))
    with pytest.raises(TableError, match="Parquet format, which is read for units only"):
        read_table("b.parquet")
