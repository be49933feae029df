"""The Python API."""

import itertools
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch

from istp_cli import load_tokenizer
from istp_cli.errors import AudioError, ConfigError, ModelError, TextError
from tests.conftest import assert_api_matches_stored_units


@pytest.fixture(scope="module")
def tokenizer(trained_experiment):
    return load_tokenizer(trained_experiment.exp_dir / "round1")


@pytest.mark.parametrize("round_name", ["round0", "round1"])
def test_api_matches_the_experiments_stored_units(trained_experiment, corpora, round_name):
    assert_api_matches_stored_units(trained_experiment, round_name, corpora["test"] / "wav/d-000.wav")


def test_paths_arrays_and_tensors_give_the_same_units(tokenizer, corpora):
    path = corpora["test"] / "wav/d-000.wav"
    units = tokenizer.encode(path)
    samples, _ = soundfile.read(path)
    assert tokenizer.encode(str(path)) == units
    assert tokenizer.encode(path, dedup=True) == [unit for unit, _ in itertools.groupby(units)] != units
    for audio in (samples, soundfile.read(path, dtype="int16")[0], torch.tensor(samples, requires_grad=True)[None]):
        assert tokenizer.encode(audio, sample_rate=16000) == units
    assert np.mean(np.equal(tokenizer.encode(soxr.resample(samples, 16000, 44100), sample_rate=44100), units)) > 0.9
    assert tokenizer.encode([], sample_rate=16000) == []


def test_text_units_are_invariant_to_case_and_punctuation(tokenizer):
    assert tokenizer.encode_text("你好 see") == tokenizer.encode_text("你 好，SEE!") != tokenizer.encode_text("may do")


def test_long_text_is_not_truncated(tokenizer):
    assert len(tokenizer.encode_text("see do may " * 400)) > 1200


def test_invalid_input_raises_istp_errors(tokenizer, trained_experiment, tmp_path):
    with pytest.raises(AudioError, match="sample_rate"):
        tokenizer.encode(np.zeros(1000))
    with pytest.raises(AudioError, match="NaN"):
        tokenizer.encode(np.full(1000, np.nan), sample_rate=16000)
    with pytest.raises(AudioError, match="not a file"):
        tokenizer.encode("echo hello |")
    with pytest.raises(TextError, match="has no phones"):
        tokenizer.encode_text(" ")
    with pytest.raises(ModelError, match="holds no S2U"):
        load_tokenizer(tmp_path)
    with pytest.raises(ConfigError, match=r"trained with s2u\.width=32"):
        load_tokenizer(trained_experiment.exp_dir / "round1", ["s2u.width=64"])


def test_rejects_s2u_and_t2u_from_different_rounds(trained_experiment, tmp_path):
    shutil.copytree(trained_experiment.exp_dir / "round1/s2u", tmp_path / "s2u")
    shutil.copytree(trained_experiment.exp_dir / "round0/t2u", tmp_path / "t2u")
    with pytest.raises(ModelError, match=r"units from tokenizer \w{12}, but .* units from tokenizer \w{12}"):
        load_tokenizer(tmp_path).encode_text("see")
