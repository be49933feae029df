"""Building a data directory from a directory of audio files."""

from pathlib import Path

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.prepare import prepare_data_dir
from istp_cli.kaldi.tables import read_table


def prepare_and_load(**options):
    prepare_data_dir(Path("audio"), Path("data"), **options)
    return DataDir.load("data")


def test_reads_sidecar_transcripts_and_skips_unusable_files(write_file, write_audio, caplog):
    for name in ("take 1.5.WAV", "deep/你好.flac", "untranscribed.wav"):
        write_audio(f"audio/{name}")
    write_file("audio/take 1.5.txt", "\ufeffhello\r\nthere  world\r\n")
    write_file("audio/deep/你好.lab", "你好")
    write_file("audio/broken.wav", "not audio")
    write_file("audio/broken.txt", "x")
    write_file("audio/._take.wav", "macOS")
    Path("audio/deep/loop").symlink_to("..")
    assert prepare_and_load().text == {"take_1.5": "hello there world", "你好": "你好"}
    assert [name in caplog.text for name in ("untranscribed.wav", "broken.wav", "._take")] == [True, True, False]


def test_matches_transcript_table_by_stem_name_or_path(write_file, write_audio):
    for name in ("x/a.wav", "x/b.wav", "x/c.wav", "y/c.wav"):
        write_audio(f"audio/{name}")
    table = write_file("table", "a one\nb.wav two\nx/c.wav three\ny/c four\n")
    assert prepare_and_load(text_path=table).text == {"x-a": "one", "x-b": "two", "x-c": "three", "y-c": "four"}
    with pytest.raises(TableError, match=r"c matches both x/c\.wav and y/c\.wav"):
        prepare_and_load(text_path=write_file("table", "c which\n"))
    with pytest.raises(TableError, match="no line gives the transcript"):
        prepare_and_load(text_path=write_file("table", "z one\n"))


def test_takes_speakers_from_subdirectories_only_if_requested(write_audio):
    for name in ("ann/1.wav", "bob/1.wav", "bob/bob_2.wav"):
        write_audio(f"audio/{name}")
    assert len(set(prepare_and_load().utt2spk.values())) == 3
    data = prepare_and_load(speaker_subdirectories=True)
    assert (data.utt2spk, data.text) == ({"ann-1": "ann", "bob-1": "bob", "bob_2": "bob"}, None)


def test_backs_up_existing_tables(write_file, write_audio):
    write_audio("audio/a.wav")
    write_file("data/text", "a existing transcript\n")
    prepare_and_load()
    assert read_table("data/.backup/text") == {"a": "existing transcript"}


def test_rejects_directory_without_audio_and_writes_nothing(write_file):
    write_file("audio/notes.txt", "x")
    with pytest.raises(TableError, match="contains no audio"):
        prepare_and_load()
    assert not Path("data").exists()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("SA1.TXT", "0 46797 She had your dark suit.\n", "She had your dark suit."),
        ("a.lab", "2500000 31000000 hello world", "hello world"),
        ("a.txt", "0.250000\t1.500000\thello", "hello"),
        ("utt12.txt", "utt12 hello world", "hello world"),
        ("0007.txt", "0007\t你好", "你好"),
        ("SA1.txt", "sa1: hello", "hello"),
        ("a.txt", "a.wav hello", "hello"),
        ("LJ001-0001.txt", "LJ001-0001|in 1450|in fourteen fifty", "in fourteen fifty"),
        ("arctic_a0001.txt", '( arctic_a0001 "Author of the trail." )', "Author of the trail."),
        *(
            (name, text, text)
            for name, text in [
                ("a.txt", "2019 2020 赛季"),
                ("a.lab", "0 1 2 3"),
                ("a.txt", "1.5 2.5 percent"),
                ("hello.txt", "hello world"),
                ("7.txt", "7 days"),
                ("utt1.txt", "utt12 is another key"),
                ("room 101.txt", "room 101"),
            ]
        ),
    ],
)
def test_removes_times_and_keys_from_sidecar_transcripts(write_file, write_audio, name, content, expected):
    write_audio(write_file(f"audio/{name}", content).with_suffix(".wav"))
    assert list(prepare_and_load().text.values()) == [expected]


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        ("0 1200000 sil\n1200000 2000000 hh -35.2\n", "HTK .lab"),
        ("0.0\t0.4\thello\n0.4\t0.9\tworld\n", "Audacity"),
        ('#!MLF!#\n"*/a.lab"\nhello\n.\n', "HTK master label"),
        ("separator ;\n#\n0.2 125 pau\n", "Festival"),
        ("1\n00:00:00,000 --> 00:00:01,000\nhello\n", "SRT"),
        ("a 1 0.00 0.40 hello\n", "CTM"),
    ],
)
def test_rejects_time_aligned_sidecar_files(write_file, write_audio, content, format_name):
    write_audio(write_file("audio/a.lab", content).with_suffix(".wav"))
    with pytest.raises(TableError, match=rf"a\.lab is .*{format_name}"):
        prepare_and_load()
    assert not Path("data").exists()


def test_rejects_sidecar_names_that_may_be_keys_or_words(write_file, write_audio):
    for name, text in [("one", "one hello"), ("two", "two world")]:
        write_audio(write_file(f"audio/{name}.txt", text).with_suffix(".wav"))
    with pytest.raises(TableError, match="2 transcripts start with their file's name"):
        prepare_and_load()
    for name in ("one", "two"):
        write_file(f"audio/{name}.txt", name)
    assert prepare_and_load().text == {"one": "one", "two": "two"}


@pytest.mark.parametrize("name", ["metadata.csv", "table"])
def test_rejects_ljspeech_metadata_as_the_text_option(write_file, write_audio, name):
    write_audio("audio/a.wav")
    with pytest.raises(TableError, match="LJSpeech"):
        prepare_and_load(text_path=write_file(name, "a|one word\n"))
