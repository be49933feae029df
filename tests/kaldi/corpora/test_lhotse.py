"""lhotse manifests, with lhotse's own loader as the reference."""

from pathlib import Path

import numpy as np
import pytest
from lhotse import AudioSource, CutSet, Recording, SupervisionSegment, SupervisionSet

from istp_cli.errors import AudioError
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.prepare import prepare_data_dir


@pytest.fixture
def stereo_cut(write_noise):
    return Recording.from_file(write_noise("call.wav", 2, num_channels=2)).to_cut()


def save_cuts(*cuts):
    CutSet.from_cuts(cuts).to_file("cuts.jsonl.gz")
    return "cuts.jsonl.gz"


def test_offsets_and_channels_equal_lhotse(stereo_cut, write_noise, read_corpus):
    sources = [AudioSource("file", [index], str(write_noise(f"side{index}.wav", 2))) for index in (0, 1)]
    split_cut = Recording("split", sources, 16000, 32000, 2.0).to_cut()
    rng = np.random.default_rng(0)
    cuts = [
        cut.truncate(offset=rng.uniform(0, 1), duration=rng.uniform(0.1, 1))
        for cut in [stereo_cut, *stereo_cut.to_mono(), *split_cut.to_mono()] * 8
    ]
    cuts.append(stereo_cut.resample(16000))
    waveforms = read_corpus(save_cuts(*cuts))
    assert len(waveforms) == len(cuts)
    for cut in cuts:
        assert np.array_equal(waveforms[cut.id], cut.load_audio().mean(0))


def test_accepts_resampling_that_keeps_the_band(write_noise, read_corpus):
    cut = Recording.from_file(write_noise("a.wav", 2, sample_rate=48000)).to_cut()
    cut = cut.truncate(offset=0.5, duration=1).with_id("a")
    expected = read_corpus(save_cuts(cut))["a"]
    assert np.array_equal(read_corpus(save_cuts(cut.resample(16000)))["a"], expected)


def test_prepare_splits_cuts_by_supervision(stereo_cut, read_corpus):
    stereo_cut.supervisions = [
        SupervisionSegment("s1", "call", 0.25, 0.5, 0, "hello\nthere", "English", "Ann Lee"),
        SupervisionSegment("s2", "call", 0.5, 1.0, 1, "你好", "Chinese", "bo"),
        SupervisionSegment("s3", "call", 1.5, 0.5, 1, "truncated by the cut", "English", "bo"),
    ]
    manifest = save_cuts(stereo_cut.truncate(offset=0.125, duration=1.5).with_id("cut"))
    assert list(read_corpus(manifest)) == ["cut"]
    prepare_data_dir(manifest, Path("data"))
    data = DataDir.load("data")
    assert data.text == {"s1": "hello there", "s2": "你好"}
    assert (data.utt2spk, data.utt2lang) == ({"s1": "Ann_Lee", "s2": "bo"}, {"s1": "en", "s2": "zh"})
    (_, first), (_, second) = read_audio(data.utterances)
    assert np.array_equal(first, stereo_cut.load_audio()[0, 4000:12000])
    assert np.array_equal(second, stereo_cut.load_audio()[1, 8000:24000])


@pytest.mark.parametrize(
    ("transform_fn", "message"),
    [
        (lambda cut: cut.perturb_speed(1.1), "transform Speed"),
        (lambda cut: cut.perturb_volume(0.5), "transform Volume"),
        (lambda cut: cut.resample(8000), "transform Resample"),
        (lambda cut: cut.pad(duration=3), "MixedCut"),
        (lambda cut: cut.with_recording_path_prefix("/missing"), "cannot open /missing"),
    ],
)
def test_rejects_audio_that_it_cannot_reproduce(write_noise, read_corpus, transform_fn, message):
    write_noise("a.wav")
    with pytest.raises(AudioError, match=rf"cuts\.jsonl\.gz:1: .*{message}"):
        read_corpus(save_cuts(transform_fn(Recording.from_file("a.wav").to_cut())))


def test_never_runs_a_command_source(read_corpus):
    recording = Recording("a", [AudioSource("command", [0], "touch ran")], 16000, 16000, 1.0)
    with pytest.raises(AudioError, match='the type "command"'):
        read_corpus(save_cuts(recording.to_cut()))
    assert not Path("ran").exists()


def test_rejects_a_supervisions_manifest(read_corpus):
    SupervisionSet.from_segments([SupervisionSegment("s", "a", 0, 1)]).to_file("supervisions.jsonl")
    with pytest.raises(AudioError, match="lhotse cut simple"):
        read_corpus("supervisions.jsonl")
