"""Loading, subsetting, merging and saving data directories."""

import os
from pathlib import Path

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.audio import read_durations
from istp_cli.kaldi.data_dir import DataDir, load_utterances
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.tables import read_table


def test_speaker_id_defaults_to_the_utterance_key(write_data_dir):
    data = DataDir.load(write_data_dir("b one.wav\nB one.wav", text="b x\nB y"))
    assert [utterance.key for utterance in data.utterances] == list(data.text) == ["B", "b"]
    assert (data.utt2spk, data.utt2lang, data.phones) == ({"B": "B", "b": "b"}, None, None)


def test_loads_phones_without_text(write_data_dir):
    data = DataDir.load(write_data_dir("a one.wav", phones="a k o"))
    assert (data.text, data.phones) == (None, {"a": "k o"})


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"text": "a x"}, r"wav.scp:2: b is not in .*text"),
        ({"text": "a x\nb y\nc z"}, r"text:3: c is not in .*wav.scp"),
        ({"text": "a x\nb"}, "text:2: b has an empty transcript"),
        ({"text": "a x\nb y\na z"}, "a appears twice, in lines 1 and 3"),
        ({"utt2spk": "a s\nb John Smith"}, "utt2spk:2: b .*not one word"),
        ({"segments": "u a 0.8 0.2"}, "segments:1: u .*reversed"),
        ({"segments": "u a -1 1"}, "segments:1: u .*before the start"),
        ({"segments": "u z 0 1"}, "segments:1: u is in recording z"),
        *(
            ({"segments": f"u a {fields}"}, "segments:1: u has")
            for fields in ("0", "0,5 1", "0 nan", "0 1 x", "0 1 0 0")
        ),
    ],
)
def test_invalid_table_errors_suggest_validate_fix(write_data_dir, tables, message):
    with pytest.raises(TableError, match=f"{message}.*\n.*istp validate --fix"):
        DataDir.load(write_data_dir("a one.wav\nb one.wav", **tables))


def test_loads_utterances_from_directory_scp_or_audio_file(write_data_dir, write_audio):
    write_data_dir("r one.wav", segments="u r 0 1", text="other x")
    write_audio("my talk.WAV")
    expected = {"data": "u", "data/wav.scp": "r", "scp:data/wav.scp": "r", "my talk.WAV": "my_talk"}
    assert {data: load_utterances(data)[0].key for data in expected} == expected


@pytest.mark.parametrize("source", ["audio/a b.wav", '"audio/a b.wav"', "cat 'audio/a b.wav' |"])
def test_resolves_relative_paths_against_ancestor_directories(write_data_dir, write_audio, source):
    write_audio("corpus/audio/a b.wav")
    assert read_durations(load_utterances(write_data_dir(f"a {source}", "corpus/data/train"))) == {"a": 1.0}


def test_prefers_working_directory_and_rejects_ambiguous_paths(write_data_dir, write_audio):
    write_audio("corpus/data/a.wav")
    write_audio("corpus/a.wav")
    with pytest.raises(TableError, match=r"wav\.scp:1: a is ambiguous"):
        load_utterances(write_data_dir("a a.wav", "corpus/data"))
    expected_path = write_audio("a.wav")
    assert load_utterances("corpus/data")[0].source == str(expected_path)


def test_saved_subset_loads_from_another_working_directory(write_data_dir, tmp_path, monkeypatch):
    tables = {
        "segments": "a r 0.1 -1 1\nb s 0 0.5\nc t 0 1",
        "text": "a x\nb y\nc z",
        "utt2spk": "a ann\nb ann\nc bob",
        "reco2file_and_channel": "s call B\nt call A",
    }
    DataDir.load(write_data_dir("r two.wav\ns cat two.wav |\nt one.wav", **tables)).subset("ba").save(tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    data = DataDir.load("out")
    assert read_durations(data.utterances) == {"a": 1.9, "b": 0.5}
    assert [utterance.channel for utterance in data.utterances] == [1, 1]
    assert (data.text, read_table("out/spk2utt")) == ({"a": "x", "b": "y"}, {"ann": "a b"})
    assert list(read_table("out/wav.scp")) == ["r", "s"]


def test_saving_removes_stale_tables(write_data_dir):
    write_data_dir("r one.wav", "out", segments="u r 0 1", utt2lang="u en", phones="u a")
    DataDir.load(write_data_dir("a one.wav", text="a x")).save("out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["spk2utt", "text", "utt2spk", "wav.scp"]


def test_merges_segmented_and_unsegmented_directories(write_data_dir):
    segmented = DataDir.load(write_data_dir("r one.wav", "cut", segments="b r 0 0.5", text="b y", utt2lang="b en"))
    unsegmented = DataDir.load(write_data_dir("a two.wav", "whole", text="a x"))
    DataDir.merge([segmented, unsegmented]).save("out")
    data = DataDir.load("out")
    assert (read_durations(data.utterances), data.text, data.utt2lang) == (
        {"a": 2, "b": 0.5},
        {"a": "x", "b": "y"},
        None,
    )


@pytest.mark.parametrize(
    ("wav_scp", "tables", "message"),
    [
        ("a one.wav", {"text": "a x"}, "utterance a is in both .*first.* and .*second"),
        ("a two.wav", {"text": "b x", "segments": "b a 0 1"}, "recording a is in both"),
        ("b one.wav", {"text": "b x", "phones": "b p"}, "first.* no phones table"),
        ("b one.wav", {}, "second.* no text table"),
    ],
)
def test_merge_rejects_conflicting_keys_and_missing_tables(write_data_dir, wav_scp, tables, message):
    first = DataDir.load(write_data_dir("a one.wav", "first", text="a x"))
    with pytest.raises(TableError, match=message):
        DataDir.merge([first, DataDir.load(write_data_dir(wav_scp, "second", **tables))])


@pytest.mark.parametrize("source", ["two.wav", "cat two.wav |", "dd if=two.wav |", "cat <'two.wav'|"])
def test_fingerprint_depends_on_key_segment_channel_and_mtime(write_data_dir, source):
    def compute_fingerprint(segment, directory="data"):
        return compute_audio_fingerprint(load_utterances(write_data_dir(f"r {source}", directory, segments=segment)))

    fingerprints = [
        compute_fingerprint(segment) for segment in ("u r 0 1", "v r 0 1", "u r 0.5 1", "u r 0 2", "u r 0 1 1")
    ]
    DataDir.load("data").save("copy")
    assert compute_audio_fingerprint(load_utterances("copy")) == fingerprints[-1]
    os.utime("two.wav", (1, 1))
    assert len({*fingerprints, compute_fingerprint("u r 0 1")}) == 6
