"""Detection of held-out audio in the training data."""

import shutil

import numpy as np
import pytest
import soundfile

from istp_cli.errors import TableError
from istp_cli.kaldi.utterance import Utterance
from istp_cli.pipeline.leakage import check_leakage, find_leaks

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 16000, np.int16)


def create_utterance(key, source, *segment):
    return Utterance(key, "recording" if segment else key, str(source), *segment)


@pytest.fixture
def recording(tmp_path):
    soundfile.write(tmp_path / "a.wav", SAMPLES, 16000)
    return tmp_path / "a.wav"


@pytest.mark.parametrize("kind", ["same", "symlink", "copy", "flac", "command"])
def test_detects_identical_audio(recording, tmp_path, kind):
    (tmp_path / "link.wav").symlink_to(recording)
    shutil.copy(recording, tmp_path / "copy.wav")
    soundfile.write(tmp_path / "a.flac", SAMPLES, 16000)
    sources = {"same": "a.wav", "symlink": "link.wav", "copy": "copy.wav", "flac": "a.flac"}
    source = tmp_path / sources[kind] if kind in sources else f"cat '{recording}' |"
    with pytest.raises(TableError, match=r"test1 \(.*\) has the audio of training utterance train1 "):
        check_leakage([create_utterance("train1", recording)], [create_utterance("test1", source)])


@pytest.mark.parametrize("name", ["b.wav", "a.flac"])
def test_accepts_audio_that_differs_in_one_sample(recording, tmp_path, name):
    soundfile.write(tmp_path / name, np.append(SAMPLES[:-1], np.int16(1)), 16000)
    assert not find_leaks([create_utterance("train1", recording)], [create_utterance("test1", tmp_path / name)])


def test_detects_only_segments_that_overlap_on_one_channel(recording):
    train = [create_utterance("train1", recording, 1, 2, 0), create_utterance("train2", recording, 8, None, 0)]
    segments = {
        "adjacent": (1.99, 3, 0),
        "before": (0, 1, 0),
        "inside": (1.2, 1.4, 0),
        "mixed_channels": (1, 2, None),
        "other_channel": (1, 2, 1),
        "partial": (1.5, 3, 0),
        "tail": (9, 10, 0),
    }
    leaks = find_leaks(train, [create_utterance(key, recording, *segment) for key, segment in segments.items()])
    expected = {"inside": "train1", "mixed_channels": "train1", "partial": "train1", "tail": "train2"}
    assert {leak.held_out.key: leak.train.key for leak in leaks} == expected
