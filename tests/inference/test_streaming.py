"""Streaming tokenization, with a tiny random Whisper."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise

import numpy as np
import pytest
import soxr
import torch

from istp_cli import load_tokenizer
from istp_cli.config import Config
from istp_cli.errors import AudioError, ModelError
from istp_cli.inference import streaming
from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.log_mel import power_to_features
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.registry import build_s2u, save_model
from tests.conftest import synthesize_tones
from tests.models.encoder.whisper_fixture import save_whisper

MAX_LATENCY_SECONDS = 0.8


@pytest.fixture(scope="module")
def save_random_tokenizer(tmp_path_factory):
    whisper_dir = tmp_path_factory.mktemp("whisper")
    save_whisper(whisper_dir)

    def save_tokenizer(kind="s2u-ctc", width_ms=40, **encoder_settings):
        config = Config(
            encoder={"name": str(whisper_dir), "layer": 3, "layer_norm": True, "precision": "fp32"} | encoder_settings,
            s2u={"width": 32, "layers": 2},
            kmeans={"clusters": 8, "width_ms": width_ms},
        )
        checkpoint = EncoderCheckpoint.from_config(config.encoder)
        metadata = ModelMetadata(
            kind=kind,
            config=config,
            units_from="random",
            encoder_fingerprint=checkpoint.fingerprint,
            feature_dim=checkpoint.feature_dim,
            phones=("a",),
            live_units=tuple(range(5, 12)),
        )
        torch.manual_seed(0)
        model = build_s2u(metadata)
        if kind == "s2u-ctc":
            # The initial bias makes every frame a blank.
            torch.nn.init.normal_(model.output.weight)
            model.output.bias.data[0] = 5
        if kind == "s2u-kmeans":
            model.centroids.normal_()
        model_dir = tmp_path_factory.mktemp("tokenizer")
        save_model(model_dir, model, metadata)
        return model_dir

    return save_tokenizer


@pytest.fixture(scope="module")
def model_dir(save_random_tokenizer):
    return save_random_tokenizer()


@pytest.fixture(scope="module")
def tokenizer(model_dir):
    return load_tokenizer(model_dir)


def make_samples(seconds, sample_rate=16000):
    tones = synthesize_tones(["see", "do", "may", "你", "好"] * 2, np.random.default_rng(0)).astype(np.float32)
    return np.resize(soxr.resample(tones, 16000, sample_rate), round(seconds * sample_rate))


def stream_units(tokenizer, chunks, sample_rate=16000):
    stream = tokenizer.create_stream(sample_rate)
    return [unit for chunk in chunks for unit in stream.push(chunk)] + stream.flush()


@pytest.mark.parametrize(("seconds", "sample_rate"), [(3, 16000), (3, 8000), (3, 44100), (3, 11025), (33, 16000)])
def test_units_do_not_depend_on_chunking(tokenizer, seconds, sample_rate):
    samples = make_samples(seconds, sample_rate)
    expected_units = stream_units(tokenizer, [samples], sample_rate)
    assert len(set(expected_units)) > 2
    split_indices = np.sort(np.random.default_rng(0).integers(0, len(samples), 60))
    assert stream_units(tokenizer, np.split(samples, [0, 1, *split_indices]), sample_rate) == expected_units


@pytest.mark.parametrize("sample_rate", [8000, 16000, 22050, 44100])
def test_unit_count_matches_offline(tokenizer, sample_rate):
    samples = make_samples(2, sample_rate)
    # The lengths straddle the first frame, and the boundaries of a unit, a chunk and its lookahead.
    for length_at_16khz in (0, 400, 1040, 6480, 12240, 12560, 18640):
        for offset in range(-2, 3):
            prefix = samples[: max(0, length_at_16khz * sample_rate // 16000 + offset)]
            assert len(stream_units(tokenizer, [prefix], sample_rate)) == len(tokenizer.encode(prefix, sample_rate))


@pytest.mark.parametrize("sample_rate", [8000, 16000, 48000])
def test_every_unit_is_emitted_within_the_latency(tokenizer, sample_rate):
    stream = tokenizer.create_stream(sample_rate)
    samples = np.pad(make_samples(2, sample_rate), (sample_rate, 0))
    unit_count = 0
    for index, chunk in enumerate(samples.reshape(-1, sample_rate // 100), start=1):
        assert index / 100 - unit_count / 25 <= MAX_LATENCY_SECONDS
        unit_count += len(stream.push(chunk))


@pytest.mark.parametrize(
    ("kind", "encoder_settings"),
    [
        ("s2u-ctc", {}),
        ("s2u-ctc", {"trainable_layers": 1}),
        ("s2u-ctc", {"trainable_layers": 3, "lora_rank": 2}),
        ("s2u-fsq", {"trainable_layers": 1}),
        ("s2u-kmeans", {}),
    ],
)
def test_unbounded_lookahead_reproduces_offline_units(save_random_tokenizer, monkeypatch, kind, encoder_settings):
    monkeypatch.setattr(streaming, "LOOKAHEAD_FRAMES", 1000)
    tokenizer = load_tokenizer(save_random_tokenizer(kind, **encoder_settings))
    samples = make_samples(2.5)
    expected_units = tokenizer.encode(samples, 16000)
    assert len(set(expected_units)) > 2
    assert stream_units(tokenizer, [samples]) == expected_units


@torch.inference_mode()
def test_kv_cache_matches_masked_attention_over_all_chunks(model_dir):
    model = streaming.StreamingModel(SpeechToUnit(model_dir))
    samples = make_samples(2)
    # With the loudest sound first, the running peak equals the utterance's.
    samples[800:2400] = 10 * np.sin(np.arange(1600))
    chunks = list(streaming.FeatureStream(model, 16000).encode_samples(samples, is_last=True))

    stem, *layers = model.layers
    mel_rows = power_to_features(model.log_mel.compute_mel_power(torch.from_numpy(samples))).view(99, -1)
    starts = range(0, 99, streaming.CHUNK_FRAMES)
    inputs = [
        stem(mel_rows[: start + len(chunk.features)], None)[start:] for start, chunk in zip(starts, chunks, strict=True)
    ]
    chunk_ids = torch.cat([torch.full((len(rows),), index) for index, rows in enumerate(inputs)])
    is_lookahead = torch.cat([torch.arange(len(rows)) >= streaming.CHUNK_FRAMES for rows in inputs])
    mask = (chunk_ids[:, None] == chunk_ids) | ((chunk_ids[:, None] > chunk_ids) & ~is_lookahead)

    def attend_with_mask(qkv):
        query, key, value = qkv.unflatten(1, (3, 2, -1)).permute(1, 2, 0, 3)
        scores = (query @ key.mT / query.shape[-1] ** 0.5).masked_fill(~mask, -torch.inf)
        return (scores.softmax(dim=-1) @ value).transpose(0, 1).flatten(1)

    expected = torch.cat(inputs)
    for layer in layers:
        expected = layer(expected, None, attend_with_mask)
    actual = torch.cat([chunk.features for chunk in chunks])
    torch.testing.assert_close(actual, torch.layer_norm(expected, (32,)), atol=1e-3, rtol=0)


@torch.inference_mode()
def test_buffer_is_bounded_across_segments(model_dir):
    feature_stream = streaming.FeatureStream(streaming.StreamingModel(SpeechToUnit(model_dir)), 16000)
    cached_frame_counts = []
    for samples in np.split(make_samples(65), 65):
        list(feature_stream.encode_samples(samples))
        assert len(feature_stream.buffer) < 3 * 16000
        cached_frame_counts.append(feature_stream.encoder.num_cached_frames)
    assert sum(later < earlier for earlier, later in pairwise(cached_frame_counts)) == 2


def test_flush_starts_a_new_utterance_and_streams_are_independent(tokenizer):
    samples = make_samples(2)
    expected_units = stream_units(tokenizer, [samples])
    stream = tokenizer.create_stream()
    for _ in range(2):
        assert stream.push(torch.from_numpy(samples)[None]) + stream.flush() == expected_units
    assert stream.flush() == []
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(stream_units, [tokenizer] * 3, [np.split(samples, 20)] * 3)) == [expected_units] * 3


@pytest.mark.parametrize(
    ("chunk", "message"), [(np.zeros((100, 2)), "mono"), (b"\0\0", "frombuffer"), ([0.0, np.nan], "NaN")]
)
def test_invalid_chunk_is_rejected_and_leaves_the_stream_intact(tokenizer, chunk, message):
    first_half, second_half = np.split(make_samples(2), 2)
    stream = tokenizer.create_stream()
    units = stream.push(first_half)
    with pytest.raises(AudioError, match=message):
        stream.push(chunk)
    assert units + stream.push(second_half) + stream.flush() == stream_units(tokenizer, [first_half, second_half])


def test_unsupported_models_and_rates_are_rejected(save_random_tokenizer, tokenizer, encoder_dir):
    with pytest.raises(ModelError, match="needs a Whisper encoder"):
        load_tokenizer(save_random_tokenizer(name=str(encoder_dir))).create_stream()
    with pytest.raises(ModelError, match="units of 120 ms"):
        load_tokenizer(save_random_tokenizer("s2u-kmeans", width_ms=120)).create_stream()
    with pytest.raises(AudioError, match="sample rate is 16"):
        tokenizer.create_stream(16)


class FragmentedPipe(io.RawIOBase):
    """Delivers `content` in reads of an odd length."""

    def __init__(self, content):
        self.source = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.source.readinto(memoryview(buffer)[:999])


@pytest.fixture
def run_stream_command(run_cli, model_dir, monkeypatch):
    def run_with_stdin(content, *arguments, **options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(FragmentedPipe(content))))
        return run_cli("extract", "--stream", "--model", model_dir, *arguments, **options)

    return run_with_stdin


def test_command_prints_the_streams_units_line_by_line(run_stream_command, tokenizer):
    pcm = (make_samples(3, 8000) * 30000).astype("<i2")
    expected_units = stream_units(tokenizer, [pcm], 8000)
    output = run_stream_command(pcm.tobytes(), "--sample-rate", 8000).stdout
    assert list(map(int, output.split())) == expected_units
    assert len(output.splitlines()) == 7
    (row,) = run_stream_command(pcm.tobytes(), "--sample-rate", 8000, "-", "ark,t:-").stdout.splitlines()
    assert row.split() == ["stdin", *map(str, expected_units)]
    output = run_stream_command(pcm.tobytes(), "--sample-rate", 8000, "--dedup").stdout
    assert list(map(int, output.split())) == [unit for unit, _ in groupby(expected_units)]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [(b"RIFF1234WAVE", [], "raw PCM"), (b"\0" * 5, [], "inside a sample"), (b"", ["a.wav", "out"], "reads stdin")],
)
def test_command_rejects_other_input(run_stream_command, content, arguments, message):
    assert message in run_stream_command(content, *arguments, expect_failure=True).stderr


def test_callers_autocast_does_not_change_the_units(tokenizer):
    samples = make_samples(6)
    expected_units = stream_units(tokenizer, [samples])
    with torch.autocast("cpu", torch.bfloat16):
        assert stream_units(tokenizer, [samples]) == expected_units
