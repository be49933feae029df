"""Reading unit and token tables: syntax, corruption, pickles and commands."""

import os
import pickle
import struct
from pathlib import Path

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_tokens, read_units
from istp_cli.kaldi.table_writer import write_units

UNITS = {"utt2": [5, 5, 70000], "utt1": [7], "语音": []}


def load_units(spec):
    return {key: units.tolist() for key, units in read_units(spec)}


@pytest.mark.parametrize(
    ("line", "units"),
    [
        ("utt12 7", [7]),
        ("utt12", []),
        ("utt12 [ 1 2 3 ]", [1, 2, 3]),
        ("utt12 [1 2 3]", [1, 2, 3]),
        ("utt12 [ ]", []),
        ("utt12  [\n 1.0\n 2e1 ]", [1, 20]),
        ("\ufeffutt12\t1  2\t3 \r\n", [1, 2, 3]),
    ],
)
def test_parses_text_unit_syntax(write_file, line, units):
    assert load_units(write_file("units", line)) == {"utt12": units}


@pytest.mark.parametrize("value", ["1 x", "1.5", "1,2", "1_0", "nan", "2147483648", "9" * 30, "[ 1 2", "[\n1 2\n3 4 ]"])
def test_reports_line_of_invalid_unit(write_file, value):
    with pytest.raises(TableError, match="units:2: cannot read b"):
        load_units(write_file("units", f"a 1\nb {value}\n"))


def test_reads_non_numeric_tokens(write_file):
    table = write_file("phones", "a HH AH0\nb [noise] ni3 [laugh]\nc [ x y ]\nd [ 1.0 2.0 ]\n")
    expected = {"a": ["HH", "AH0"], "b": ["[noise]", "ni3", "[laugh]"], "c": ["x", "y"], "d": ["1", "2"]}
    assert read_tokens(table) == expected


def test_readers_and_writers_reject_duplicate_keys(write_file):
    write_units("ark,scp:a.ark,a.scp", [("a", [1])])
    write_file("duplicate.ark", Path("a.ark").read_bytes() * 2)
    write_file("duplicate.scp", Path("a.scp").read_bytes() * 2)
    write_file("duplicate.txt", "a 1\na 2\n")
    for read_fn, spec in [
        (load_units, "ark:duplicate.ark"),
        (load_units, "scp:duplicate.scp"),
        (load_units, "duplicate.txt"),
        (ScpTable, "duplicate.scp"),
    ]:
        with pytest.raises(TableError, match=r"key a appears twice, in \w+ 1 and 2"):
            read_fn(spec)
    with pytest.raises(TableError, match="key a appears twice"):
        write_units("out", [("a", [1]), ("a", [2])])


def test_rejects_ark_truncated_at_any_offset_of_an_entry(write_file):
    write_units("ark,scp:a.ark,a.scp", [("first", [1]), ("other", [2])])
    content = Path("a.ark").read_bytes()
    for size in range(len(content) // 2 + 1, len(content)):
        write_file("a.ark", content[:size])
        for spec in ("ark:a.ark", "scp:a.scp"):
            with pytest.raises(TableError, match=r"truncated|past the end"):
                load_units(spec)


@pytest.mark.parametrize(("offset", "cause"), [(9999, "past the end"), (3, "no entry starts"), (0, "no Kaldi vector")])
def test_rejects_invalid_scp_offset(write_file, offset, cause):
    write_units("ark:a.ark", [("a", [1, 2])])
    with pytest.raises(TableError, match=f"a.scp:1: cannot read a .*{cause}"):
        load_units(f"scp:{write_file('a.scp', f'a a.ark:{offset}')}")


@pytest.mark.parametrize("length", [2**31 - 1, -1])
def test_rejects_header_with_oversized_or_negative_shape(write_file, length):
    write_file("a.ark", b"a \0BFM " + struct.pack("<bibi", 4, length, 4, length))
    with pytest.raises(TableError, match=r"truncated|corrupt"):
        load_units("ark:a.ark")


@pytest.mark.parametrize("protocol", [0, 4])
@pytest.mark.parametrize("spec", ["ark:a.ark", "scp:a.scp"])
def test_never_loads_pickle_entries(write_file, spec, protocol):
    class DirectoryCreator:
        """Creates a directory if it is unpickled."""

        def __reduce__(self):
            return os.mkdir, ("ran",)

    write_file("a.ark", b"a PKL" + pickle.dumps(DirectoryCreator(), protocol))
    write_file("a.scp", "a a.ark:2\n")
    with pytest.raises(TableError, match="it is a pickle"):
        load_units(spec)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("read_fn", "spec"), [(load_units, "scp:a.scp"), (ScpTable, "a.scp"), (load_units, "ark:touch ran |")]
)
def test_never_runs_commands_in_scp_or_specifier(write_file, read_fn, spec):
    write_file("a.scp", "a touch ran |\n")
    with pytest.raises(TableError, match=r"commands run only from wav\.scp"):
        read_fn(spec)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("spec", "expected_spec"), [("a.scp", "scp:a.scp"), ("ark:a.scp", "scp:a.scp"), ("a.ark", "ark:a.ark")]
)
@pytest.mark.parametrize("read_fn", [load_units, read_tokens])
def test_suggests_missing_specifier_prefix(read_fn, spec, expected_spec):
    write_units("ark,scp:a.ark,a.scp", UNITS.items())
    with pytest.raises(TableError, match=f"Name it {expected_spec}"):
        read_fn(spec)
