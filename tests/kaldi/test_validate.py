"""Validating and fixing data directories."""

from pathlib import Path

import numpy as np
import pytest

from istp_cli.kaldi import validate
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.tables import read_table
from istp_cli.kaldi.validate import validate_data_dir

WAV_SCP = (
    "good one.wav\nno_text one.wav\nempty one.wav\nmissing missing.wav\nfails false |\nconflict one.wav\nsame one.wav\n"
)
TEXT = "good a\nno_audio b\nempty\nmissing c\nfails d\nconflict e\nconflict f\nsame g\nsame g\n"


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def test_reports_counts_duration_and_sample_rates(write_data_dir, write_audio):
    write_audio("48khz.flac", sample_rate=48000)
    report = validate_data_dir(write_data_dir("a one.wav\nb cat two.wav |\nc 48khz.flac", utt2spk="a s\nb s\nc t"))
    assert (report.is_valid, report.utterance_count, report.speaker_count, report.sample_rate_counts) == (
        True,
        3,
        2,
        {16000: 2, 48000: 1},
    )
    assert report.duration_hours == pytest.approx(4 / 3600)
    assert "extraction only" in report.format_summary()


def test_reports_all_problems_without_modifying_tables(write_data_dir):
    original_files = read_files(write_data_dir(WAV_SCP, text=TEXT))
    assert {problem.key: problem.kind for problem in validate_data_dir("data").problems} == {
        "no_text": "not in text",
        "no_audio": "not in wav.scp",
        "empty": "empty transcript",
        "missing": "unreadable audio",
        "fails": "unreadable audio",
        "conflict": "duplicate key",
        "same": "duplicate key",
    }
    assert read_files("data") == original_files


def test_fix_drops_invalid_utterances_and_backs_up_every_version(write_data_dir, write_file):
    first_version = read_files(write_data_dir(WAV_SCP, text=TEXT, utt2dur="good 1\nmissing 1\n"))
    report = validate_data_dir("data", fix=True)
    assert (report.is_valid, report.dropped_keys) == (
        True,
        ["conflict", "empty", "fails", "missing", "no_audio", "no_text"],
    )
    assert DataDir.load("data").text == {"good": "a", "same": "g"}
    assert read_table("data/wav.scp") == {"good": "one.wav", "same": "one.wav"}
    assert read_table("data/utt2dur") == {"good": "1"}
    assert validate_data_dir("data", fix=True).backup_dir is None

    write_file("data/text", "good a\n")
    second_version = read_files("data")
    validate_data_dir("data", fix=True)
    assert (read_files("data/.backup"), read_files("data/.backup/2")) == (first_version, second_version)


def test_fix_drops_invalid_segments_and_unused_recordings(write_data_dir):
    segments = "a r 0 1.2\nb r 0.5 0.2\nc s 0 9\nd z 0 1\ne twice 0 1"
    speakers = "".join(f"{key} ann\n" for key in "abcde")
    wav_scp = "r one.wav\ns one.wav\ntwice one.wav\ntwice two.wav"
    report = validate_data_dir(write_data_dir(wav_scp, segments=segments, utt2spk=speakers, spk2utt="bob a"), fix=True)
    assert report.dropped_keys == list("bcde")
    assert (list(read_table("data/wav.scp")), read_table("data/spk2utt")) == (["r"], {"ann": "a"})
    assert validate_data_dir("data").is_valid


def test_fix_keeps_utterances_that_only_lack_a_channel_selection(write_data_dir):
    write_data_dir("r two.wav", segments="a r 0 1\nb r 1 2\nc r 2 1", utt2spk="a ann\nb bob\nc bob")
    report = validate_data_dir("data", fix=True)
    assert ([problem.key for problem in report.problems], report.dropped_keys) == (["a", "b"], ["c"])
    assert validate_data_dir("data", channel=0).utterance_count == 2


@pytest.mark.parametrize(
    ("wav_scp", "text"), [("a missing.wav", "a x"), ("a one.wav\nb missing.wav", "a 你好".encode("gbk")), ("", "")]
)
def test_fix_changes_nothing_if_result_is_empty_or_a_table_is_unreadable(write_data_dir, wav_scp, text):
    original_files = read_files(write_data_dir(wav_scp, text=text))
    assert not validate_data_dir("data", fix=True).is_valid
    assert read_files("data") == original_files


def test_decodes_large_corpus_only_if_requested(write_data_dir, write_audio, monkeypatch):
    write_audio("nan.wav", np.array([0, np.nan]), subtype="FLOAT")
    write_data_dir("a nan.wav\nb one.wav")
    assert "NaN" in validate_data_dir("data").problems[0].message
    monkeypatch.setattr(validate, "MAX_AUTO_DECODE_HOURS", 0)
    assert "--decode" in validate_data_dir("data").format_summary()
    assert [validate_data_dir("data", decode=decode).is_valid for decode in (False, True)] == [True, False]


def test_fix_keeps_the_mode_of_tables_and_backups(write_data_dir):
    directory = write_data_dir("a one.wav\nb missing.wav", text="a x\nb y", utt2spk="a s\nb s")
    expected = {"text": 0o600, "wav.scp": 0o664, "utt2spk": 0o640}
    for name, mode in expected.items():
        (directory / name).chmod(mode)
    assert validate_data_dir(directory, fix=True).dropped_keys == ["b"]
    for parent in (directory, directory / ".backup"):
        assert {name: (parent / name).stat().st_mode & 0o777 for name in expected} == expected
    assert (directory / "spk2utt").stat().st_mode & 0o777 == 0o640


def test_json_report_keeps_the_released_keys(write_data_dir):
    directory = write_data_dir("a one.wav\nb one.wav\nc one.wav", text="a x\nb y", utt2spk="a s\nb s\nc s")
    message = f"{directory}/wav.scp:3: c is not in {directory}/text."
    assert validate_data_dir(directory, fix=True).to_dict() == {
        "ok": True,
        "path": str(directory),
        "utterances": 2,
        "recordings": 2,
        "speakers": 1,
        "hours": 2 / 3600,
        "sample_rates": {16000: 2},
        "problems": [],
        "warnings": [],
        "fixed": [{"kind": "not in text", "key": "c", "message": message, "fixable": True}],
        "dropped": ["c"],
        "backup": str(directory / ".backup"),
        "notes": [],
    }


def test_fix_keeps_transcripts_that_the_lexicon_covers(write_data_dir, write_file, run_cli):
    write_data_dir("a one.wav\nb one.wav\nc one.wav", text="a hello\nb hello мир\nc hello дом")
    write_file("lexicon.txt", "мир M IY1 R\n")
    findings = run_cli("validate", "data").stderr
    assert "unreadable characters (2)" in findings
    assert "--lexicon FILE" in findings
    findings = run_cli("validate", "data", "--lexicon", "lexicon.txt").stderr
    assert "unreadable characters (1)" in findings
    assert "istp validate --fix --lexicon lexicon.txt data" in findings
    run_cli("validate", "data", "--fix", "--lexicon", "lexicon.txt")
    assert read_table("data/text") == {"a": "hello", "b": "hello мир"}
