"""Concatenated files, padding, inexact headers, opposite-phase stereo, and audio inside an ark."""

import io
import os
import struct
from pathlib import Path

import av
import kaldiio
import numpy as np
import pytest
import soundfile

from istp_cli.errors import AudioError, TableError
from istp_cli.kaldi.audio import convert_samples, read_audio, read_durations
from istp_cli.kaldi.data_dir import load_utterances
from istp_cli.kaldi.decoding import ogg
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.validate import validate_data_dir

NOISE = np.random.default_rng(0).integers(-16000, 16000, 16000).astype(np.int16)
ID3V1_TAG = b"TAG" + b"title".ljust(125, b"\0")
APE_HEADER = b"APETAGEX" + struct.pack("<III", 2000, 32, 0) + bytes(12)
# Cover art contains byte sequences that look like MP3 frame headers.
COVER_ART = b"\xff\xfb\x90\x00".ljust(417, b"x") * 8
ID3V2_TAG = b"ID3\4\0\0\0\0" + bytes(divmod(len(COVER_ART), 128)) + COVER_ART


def make_tone(frequency, sample_rate=16000):
    return (0.5 * np.sin(2 * np.pi * frequency * np.arange(sample_rate) / sample_rate)).astype(np.float32)


def encode_with_soundfile(samples, file_format, sample_rate=16000, subtype=None):
    stream = io.BytesIO()
    soundfile.write(stream, samples, sample_rate, subtype, format=file_format)
    return stream.getvalue()


def encode_tone(frequency, sample_rate=16000, layout="mono", xing=True, file_format="mp3"):
    """Encode one second of MP3 with no tags, or of ADTS AAC."""
    stream = io.BytesIO()
    options = {"write_xing": str(int(xing)), "id3v2_version": "0"} if file_format == "mp3" else {}
    with av.open(stream, "w", format=file_format, options=options) as container:
        track = container.add_stream("mp3" if file_format == "mp3" else "aac", rate=sample_rate, layout=layout)
        channels = np.stack([make_tone(frequency, sample_rate)] * (2 if layout == "stereo" else 1))
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.sample_rate = sample_rate
        frame.pts = 0
        container.mux([*track.encode(frame), *track.encode(None)])
    return stream.getvalue()


def zero_mp3_frames(content):
    start, end = (content.index(b"\xff\xf3", offset) for offset in (1000, 2000))
    return content[:start] + bytes(end - start) + content[end:]


def read_samples(data):
    return {utterance.key: samples for utterance, samples in read_audio(load_utterances(data))}


@pytest.fixture
def decode_content(write_file):
    """Decode a file's content, and assert that `read_durations` and `validate_data_dir` report the decoded length."""

    def decode_content(content):
        write_file("data/wav.scp", f"u {write_file('audio', content)}")
        samples = read_samples("data")["u"]
        assert read_durations(load_utterances("data"))["u"] * 16000 == pytest.approx(len(samples), abs=1)
        assert validate_data_dir("data").duration_hours * 3600 * 16000 == pytest.approx(len(samples), abs=1)
        return samples

    return decode_content


def assert_tone_sequence(samples, frequencies, max_extra_seconds):
    assert 0 <= len(samples) / 16000 - len(frequencies) <= max_extra_seconds
    for section, frequency in zip(np.array_split(samples, len(frequencies)), frequencies, strict=True):
        center = section[4000:12000]
        assert np.abs(np.fft.rfft(center, 16000)).argmax() == frequency
        assert center.std() == pytest.approx(0.35, abs=0.03)


@pytest.mark.parametrize(
    ("sample_rate", "subtype", "num_channels"), [(16000, "VORBIS", 1), (44100, "VORBIS", 2), (48000, "OPUS", 1)]
)
def test_reads_every_stream_of_chained_ogg(decode_content, sample_rate, subtype, num_channels):
    first_stream = encode_with_soundfile(make_tone(440), "OGG")
    channels = np.stack([make_tone(880, sample_rate)] * num_channels, axis=1)
    second_stream = encode_with_soundfile(channels, "OGG", sample_rate, subtype)
    assert_tone_sequence(decode_content(first_stream + second_stream + first_stream), [440, 880, 440], 0)


def test_finds_repeated_ogg_stream_beyond_the_scanned_prefix(decode_content, monkeypatch):
    monkeypatch.setattr(ogg, "_FULL_SCAN_BYTES", 10_000)
    content = encode_with_soundfile(np.tile(NOISE, 8), "OGG")
    assert len(content) > 30_000
    np.testing.assert_array_equal(decode_content(content * 2), np.tile(decode_content(content), 2))


@pytest.mark.parametrize("xing", [True, False])
@pytest.mark.parametrize(
    "separator",
    [b"", ID3V2_TAG, ID3V1_TAG + ID3V2_TAG, APE_HEADER * 2, bytes(3000) + ID3V2_TAG],
    ids=["none", "id3v2", "id3v1", "ape", "zeros"],
)
def test_reads_every_stream_of_concatenated_mp3(decode_content, separator, xing):
    content = ID3V2_TAG + encode_tone(440, xing=xing) + separator + encode_tone(880, xing=xing)
    assert_tone_sequence(decode_content(content), [440, 880], 0.25)


@pytest.mark.parametrize("file_format", ["mp3", "adts"])
@pytest.mark.parametrize(("sample_rate", "layout"), [(44100, "mono"), (8000, "mono"), (16000, "stereo")])
def test_converts_a_format_change_midway(decode_content, file_format, sample_rate, layout):
    first_stream = encode_tone(440, file_format=file_format)
    second_stream = encode_tone(880, sample_rate, layout, xing=False, file_format=file_format)
    assert_tone_sequence(decode_content(first_stream + second_stream), [440, 880], 0.3)


@pytest.mark.parametrize(
    "trailer",
    [bytes(1), bytes(50), bytes(100_000), ID3V1_TAG, ID3V2_TAG, b"<html>" * 100],
    ids=["1 zero", "50 zeros", "many zeros", "id3v1", "id3v2", "unknown"],
)
def test_ignores_data_after_a_complete_mp3(decode_content, trailer):
    content = encode_tone(440)
    np.testing.assert_array_equal(decode_content(content + trailer), decode_content(content))


def test_reads_mp3_with_zeros_after_an_id3v1_tag(decode_content):
    expected = decode_content(encode_tone(440))
    samples = decode_content(encode_tone(440) + ID3V1_TAG + bytes(500))
    # FFmpeg accepts this file as it is, and then keeps the encoder's padding in the last frame.
    np.testing.assert_array_equal(samples[: len(expected)], expected)
    assert len(samples) - len(expected) < 576


def test_ignores_zeros_after_mp3_without_xing_header(decode_content):
    content = encode_tone(440, xing=False)
    np.testing.assert_array_equal(decode_content(content + bytes(2048)), decode_content(content))


@pytest.mark.parametrize(
    ("corrupt_fn", "message"),
    [
        pytest.param(lambda data: data[:2000].ljust(len(data), b"\0"), "truncated", id="zero-filled download"),
        pytest.param(lambda data: data + data[:2000], "truncated", id="truncated second stream"),
        pytest.param(lambda data: data[:2000] + data, "truncated|corrupt", id="truncated first stream"),
        pytest.param(lambda data: ID3V2_TAG + data[:2000], "truncated", id="truncated after a large tag"),
        pytest.param(zero_mp3_frames, "truncated", id="zeroed frames"),
        pytest.param(lambda data: data[:1000] + b"x" * 700 + data[1700:], "corrupt", id="overwritten"),
    ],
)
def test_rejects_corrupt_mp3(write_file, corrupt_fn, message):
    with pytest.raises(AudioError, match=f"utterance a: .*({message})"):
        read_samples(write_file("a.mp3", corrupt_fn(encode_tone(440))))


def test_rejects_overwritten_end_of_mp3_without_xing_header(write_file):
    with pytest.raises(AudioError, match="corrupt"):
        read_samples(write_file("a.mp3", encode_tone(440, xing=False)[:2000] + b"x" * 2000))


@pytest.mark.parametrize("truncated_index", [0, 1])
def test_rejects_chained_ogg_with_a_truncated_stream(write_file, truncated_index):
    streams = [encode_with_soundfile(NOISE, "OGG") for _ in range(2)]
    streams[truncated_index] = streams[truncated_index][:-500]
    with pytest.raises(AudioError, match="truncated"):
        read_samples(write_file("a.ogg", b"".join(streams)))


@pytest.mark.parametrize(("file_format", "excess_bytes"), [("WAV", 16), ("WAV", 36), ("WAV", 44), ("WAVEX", 80)])
def test_reads_wav_whose_data_size_counts_the_header(decode_content, file_format, excess_bytes):
    content = bytearray(encode_with_soundfile(NOISE, file_format))
    struct.pack_into("<I", content, content.index(b"data") + 4, NOISE.nbytes + excess_bytes)
    np.testing.assert_array_equal(decode_content(content), NOISE / 32768)


def test_rejects_wav_that_lacks_more_than_a_header(write_file):
    with pytest.raises(AudioError, match="truncated"):
        read_samples(write_file("a.wav", encode_with_soundfile(NOISE, "WAV")[:-46]))


@pytest.mark.parametrize("sample_rate", [16000, 44100])
@pytest.mark.parametrize(
    ("gains", "expected_channel"), [((1, -1), 0), ((-0.9, 1), 0), ((0.55, -1), 1), ((0, 1, -1), 1)]
)
def test_selects_one_channel_of_opposite_phase_audio(write_audio, gains, expected_channel, sample_rate):
    channels = (np.outer(NOISE / 32768, gains) + 0.2).astype(np.float32)
    expected = convert_samples(channels[:, expected_channel], sample_rate)
    path = write_audio("a.wav", channels, sample_rate, subtype="FLOAT")
    np.testing.assert_array_equal(read_samples(path)["a"], expected)
    np.testing.assert_array_equal(convert_samples(channels, sample_rate), expected)


@pytest.mark.parametrize("second_channel", [NOISE, NOISE[::-1], 0 * NOISE, NOISE[::-1] // 2 - NOISE // 2])
def test_averages_channels_that_do_not_cancel(write_audio, second_channel):
    path = write_audio("a.wav", np.stack([NOISE, second_channel], axis=1))
    np.testing.assert_array_equal(read_samples(path)["a"], (NOISE / 32768 + second_channel / 32768) / 2)


@pytest.fixture(params=["flac", "wav", "kaldi"])
def audio_ark(request):
    """An ark and its wav.scp, written with the arguments of ESPnet's format_wav_scp.py, or in Kaldi's format."""
    options = {"write_function": "soundfile", "write_kwargs": {"format": request.param}}
    Path("data").mkdir()
    entries = {"b": (16000, NOISE), "a": (16000, NOISE[:8000])}
    kaldiio.save_ark("data/audio.ark", entries, "data/wav.scp", **({} if request.param == "kaldi" else options))
    return Path("data/audio.ark")


@pytest.mark.parametrize("data", ["data", "scp:data/wav.scp", "ark:data/audio.ark", "data/audio.ark"])
def test_reads_audio_inside_an_ark(audio_ark, data):
    np.testing.assert_equal(read_samples(data), {"a": NOISE[:8000] / 32768, "b": NOISE / 32768})
    assert read_durations(load_utterances(data)) == {"a": 0.5, "b": 1.0}


def test_resolves_segments_and_fingerprints_an_audio_ark(audio_ark, write_file, monkeypatch):
    write_file("data/segments", "u b 0.25 0.5")
    monkeypatch.chdir("data")
    np.testing.assert_array_equal(read_samples(".")["u"], NOISE[4000:8000] / 32768)
    fingerprint = compute_audio_fingerprint(load_utterances("."))
    os.utime("audio.ark", (0, 0))
    assert compute_audio_fingerprint(load_utterances(".")) != fingerprint


def test_rejects_truncated_audio_ark_and_wrong_offsets(audio_ark, write_file):
    audio_ark.write_bytes(audio_ark.read_bytes()[:-10])
    write_file("data/wav.scp", Path("data/wav.scp").read_text() + f"c {audio_ark}:3\nd {audio_ark}:{10**30}\n")
    messages = {problem.key: problem.message for problem in validate_data_dir("data").problems}
    expected = {"a": "truncated", "c": "no audio entry starts", "d": "past the end"}
    assert {key: expected[key] in message for key, message in messages.items()} == dict.fromkeys(expected, True)
    with pytest.raises(TableError, match="truncated"):
        load_utterances(audio_ark)


def test_reads_a_file_whose_name_ends_like_an_ark_offset(write_file, write_audio):
    write_audio("call 12:30", NOISE, format="WAV")
    np.testing.assert_array_equal(read_samples(write_file("wav.scp", "u call 12:30"))["u"], NOISE / 32768)
