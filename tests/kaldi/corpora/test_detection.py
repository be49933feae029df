from pathlib import Path

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.corpora.detection import open_corpus
from tests.fixtures.corpus_formats import make_tar_sample, write_tar


@pytest.fixture
def shard_dir(write_noise, working_dir):
    for index in range(3):
        write_tar(working_dir / f"shards/EN/s-{index:03d}.tar", [make_tar_sample(write_noise(f"clips/u{index}.wav"))])
    return working_dir / "shards"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", ["u0", "u1", "u2"]),
        ("EN/s-{001..002}.tar", ["u1", "u2"]),
        ("*/s-{000,002}.tar", ["u0", "u2"]),
        ("**/s-00[01].tar", ["u0", "u1"]),
        ("../clips/u[12].wav", ["u1", "u2"]),
    ],
)
def test_expands_patterns_under_a_directory_with_brackets(shard_dir, read_corpus, pattern, expected):
    assert list(read_corpus(f"{shard_dir}/{pattern}")) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("shards/EN/s-{002..003}.tar", r"no file matches shards/EN/s-003\.tar"),
        ("shards/*.tar", "no file matches"),
        ("{shards/EN,clips}/*", r"matches \.tar, \.wav"),
        ("missing.parquet", "is not a file"),
    ],
)
def test_rejects_missing_or_mixed_files(shard_dir, name, message):
    with pytest.raises(TableError, match=message):
        open_corpus(name)


def test_warns_of_shards_beside_audio_files(shard_dir, read_corpus, write_noise, caplog):
    write_noise("shards/sample.wav")
    assert list(read_corpus("shards")) == ["sample"]
    assert "its 3 tar or Parquet files" in caplog.text


def test_leaves_kaldi_inputs_and_single_files_alone(write_data_dir, write_noise):
    write_noise("take [1].wav")
    for name in (write_data_dir("a one.wav\n"), "data/wav.scp", "scp:a.json", "one.wav", "take [1].wav", "-"):
        assert open_corpus(name) is None
    assert open_corpus(Path("missing [1]/wav.scp")) is None
