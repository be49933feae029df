import tarfile
from pathlib import Path

import numpy as np
import pytest

from istp_cli.errors import AudioError
from istp_cli.kaldi.audio import read_audio, read_durations
from istp_cli.kaldi.corpora.detection import open_corpus
from istp_cli.kaldi.data_dir import load_utterances
from tests.fixtures.corpus_formats import make_tar_sample, write_tar


@pytest.mark.parametrize(("name", "compress"), [("a.tar", False), ("a.tar.gz", True)])
def test_mp3_members_equal_the_files(write_noise, read_corpus, name, compress):
    paths = [write_noise(f"{key}.mp3", 1, sample_rate=24000) for key in "ab"]
    waveforms = read_corpus(write_tar(Path(name), map(make_tar_sample, paths), compress=compress))
    for path in paths:
        assert np.array_equal(waveforms[path.stem], next(read_audio(load_utterances(path)))[1])
    assert read_durations(load_utterances(name)) == {"a": 1, "b": 1}


def test_reads_a_plain_archive_in_any_order(write_noise, write_file):
    long_stem = "你好" * 30
    paths = [
        write_file("x/take.1.txt", "\ufeffone\r\n"),
        write_file("x/._take.1.wav", "macOS"),
        write_file("README.txt", "x"),
    ]
    paths += [write_noise(f"x/{stem}.wav") for stem in ("take.2", "take.1", long_stem)]
    with tarfile.open("a.tar", "w") as archive:
        for path in paths:
            archive.add(path, f"./{path.relative_to(Path.cwd())}")
    entries = open_corpus("a.tar").load_entries()
    assert {utterance.key: record.text for utterance, record in entries} == {
        "x/take.1": "one",
        "x/take.2": "",
        f"x/{long_stem}": "",
    }
    assert [len(samples) for _, samples in read_audio(utterance for utterance, _ in entries)] == [8000] * 3


@pytest.mark.parametrize("offset_field", ["offset", "offset_data"])
def test_reports_truncation_between_and_inside_members(write_noise, read_corpus, offset_field):
    path = write_tar(Path("a.tar"), [make_tar_sample(write_noise(f"{key}.wav")) for key in "ab"])
    with tarfile.open(path) as archive:
        size = getattr(archive.getmember("b.wav"), offset_field)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(AudioError, match=r"a\.tar: .*truncated or corrupt"):
        read_corpus(path)
    first_entry = open_corpus(path).load_entries()[0]
    assert (first_entry.utterance.key, first_entry.record.error) == ("a", "")


@pytest.mark.parametrize(
    ("sample", "message"),
    [({"json": {"text": "hi"}}, "no audio for it"), ({"json": b"{", "wav": b""}, r"b\.json cannot be read")],
)
def test_rejects_missing_audio_and_invalid_labels(read_corpus, sample, message):
    with pytest.raises(AudioError, match=f"utterance b: .*{message}"):
        read_corpus(write_tar(Path("a.tar"), [{"__key__": "b", **sample}]))


def test_a_shard_reads_only_its_own_file(write_noise):
    paths = [write_tar(Path(f"set/{key}.tar"), [make_tar_sample(write_noise(f"{key}.wav"))]) for key in "ab"]
    _, second = open_corpus("set").split_into_shards(lambda _: 600, False)
    paths[0].unlink()
    assert [utterance.key for utterance, _ in read_audio(entry.utterance for entry in second.read_entries())] == ["b"]
