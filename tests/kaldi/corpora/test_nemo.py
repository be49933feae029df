import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from istp_cli.errors import IstpError
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.prepare import prepare_data_dir
from tests.fixtures.corpus_formats import write_jsonl


def read_file(path):
    return soundfile.read(path, dtype="float32")[0]


@pytest.mark.parametrize(
    ("fields", "expected_slice"),
    [
        ({"duration": 1.23}, slice(None)),
        ({"duration": 1.2, "offset": None}, slice(None)),
        ({"duration": 0}, slice(None)),
        ({"duration": 0.5}, slice(8000)),
        ({"offset": 0.25}, slice(4000, None)),
        ({"offset": "0.25", "duration": "0.5"}, slice(4000, 12000)),
    ],
)
def test_reads_segments_and_ignores_rounding_of_the_duration(write_noise, read_corpus, fields, expected_slice):
    path = write_noise("a.wav", 1.2345)
    manifest = write_jsonl(Path("m.jsonl"), [{"audio_filepath": "a.wav", **fields}])
    assert np.array_equal(read_corpus(manifest)["a"], read_file(path)[expected_slice])


def test_resolves_paths_against_the_manifest_before_the_working_directory(write_noise, read_corpus):
    paths = [write_noise(name) for name in ("set/a.wav", "a.wav", "b.wav")]
    waveforms = read_corpus(write_jsonl(Path("set/m.json"), [{"audio_filepath": f"{key}.wav"} for key in "ab"]))
    assert np.array_equal(waveforms["a"], read_file(paths[0]))
    assert np.array_equal(waveforms["b"], read_file(paths[2]))


@pytest.mark.parametrize(
    ("entries", "expected_keys"),
    [
        ([("x/a.wav", 0), ("y/a.wav", 0)], ["x-a", "y-a"]),
        ([("x/a.wav", 0), ("x/a.wav", 0.25)], ["a-00000000-00000250", "a-00000250-00000500"]),
        ([("1/x/a.wav", 0), ("2/x/a.wav", 0)], [f"{index}-x-a.wav-00000000-00000250" for index in (1, 2)]),
    ],
)
def test_duplicate_stems_get_distinct_keys_and_recordings(write_noise, entries, expected_keys):
    samples = {name: read_file(write_noise(name)) for name in dict(entries)}
    rows = [{"audio_filepath": name, "offset": offset, "duration": 0.25} for name, offset in entries]
    prepare_data_dir(write_jsonl(Path("m.jsonl"), rows), Path("data"))
    results = list(read_audio(DataDir.load("data").utterances))
    assert [utterance.key for utterance, _ in results] == expected_keys
    for (name, offset), (_, waveform) in zip(entries, results, strict=True):
        assert np.array_equal(waveform, samples[name][round(16000 * offset) :][:4000])


def test_channel_selector_overrides_the_default_channel(write_noise, read_corpus):
    samples = read_file(write_noise("a.wav", num_channels=2))
    rows = [{"id": 1, "audio_filepath": "a.wav", "channel_selector": 1}, {"id": 0, "audio_filepath": "a.wav"}]
    waveforms = read_corpus(write_jsonl(Path("m.jsonl"), rows), channel=0)
    assert np.array_equal(np.stack([waveforms["0"], waveforms["1"]], 1), samples)


def test_accepts_bom_crlf_and_blank_lines(write_noise, write_file, read_corpus):
    lines = [json.dumps({"audio_filepath": write_noise(name).name}) for name in ("你 好.wav", "b.wav")]
    assert list(read_corpus(write_file("m.jsonl", "\ufeff" + "\r\n \r\n".join(lines)))) == ["b", "你_好"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no audio entries"),
        ('[{"audio_filepath": "a.wav"}]', ":1: this is one JSON document"),
        ('{"audio_filepath": "a.wav"}\n{"audio_filepath": "b', ":2: .*invalid JSON"),
        ('{"id": "a", "units": [1]}', ':1: .*no "audio_filepath".*id, units'),
        ('{"audio_filepath": "a.wav", "offset": -1}', ':1: .*"offset" is -1'),
        ('{"audio_filepath": "a.wav", "duration": NaN}', ':1: .*"duration" is nan'),
        ('{"audio_filepath": "a.wav", "duration": 500}', ":1: .*extends past the end"),
        ('{"audio_filepath": "a.wav"}\n' * 2, r":2: the key a appears twice, here and in m\.jsonl:1"),
        ('{"audio_filepath": "touch ran |"}', "commands run only from wav.scp"),
        ('{"audio_filepath": "\'touch ran |\'"}', "commands run only from wav.scp"),
        ('{"audio_filepath": "s3://bucket/a.wav"}', "is not a local file"),
    ],
)
def test_rejects_invalid_lines(write_noise, write_file, read_corpus, content, message):
    write_noise("a.wav")
    with pytest.raises(IstpError, match=message):
        read_corpus(write_file("m.jsonl", content).name)
    assert not Path("ran").exists()
