import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.validate import validate_data_dir

# The scripts in local/ import each other by name, as they do when one is run.
sys.path.insert(0, str(Path(__file__).parents[3] / "local"))


@pytest.fixture
def corpus_tree(tmp_path):
    """An empty corpus directory whose name has non-ASCII and glob characters."""
    return CorpusTree(tmp_path / "语料 [1]")


class CorpusTree:
    """Writes files below `root`, and creates their parent directories."""

    def __init__(self, root):
        self.root = root

    def prepare_path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def write_text(self, name, content):
        self.prepare_path(name).write_text(content, encoding="utf-8")

    def write_audio(self, name, duration_s=0.5, sample_rate=16000):
        tone = 0.3 * np.sin(np.arange(round(duration_s * sample_rate)) * 2 * np.pi * 220 / sample_rate)
        format_options = {"format": "OGG", "subtype": "OPUS"} if name.endswith(".opus") else {}
        soundfile.write(self.prepare_path(name), tone, sample_rate, **format_options)


@pytest.fixture
def read_rows():
    """Validate a data directory and read all its audio. Returns {key: (text, speaker, language, seconds)}."""

    def read_data_dir(directory):
        assert not validate_data_dir(directory, False, None, True).problems
        data = DataDir.load(directory)
        assert list(data.utt2spk.values()) == sorted(data.utt2spk.values()), "speakers and keys must sort alike"
        durations_s = {}
        for utterance, samples in read_audio(data.utterances):
            assert abs(samples).max() > 0.1
            durations_s[utterance.key] = round(len(samples) / 16000, 1)
        return {key: (data.text[key], data.utt2spk[key], data.utt2lang[key], durations_s[key]) for key in durations_s}

    return read_data_dir
