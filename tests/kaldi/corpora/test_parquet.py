import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from istp_cli.errors import AudioError, TableError
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.corpora.detection import open_corpus
from istp_cli.kaldi.table_writer import write_units
from tests.fixtures.corpus_formats import make_parquet_row, write_parquet


@pytest.mark.parametrize(
    ("ids", "names", "expected_keys"),
    [
        ([7, 8], ["a.wav", "b.wav"], ["7", "8"]),
        ([7, 7], ["a.wav", "b.wav"], ["a", "b"]),
        ([None, None], [None, None], ["train-000000", "train-000001"]),
        ([None, None], ["audio.wav", "audio.wav"], ["train-000000", "train-000001"]),
    ],
)
def test_keys_come_from_ids_then_paths_then_row_indices(write_noise, read_corpus, ids, names, expected_keys):
    content = write_noise("a.wav").read_bytes()
    rows = [{"id": key, "audio": {"bytes": content, "path": name}} for key, name in zip(ids, names, strict=True)]
    assert list(read_corpus(write_parquet(Path("train.parquet"), rows))) == expected_keys


def test_rows_without_bytes_read_their_path(write_noise, read_corpus):
    paths = [write_noise(f"set/{key}.wav") for key in "abcd"]
    rows = [make_parquet_row(paths[0]), *({"audio": {"bytes": None, "path": path.name}} for path in paths[1:])]
    expected = [soundfile.read(path, dtype="float32")[0] for path in paths]
    paths[0].unlink()
    assert np.array_equal(list(read_corpus(write_parquet(Path("set/a.parquet"), rows)).values()), expected)


@pytest.mark.parametrize("column", ["audio", "speech", "mp3"])
def test_reads_other_column_layouts(write_noise, column):
    path = write_noise("a.wav")
    cell = path.read_bytes() if column == "audio" else {"bytes": path.read_bytes()}
    pyarrow.parquet.write_table(pyarrow.table({column: [cell], "json": [{"text": "hi", "id": "k"}]}), "a.parquet")
    ((utterance, record),) = open_corpus("a.parquet").load_entries()
    assert (utterance.key, record.text) == ("k", "hi")
    assert np.array_equal(next(read_audio([utterance]))[1], soundfile.read(path, dtype="float32")[0])


def test_a_shard_reads_only_its_own_row_groups(write_noise):
    path = write_parquet(Path("a.parquet"), [make_parquet_row(write_noise(f"{key}.wav")) for key in "abcd"])
    chunk = pyarrow.parquet.read_metadata(path).row_group(1).column(0)
    with path.open("r+b") as stream:
        stream.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        stream.write(b"\xff" * chunk.total_compressed_size)
    first, second = open_corpus(path).split_into_shards(lambda seconds: seconds / 2, False)
    assert [utterance.key for utterance, _ in read_audio(entry.utterance for entry in first.read_entries())] == [
        "a",
        "b",
    ]
    with pytest.raises(AudioError, match=r"row 2: utterance c: .*corrupt"):
        list(read_audio(entry.utterance for entry in second.read_entries()))


def test_ignores_a_unit_table_beside_the_shards(write_noise, read_corpus):
    write_parquet(Path("set/a.parquet"), [make_parquet_row(write_noise("a.wav"))])
    write_units("set/units.parquet", [("a", [1])])
    assert list(read_corpus("set")) == ["a"]


def test_rejects_a_truncated_file_and_a_table_without_audio(write_noise, read_corpus):
    path = write_parquet(Path("a.parquet"), [make_parquet_row(write_noise("a.wav"))])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(AudioError, match=r"a\.parquet: .*truncated or corrupt"):
        read_corpus(path)
    pyarrow.parquet.write_table(pyarrow.table({"audio": [{"array": [0.5]}], "text": ["a"]}), path)
    with pytest.raises(AudioError, match="none of the columns audio, text has audio files"):
        read_corpus(path)


def test_names_the_missing_extra(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(TableError, match=r"istp\[parquet\]"):
        open_corpus(write_file("a.parquet", b"PAR1"))
