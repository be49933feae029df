"""What holds for every corpus format: loading, sharding, `prepare` and `validate`."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.corpora.detection import open_corpus
from istp_cli.kaldi.corpora.validate import validate_corpus
from istp_cli.kaldi.data_dir import DataDir, load_utterances
from istp_cli.kaldi.prepare import prepare_data_dir
from istp_cli.kaldi.sources import compute_audio_fingerprint
from tests.fixtures.corpus_formats import FORMATS, get_labels, write_corpus_format


@pytest.fixture
def audio_paths(write_noise):
    return [write_noise(f"clips/{name}") for name in ("b2.wav", "a1.flac", "b1.wav", "a3.flac", "a2.wav")]


def assert_audio_equals_files(utterances, audio_paths):
    waveforms = {utterance.key: samples for utterance, samples in read_audio(utterances)}
    assert sorted(waveforms) == sorted(path.stem for path in audio_paths)
    for path in audio_paths:
        assert np.array_equal(waveforms[path.stem], soundfile.read(path, dtype="float32")[0])


@pytest.mark.parametrize("corpus_format", FORMATS)
def test_loading_and_sharding_give_the_samples_of_the_files(corpus_format, audio_paths):
    data = write_corpus_format(corpus_format, audio_paths, Path("corpus"))
    assert_audio_equals_files(load_utterances(data), audio_paths)
    for shard_count in (1, 4, 50):
        shards = open_corpus(data).split_into_shards(lambda seconds, count=shard_count: seconds / count, False)
        assert len({shard.fingerprint for shard in shards}) == len(shards) >= min(shard_count, 3)
        utterances = [entry.utterance for shard in reversed(shards) for entry in shard.read_entries()]
        assert len(utterances) == len(audio_paths)
        assert_audio_equals_files(utterances, audio_paths)


@pytest.mark.parametrize("corpus_format", FORMATS)
def test_prepare_writes_plain_files_and_labels_and_repeats_exactly(corpus_format, audio_paths):
    data = write_corpus_format(corpus_format, audio_paths, Path("corpus"))
    prepare_data_dir(data, Path("data"))
    data_dir = DataDir.load("data")
    assert_audio_equals_files(data_dir.utterances, audio_paths)
    suffixes = {utterance.key: Path(utterance.source).suffix for utterance in data_dir.utterances}
    assert suffixes == {path.stem: path.suffix for path in audio_paths}
    assert not Path("data/segments").exists()
    text, utt2spk, utt2lang = (
        {path.stem: get_labels(path)[name] for path in audio_paths} for name in ("text", "speaker", "language")
    )
    assert data_dir.text == (None if corpus_format == "recordings" else text)
    if corpus_format not in ("directory", "recordings"):
        assert (data_dir.utt2spk, data_dir.utt2lang) == (utt2spk, utt2lang)
    fingerprint = compute_audio_fingerprint(data_dir.utterances)
    assert compute_audio_fingerprint(prepare_data_dir(data, Path("data")).utterances) == fingerprint


def test_audio_unpacked_beside_the_shards_does_not_hide_them(audio_paths):
    data = write_corpus_format("tar_shards", audio_paths, Path("corpus"))
    first, second = (prepare_data_dir(data, data / "kaldi") for _ in range(2))
    assert first.text and first == second


@pytest.mark.parametrize("corpus_format", FORMATS)
def test_validate_names_and_prepare_skips_corrupt_audio(corpus_format, audio_paths):
    is_lhotse = corpus_format in ("cuts", "recordings")
    if not is_lhotse:
        audio_paths[0].write_bytes(b"<html>403</html>")
    data = write_corpus_format(corpus_format, audio_paths, Path("corpus"))
    audio_paths[0].write_bytes(b"<html>403</html>")
    report = validate_corpus(open_corpus(data, split_supervisions=True))
    assert [(problem.kind, problem.key) for problem in report.problems] == [("unreadable audio", "b2")]
    assert (report.utterance_count, report.sample_rate_counts) == (4, {16000: 4})
    assert report.duration_hours == pytest.approx(2 / 3600)
    assert "istp prepare" in report.format_findings() and "--fix" not in report.format_findings()
    assert list(prepare_data_dir(data, Path("data")).utt2spk) == ["a1", "a2", "a3", "b1"]


@pytest.mark.parametrize("corpus_format", ["directory", "nemo", "parquet_shards", "tar_shards"])
def test_changed_audio_changes_only_its_shard_fingerprint(corpus_format, audio_paths):
    data = write_corpus_format(corpus_format, audio_paths, Path("corpus"))

    def list_fingerprints():
        return {shard.fingerprint for shard in open_corpus(data).split_into_shards(lambda _: 0.1, False)}

    fingerprints = list_fingerprints()
    assert list_fingerprints() == fingerprints
    (audio_paths[0] if corpus_format == "nemo" else min(data.iterdir())).touch()
    assert 0 < len(list_fingerprints() & fingerprints) < len(fingerprints)
