"""Format selection by output suffix and by input content, including gzip."""

import gzip
import json
import sys
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.formats import unit_records
from istp_cli.kaldi.table_reader import read_tokens, read_units
from istp_cli.kaldi.table_writer import write_features, write_units
from istp_cli.kaldi.tables import read_table, write_table
from istp_cli.pipeline.sharding import Job, write_sharded_units

UNITS = {"007": [5, 5, 70000], "utt1": [7], "语音": []}
RECORDS = [{"id": key, "units": units} for key, units in UNITS.items()]
KALDI_TEXT = "007 5 5 70000\nutt1 7\n语音 \n"
MATRIX = np.arange(40, dtype=np.float32).reshape(10, 4)


def load_units(spec):
    return {key: units.tolist() for key, units in read_units(spec)}


def import_parquet():
    return pytest.importorskip("pyarrow.parquet", reason="needs the parquet extra")


def assert_has_format(name):
    """Read an output with the format's reference library, and then with the project's readers."""
    if name.endswith(".parquet"):
        assert import_parquet().read_table(name).to_pylist() == RECORDS
    else:
        content = Path(name).read_bytes()
        text = (gzip.decompress(content) if name.lower().endswith(".gz") else content).decode()
        if ".jsonl" in name:
            assert [json.loads(line) for line in text.splitlines()] == RECORDS
        else:
            assert text == KALDI_TEXT
    assert load_units(name) == load_units(f"ark:{name}") == UNITS
    assert read_tokens(name) == {key: list(map(str, units)) for key, units in UNITS.items()}


@pytest.fixture(params=["a.txt.gz", "a.GZ", "a.jsonl", "a.jsonl.gz", "a.parquet"])
def output_name(request, monkeypatch):
    if request.param.endswith(".parquet"):
        import_parquet()
        monkeypatch.setattr(unit_records, "_ROW_GROUP_SIZE", 2)
    return request.param


@pytest.mark.parametrize("prefix", ["", "ark,t:"])
def test_suffix_selects_the_output_format(output_name, prefix):
    assert write_units(prefix + output_name, UNITS.items()) == 3
    assert_has_format(output_name)


def test_sharded_and_resumed_output_has_the_format(output_name):
    written_keys = []

    def write_shard(keys, spec):
        if keys == ["语音"] and "interrupted" not in written_keys:
            written_keys.append("interrupted")
            raise KeyboardInterrupt
        written_keys.extend(keys)
        return {"utterances": write_units(spec, ((key, UNITS[key]) for key in keys))}

    def run_job(job_number):
        write_sharded_units(output_name, [[key] for key in UNITS], list, write_shard, Job(job_number, 2))

    with pytest.raises(KeyboardInterrupt):
        run_job(1)
    run_job(2)
    assert not Path(output_name).exists()
    run_job(1)
    assert written_keys == ["007", "interrupted", "utt1", "语音"]
    assert_has_format(output_name)


def test_empty_table_round_trips_and_failed_write_keeps_it(output_name):
    write_units(output_name, [])
    for entries, message in [([("a", [1]), ("a", [2])], "twice"), ([("a", [0.5])], "not a unit")]:
        with pytest.raises(TableError, match=message):
            write_units(output_name, entries)
    assert load_units(output_name) == {}
    assert list(Path().iterdir()) == [Path(output_name)]


@pytest.mark.parametrize(
    "spec",
    [
        *("a.npy", "a.NPZ", "a.pt", "a.json", "a.csv", "a.km", "a.txt.xz", "a.tar.gz", "a.npy.gz", "a.parquet.gz"),
        *("ark:a.npy", "ark,scp:a.ark.gz,a.scp", "ark,scp:a.jsonl,a.scp", "ark,scp:a.ark,a.jsonl"),
    ],
)
def test_rejects_unsupported_output_before_any_work(spec):
    with pytest.raises(TableError):
        write_units(spec, UNITS.items())
    with pytest.raises(TableError):
        write_sharded_units(spec, [["a"]], list, lambda *_: pytest.fail("a shard was computed"), Job())
    assert not list(Path().iterdir())


def test_names_the_parquet_extra_when_pyarrow_is_missing(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(TableError, match=r"istp\[parquet\]"):
        write_sharded_units("a.parquet", [["a"]], list, lambda *_: pytest.fail("a shard was computed"), Job())
    with pytest.raises(TableError, match=r"istp\[parquet\]"):
        load_units(write_file("a.parquet", b"PAR1\x15\x04"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet", "a.npy"])
def test_rejects_text_and_features_under_other_suffixes(name):
    with pytest.raises(TableError, match=name):
        write_table(name, {"a": "HH AH0"})
    with pytest.raises(TableError, match=name):
        write_features(f"ark:{name}", [("a", MATRIX)])
    assert not list(Path().iterdir())


def test_compresses_text_and_feature_tables():
    write_table("phones.gz", {"a": "HH AH0"})
    assert gzip.decompress(Path("phones.gz").read_bytes()) == b"a HH AH0\n"
    assert read_table("phones.gz") == {"a": "HH AH0"}
    write_features("ark:feats.ark.gz", [("a", MATRIX)])
    with gzip.open("feats.ark.gz") as stream:
        np.testing.assert_allclose(dict(kaldiio.load_ark(stream))["a"], MATRIX, atol=1e-3)


@pytest.mark.parametrize("name", ["a.gz", "a.jsonl", "a.parquet", "a.npy"])
def test_reads_kaldi_text_that_was_stored_under_another_suffix(write_file, name):
    assert load_units(write_file(name, KALDI_TEXT)) == UNITS


def test_reads_gzipped_binary_ark_and_rejects_truncation(write_file):
    kaldiio.save_ark("ali.ark", {"a": np.int32([3, 3, 9])})
    compressed = gzip.compress(Path("ali.ark").read_bytes())
    write_file("ali.1.gz", compressed)
    assert load_units("ark:ali.1.gz") == {"a": [3, 3, 9]}
    with pytest.raises(TableError, match="cannot point into the gzip file"):
        load_units(f"scp:{write_file('a.scp', 'a ali.1.gz:2')}")
    write_file("ali.1.gz", compressed[:-5])
    with pytest.raises(TableError, match="truncated"):
        load_units("ark:ali.1.gz")


def test_names_the_format_of_a_numpy_input():
    np.save("a.npy", MATRIX)
    with pytest.raises(TableError, match="NumPy"):
        load_units("a.npy")
