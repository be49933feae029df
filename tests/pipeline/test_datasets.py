"""Indexed datasets, compared with the same data directories in memory."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import soundfile

from istp_cli.errors import IstpError
from istp_cli.kaldi import database
from istp_cli.kaldi.data_dir import DataDir, load_utterances
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.pipeline.datasets import hash_tables, open_audio, open_data_dir, sample_durations
from istp_cli.text.language import resolve_utt2lang
from istp_cli.utils.hashing import hash_values
from istp_cli.utils.keys import sample_keys

DATA_DIR = Path("corpus/data")
SEGMENTED_TABLES = {
    "wav.scp": "r2 stereo.wav\nr1 mono.wav\nr3 cat mono.wav |\nunused /missing.wav",
    "segments": "\ufeffe r1 0.5 -1\r\n\r\n好 r2 0 1\r\nb\tr3 -0 0.25\r\na r1 0 0.5\r\nc r2 0.1 1 A",
    "reco2file_and_channel": "r2 call B",
    "text": 'e say "x"\n好 你好\na 1\nc  a  b \nb \\',
    "utt2spk": "a s1\nb b\nc s1\ne s2\n好 s1",
}
UNSEGMENTED_TABLES = {
    "wav.scp": "c stereo.wav\na mono.wav\nb stereo.wav",
    "reco2file_and_channel": "c call 1",
    "phones": "a k\nb k o\nc o",
}


@pytest.fixture(autouse=True)
def indexed_corpus(tmp_path, monkeypatch):
    """Index every table in batches of two rows, in a working directory whose name is not UTF-8."""
    monkeypatch.setattr(database, "MIN_INDEXED_BYTES", 0)
    monkeypatch.setattr(database, "BATCH_ROW_COUNT", 2)
    working_dir = tmp_path / "a ?#% \udcff"
    (working_dir / DATA_DIR).mkdir(parents=True)
    monkeypatch.chdir(working_dir)
    soundfile.write("corpus/mono.wav", np.zeros(16000), 16000)
    soundfile.write("corpus/stereo.wav", np.zeros((16000, 2)), 16000)


def write_tables(tables):
    for name, content in tables.items():
        (DATA_DIR / name).write_text(content, encoding="utf-8")


def open_valid_data_dir(channel=None):
    return open_data_dir(DATA_DIR, channel, lambda: pytest.fail("the directory was loaded into memory"))


@pytest.mark.parametrize("channel", [None, 1])
@pytest.mark.parametrize(
    "tables", [SEGMENTED_TABLES, UNSEGMENTED_TABLES, UNSEGMENTED_TABLES | {"utt2lang": "b de\na fr\nc de"}]
)
def test_indexed_directory_equals_the_loaded_one(tables, channel):
    write_tables(tables)
    data_dir = DataDir.load(DATA_DIR, channel)
    expected_labels = {name: table for name in ("text", "phones") if (table := getattr(data_dir, name))}
    expected_labels["utt2lang"] = resolve_utt2lang(data_dir.utt2spk, data_dir.utt2lang, data_dir.text)
    dataset = open_valid_data_dir(channel)
    assert list(dataset.utterances.values()) == data_dir.utterances
    assert dataset.fingerprint == compute_audio_fingerprint(data_dir.utterances)
    assert dataset.labels == expected_labels | {"utt2spk": data_dir.utt2spk}
    for name, table in expected_labels.items():
        assert dataset.hash_labels(name) == hash_values(table)
    assert hash_tables([(dataset.labels["utt2spk"], {})] * 2) == hash_values([(data_dir.utt2spk, {})] * 2)
    for data in (DATA_DIR, DATA_DIR.absolute(), f"scp:{DATA_DIR}/wav.scp"):
        assert list(open_audio(data, channel).utterances.values()) == load_utterances(data, channel)


@pytest.mark.parametrize(
    "invalid_tables",
    [
        {"text": "a x\nb x\nc x\ne x"},
        {"text": "a x\nb x\nc x\ne x\nz x"},
        {"text": "a x\nb x\nc x\ne x\n好 x\n😀 x"},
        {"text": "a x\nb x\nc x\ne x\n好"},
        {"utt2spk": "a s\nb s\nc s\ne s\n好 s\na s"},
        {"utt2lang": "a en\nb en\nc en\ne en\n好 zh en"},
        {"segments": ""},
        {"segments": "a r1 0 1\nb r1 0 1\nc r1 0 1\ne r9 0 1\n好 r1 1 0"},
        {"reco2file_and_channel": "r2 call B\nunused call C"},
        {"wav.scp": "r1 stereo.wav\nr2 stereo.wav\nr3 mono.wav"},
    ],
)
def test_invalid_directory_raises_the_error_of_the_loader(invalid_tables):
    write_tables(SEGMENTED_TABLES | invalid_tables)
    with pytest.raises(IstpError) as expected:
        DataDir.load(DATA_DIR)
    with pytest.raises(IstpError) as actual:
        open_data_dir(DATA_DIR, None, lambda: DataDir.load(DATA_DIR))
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize(
    "change_fn",
    [
        lambda: os.utime("corpus/mono.wav", (1, 1)),
        lambda: os.link("corpus/stereo.wav", "mono.wav"),
        lambda: (DATA_DIR / "reco2file_and_channel").unlink(),
    ],
    ids=["audio is modified", "a relative path resolves elsewhere", "a table is deleted"],
)
def test_index_is_reused_until_an_input_changes(change_fn):
    write_tables(UNSEGMENTED_TABLES)
    old_fingerprint = open_valid_data_dir().fingerprint
    (index_path,) = DATA_DIR.glob(".*.index")
    status = index_path.stat()
    open_valid_data_dir()
    assert (index_path.stat().st_ino, index_path.stat().st_mtime_ns) == (status.st_ino, status.st_mtime_ns)
    change_fn()
    assert old_fingerprint != open_valid_data_dir().fingerprint == compute_audio_fingerprint(load_utterances(DATA_DIR))


def test_cached_durations_follow_the_audio():
    write_tables(UNSEGMENTED_TABLES)

    def read_sizes(utterances):
        return {utterance.key: Path(utterance.source).stat().st_size for utterance in utterances}

    for num_samples in (100, 200):
        soundfile.write("corpus/mono.wav", np.zeros(num_samples), 16000)
        assert open_audio(DATA_DIR).cache_durations("sizes", read_sizes) == read_sizes(load_utterances(DATA_DIR))


@pytest.mark.parametrize("budget_seconds", [0, 0.01, 7, 1000])
def test_streamed_sample_equals_sample_keys(budget_seconds):
    rng = random.Random(0)
    seconds = {f"u{index:03d}": rng.random() for index in range(100)}
    assert list(sample_durations(seconds.items(), budget_seconds, 3)) == sample_keys(seconds, budget_seconds, 3)
