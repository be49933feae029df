"""Decoding piped and compressed audio into FLAC shards."""

import numpy as np
import soundfile

from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.shards import shard_audio


def test_shards_are_written_once_and_preserve_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("istp_cli.kaldi.shards.MIN_SHARD_UTTERANCES", 3)
    monkeypatch.setenv("RUNS", str(tmp_path / "runs"))
    rng = np.random.default_rng(0)
    for name, sample_rate, num_channels in (
        ("a.wav", 16000, 1),
        ("b.wav", 22050, 2),
        ("c.mp3", 16000, 1),
        ("d.flac", 8000, 1),
    ):
        soundfile.write(tmp_path / name, rng.uniform(-0.4, 0.4, (2 * sample_rate, num_channels)), sample_rate)
    sources = {name: f"echo >> $RUNS; cat {tmp_path}/{name}.wav |" for name in "ab"}
    sources |= {"c": tmp_path / "c.mp3", "d": tmp_path / "d.flac"}
    (tmp_path / "wav.scp").write_text("".join(f"{name} {source}\n" for name, source in sources.items()))
    time_ranges = {"1": "0.013 0.777", "2": "0.5 -1"}
    segments = [f"{prefix}{name} {name} {times}\n" for prefix, times in time_ranges.items() for name in sources]
    (tmp_path / "segments").write_text("".join(segments))
    data = DataDir.load(tmp_path)
    expected = [samples for _, samples in read_audio(data.utterances)]
    (tmp_path / "runs").write_text("")
    for _ in range(2):
        shard_audio(data, tmp_path / "shards").save(tmp_path / "sharded")
    sharded_utterances = DataDir.load(tmp_path / "sharded").utterances
    assert [utterance.source.endswith("d.flac") for utterance in sharded_utterances] == [False, False, False, True] * 2
    for (utterance, samples), original in zip(read_audio(sharded_utterances), expected, strict=True):
        np.testing.assert_allclose(samples, original, rtol=0, atol=1e-7 * utterance.key.endswith("c"))
    assert (tmp_path / "runs").read_text() == "\n\n"
