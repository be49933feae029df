import numpy as np
import pytest

from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.corpora.detection import open_corpus


@pytest.fixture
def write_noise(write_audio):
    """Write seeded noise, different on each call, and return the path."""
    rng = np.random.default_rng(0)

    def write_noise(name, seconds=0.5, num_channels=1, sample_rate=16000):
        return write_audio(name, rng.uniform(-0.5, 0.5, (round(seconds * sample_rate), num_channels)), sample_rate)

    return write_noise


@pytest.fixture
def read_corpus():
    """Return a corpus's 16 kHz waveforms by key."""

    def read_corpus(data, **options):
        utterances = open_corpus(data, **options).load_utterances()
        return {utterance.key: samples for utterance, samples in read_audio(utterances)}

    return read_corpus
