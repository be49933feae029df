"""The audio inputs that the Python API takes, `encode_batch`, `active_units` and pickling."""

import io
import pickle

import numpy as np
import pytest
import soundfile
import torch

from istp_cli import Speech, load_tokenizer
from istp_cli.errors import AudioError
from istp_cli.kaldi.audio_input import load_samples
from istp_cli.kaldi.table_reader import read_units


@pytest.fixture(scope="module")
def tokenizer(trained_experiment):
    return load_tokenizer(trained_experiment.exp_dir / "round1")


@pytest.fixture(scope="module")
def waveforms(data_factory):
    """Three different utterances of equal length."""
    sentences = (["see", "do"], ["你", "好"], ["may", "see"])
    return np.stack([data_factory.synthesize_tones(words, np.random.default_rng(0))[:8000] for words in sentences])


@pytest.fixture(scope="module")
def expected_units(tokenizer, waveforms):
    units = [tokenizer.encode(waveform, 16000) for waveform in waveforms]
    assert len(set(map(tuple, units))) == 3
    return units


@pytest.mark.parametrize("batch_size", [2, 3])
def test_lists_and_tuples_of_recordings_are_batches(tokenizer, waveforms, expected_units, batch_size):
    rows = waveforms[:batch_size]
    for batch in (rows.tolist(), tuple(rows), tuple(torch.from_numpy(rows)), [(row, 16000) for row in rows]):
        assert tokenizer.encode(batch, 16000) == expected_units[:batch_size]


def test_ragged_lists_are_a_batch(tokenizer, waveforms, expected_units):
    actual = tokenizer.encode([[], waveforms[0].tolist(), waveforms[1, :4000].tolist()], 16000)
    assert actual == [[], expected_units[0], tokenizer.encode(waveforms[1, :4000], 16000)]
    with pytest.raises(AudioError, match="unequal length"):
        tokenizer.encode([0.1, [0.2, 0.3]], 16000)


def test_ambiguous_shapes_are_never_averaged(tokenizer, waveforms):
    tensor = torch.from_numpy(waveforms)
    for batch in (tensor, tensor[:2], tensor.T, tensor[:, None], waveforms, (tensor, 16000), torch.zeros(64, 800)):
        with pytest.raises(AudioError, match="encode_batch"):
            tokenizer.encode(batch, 16000)


def test_stereo_is_averaged(tokenizer, waveforms):
    stereo = waveforms[:2]
    expected = tokenizer.encode(stereo.mean(axis=0), 16000)
    for audio in (stereo, stereo.T, stereo.T.tolist(), torch.from_numpy(stereo.T), (torch.from_numpy(stereo), 16000)):
        assert tokenizer.encode(audio, 16000) == expected


def test_sample_scale_follows_the_values_and_not_only_the_dtype():
    pcm = np.array([-32768, 12345, 7, 0], np.int32)
    for samples in (pcm, torch.from_numpy(pcm), pcm.astype(np.float32), pcm << 16, (pcm << 8) + 1):
        np.testing.assert_allclose(load_samples(samples, 16000, 16000, None), pcm / 32768, atol=2e-7)
    quiet_pcm = np.array([-3, 100], np.int32)
    np.testing.assert_array_equal(load_samples(quiet_pcm << 16, 16000, 16000, None), quiet_pcm / 32768)
    np.testing.assert_array_equal(load_samples(np.float32([1.5, -2]), 16000, 16000, None), [1.5, -2])


def test_bytes_file_objects_dicts_and_cuts_equal_the_path(tokenizer, waveforms, tmp_path):
    from lhotse import Recording

    path = tmp_path / "a.flac"
    soundfile.write(path, waveforms[0].repeat(2), 32000)
    content = path.read_bytes()
    (samples, sample_rate) = soundfile.read(path)
    inputs = [
        *(content, io.BytesIO(content), {"bytes": content, "path": "missing.flac"}, {"bytes": None, "path": str(path)}),
        {"array": samples, "sampling_rate": sample_rate, "path": None},
        *(Speech(samples, sample_rate), Recording.from_file(path).to_cut()),
    ]
    assert tokenizer.encode(inputs) == [tokenizer.encode(path)] * len(inputs)
    with path.open("rb") as audio_file:
        assert tokenizer.encode(audio_file) == tokenizer.encode(content) == tokenizer.encode(path)
    with path.open(encoding="utf-8") as text_file, pytest.raises(AudioError, match="text mode"):
        tokenizer.encode(text_file)


@pytest.mark.parametrize(
    ("audio", "message"), [(b"not audio", "input of 9 bytes"), ({"audio": {}}, "sampling_rate"), (None, "Give numbers")]
)
def test_invalid_inputs_raise_audio_errors(tokenizer, audio, message):
    with pytest.raises(AudioError, match=message):
        tokenizer.encode(audio, 16000)


def test_encode_batch_ignores_the_padding(tokenizer, waveforms, expected_units):
    padded = torch.tensor(waveforms)
    padded[1, 4000:] = padded[2, 100:] = torch.nan
    units, unit_lengths = tokenizer.encode_batch(padded, torch.tensor([8000, 4000, 100]))
    assert units.dtype == unit_lengths.dtype == torch.int64
    assert unit_lengths.tolist() == [12, 6, 0]
    assert units.tolist() == [expected_units[0], tokenizer.encode(waveforms[1, :4000], 16000) + [0] * 6, [0] * 12]
    assert tokenizer.encode_batch(waveforms)[0].tolist() == expected_units
    assert tokenizer.encode_batch(waveforms, [8000] * 3, sample_rate=8000)[1].tolist() == [25] * 3


@pytest.mark.parametrize("lengths", [[8000, 8000], [8001, 1, 1], [-1, 1, 1], [1.0, 0.5, 0.5]])
def test_encode_batch_rejects_invalid_lengths(tokenizer, waveforms, lengths):
    with pytest.raises(AudioError, match="Give 3 integers from 0 to 8000"):
        tokenizer.encode_batch(waveforms, lengths)


def test_active_units_include_every_emitted_unit(tokenizer, trained_experiment):
    def read_unit_ids(table):
        return {
            unit for _, units in read_units(f"ark:{trained_experiment.exp_dir}/{table}.ark") for unit in units.tolist()
        }

    assert tokenizer.active_units == sorted(read_unit_ids("round0/train/pseudo"))
    assert read_unit_ids("round1/test/units") <= set(tokenizer.active_units)
    assert load_tokenizer(trained_experiment.exp_dir / "round0").active_units == list(range(64))


def test_pickle_keeps_the_model_and_overrides(trained_experiment, waveforms, expected_units, monkeypatch, tmp_path):
    monkeypatch.chdir(trained_experiment.exp_dir)
    original = load_tokenizer("round1", ["decode.beam=3"])
    original.encode(waveforms[0], 16000)
    pickled = pickle.dumps(original)
    monkeypatch.chdir(tmp_path)
    restored = pickle.loads(pickled)
    assert restored.encode(waveforms[0], 16000) == expected_units[0]
    assert restored._s2u.metadata.config.decode.beam == 3


@pytest.fixture
def audio_paths(waveforms, tmp_path):
    """Stereo files at 32 kHz, whose channels differ."""
    paths = [tmp_path / f"{index}.flac" for index in range(len(waveforms))]
    for path, waveform in zip(paths, waveforms, strict=True):
        soundfile.write(path, np.outer(waveform.repeat(2), [1, 0.5]), 32000)
    return paths


def test_cut_sets_and_generators_are_batches(tokenizer, audio_paths):
    from lhotse import CutSet, Recording

    cuts = CutSet.from_cuts(Recording.from_file(path).to_cut() for path in audio_paths)
    assert tokenizer.encode(cuts) == tokenizer.encode(iter(audio_paths)) == tokenizer.encode(audio_paths)
    samples, sample_rate = soundfile.read(audio_paths[0], start=3200, frames=9600)
    assert tokenizer.encode(cuts[0].truncate(offset=0.1, duration=0.3)) == tokenizer.encode(samples, sample_rate)


@pytest.mark.parametrize("decode", [False, True])
def test_datasets_audio_column_equals_the_paths(tokenizer, audio_paths, decode):
    from datasets import Audio, Dataset

    if decode:
        pytest.importorskip("torchcodec", reason="decoding needs torchcodec and FFmpeg's shared libraries")
    rows = [{"bytes": audio_paths[0].read_bytes(), "path": None}]
    rows += [{"bytes": None, "path": str(path)} for path in audio_paths[1:]]
    dataset = Dataset.from_dict({"audio": rows}).cast_column("audio", Audio(decode=decode))
    expected = tokenizer.encode(audio_paths)
    assert tokenizer.encode(dataset["audio"]) == [tokenizer.encode(row["audio"]) for row in dataset] == expected
