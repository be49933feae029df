"""Reading audio: formats, sample rates, channels, commands and segments."""

import struct
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from istp_cli.errors import AudioError
from istp_cli.kaldi.audio import convert_samples, read_audio, read_durations
from istp_cli.kaldi.data_dir import load_utterances


def make_tone(sample_rate=16000, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(sample_rate * seconds)) / sample_rate)


PCM_NOISE = np.random.default_rng(0).integers(-32768, 32768, 16000).astype(np.int16)


def read_waveforms(data, channel=None):
    return {utterance.key: samples for utterance, samples in read_audio(load_utterances(data, channel))}


def read_single_waveform(data):
    (samples,) = read_waveforms(data).values()
    assert samples.dtype == np.float32
    return samples


def assert_is_tone(samples, tolerance, seconds=1.0):
    error = samples[800 : round(16000 * seconds) - 800] - make_tone(seconds=seconds)[800:-800]
    assert np.abs(error).max() < tolerance


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("a.wav", {"subtype": subtype}) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *((name, {}) for name in ("a.flac", "a.aiff", "a.w64")),
        ("a.sph", {"format": "NIST"}),
        ("misnamed.mp3", {"format": "WAV"}),
        ("no_suffix", {"format": "WAV"}),
    ],
)
def test_decodes_lossless_formats_exactly(write_audio, name, options):
    path = write_audio(name, PCM_NOISE / 32768, **options)
    np.testing.assert_array_equal(read_single_waveform(path), PCM_NOISE / 32768)
    assert list(read_durations(load_utterances(path)).values()) == [1.0]


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("a.wav", "PCM_U8"), ("a.wav", "ULAW"), ("a.wav", "ALAW"), ("a.mp3", None), ("a.ogg", None), ("a.ogg", "OPUS")],
)
def test_preserves_length_and_alignment_of_lossy_formats(write_audio, name, subtype):
    path = write_audio(name, make_tone(), subtype=subtype)
    assert len(read_single_waveform(path)) == 16000
    assert_is_tone(read_single_waveform(path), 0.05)
    assert read_durations(load_utterances(path)) == {"a": 1.0}


@pytest.mark.parametrize(("name", "subtype"), [("a.mp3", None), ("a.ogg", None), ("a.ogg", "OPUS")])
def test_seeks_to_segment_offsets_in_lossy_formats(write_data_dir, write_audio, name, subtype):
    original = read_single_waveform(write_audio(name, PCM_NOISE / 65536, subtype=subtype))
    audio = read_waveforms(write_data_dir(f"r {name}", segments="a r 0.6 0.9\nb r 0.1 0.4"))
    np.testing.assert_allclose(audio["a"], original[9600:14400], atol=0.01)
    np.testing.assert_allclose(audio["b"], original[1600:6400], atol=0.01)


def test_decodes_non_seekable_gsm_wav(write_audio):
    assert_is_tone(read_single_waveform(write_audio("a.wav", make_tone(8000), 8000, subtype="GSM610")), 0.2)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.aac", "aac"), ("a.webm", "libopus")])
def test_decodes_m4a_aac_and_webm(name, codec):
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, rate=48000, layout="stereo")
        channels = np.stack([make_tone(48000), np.zeros(48000)]).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout="stereo")
        frame.sample_rate = 48000
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    left, right = (read_waveforms(name, channel)["a"] for channel in (0, 1))
    assert len(left) == pytest.approx(16000, abs=700)
    assert np.abs(np.fft.rfft(left[:16000], 16000)).argmax() == 440
    assert (left.std(), right.std()) == pytest.approx((0.35, 0), abs=0.03)


@pytest.mark.parametrize("sample_rate", [8000, 22050, 44100, 48000])
def test_resamples_to_16_khz(write_audio, sample_rate):
    samples = read_single_waveform(write_audio("a.wav", make_tone(sample_rate), sample_rate, subtype="FLOAT"))
    assert len(samples) == 16000
    assert_is_tone(samples, 1e-3)
    np.testing.assert_array_equal(convert_samples(make_tone(sample_rate), sample_rate), samples)


@pytest.mark.parametrize(
    ("tables", "channel", "expected_value"),
    [
        pytest.param({}, None, -0.125, id="averaged"),
        pytest.param({}, 1, -0.5, id="audio.channel"),
        pytest.param({"reco2file_and_channel": "r call B"}, 0, -0.5, id="reco2file_and_channel"),
        pytest.param({"reco2file_and_channel": "r call 1"}, None, 0.25, id="reco2file_and_channel is one-based"),
        pytest.param({"reco2file_and_channel": "r call A", "segments": "r r 0 1 1"}, 0, -0.5, id="segments"),
    ],
)
def test_averages_stereo_unless_a_channel_is_selected(write_data_dir, tables, channel, expected_value):
    assert set(read_waveforms(write_data_dir("r two.wav", **tables), channel)["r"]) == {expected_value}


def test_ignores_reco2file_channel_for_a_mono_source(write_data_dir):
    assert len(read_single_waveform(write_data_dir("r cat one.wav |", reco2file_and_channel="r call B"))) == 16000


@pytest.mark.parametrize("source", ["one.wav", "two.wav"])
def test_rejects_out_of_range_segment_channel(write_data_dir, source):
    with pytest.raises(AudioError, match="segments:1: utterance u: channel 2"):
        read_waveforms(write_data_dir(f"r {source}", segments="u r 0 1 2"))


def test_rejects_multi_speaker_stereo_without_a_selected_channel(write_data_dir):
    tables = {"segments": "a r 0 1\nb r 1 2", "utt2spk": "a ann\nb bob"}
    with pytest.raises(AudioError, match="two speakers"):
        load_utterances(write_data_dir("r two.wav", **tables))
    shard_utterances = load_utterances(write_data_dir("r cat two.wav |", **tables))[:1]
    with pytest.raises(AudioError, match="two speakers"):
        list(read_audio(shard_utterances))
    assert list(read_waveforms("data", channel=0)) == ["a", "b"]


@pytest.mark.parametrize("utt2spk", ["a ann\nb ann", "a a\nb b"])
def test_averages_stereo_segments_of_one_or_unknown_speakers(write_data_dir, utt2spk):
    assert set(read_waveforms(write_data_dir("r two.wav", segments="a r 0 1\nb r 1 2", utt2spk=utt2spk))["b"]) == {
        -0.125
    }


@pytest.mark.parametrize("source", ["a.wav", "cat a.wav |", "cat a.wav | cat|"])
@pytest.mark.parametrize(
    ("riff_size", "data_size"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (0x7FFFF024, 0x7FFFF000)]
)
def test_reads_wav_with_placeholder_sizes_to_the_end(write_file, write_audio, source, riff_size, data_size):
    wav = write_audio("a.wav", PCM_NOISE).read_bytes()
    write_file("a.wav", wav[:4] + struct.pack("<I", riff_size) + wav[8:40] + struct.pack("<I", data_size) + wav[44:])
    np.testing.assert_array_equal(read_single_waveform(write_file("wav.scp", f"a {source}")), PCM_NOISE / 32768)
    assert read_durations(load_utterances("wav.scp")) == {"a": 1.0}


def test_reads_flac_without_a_sample_count_to_the_end(write_file, write_audio):
    flac = write_audio("a.flac", PCM_NOISE).read_bytes()
    np.testing.assert_array_equal(
        read_single_waveform(write_file("a.flac", flac[:22] + bytes(4) + flac[26:])), PCM_NOISE / 32768
    )


@pytest.mark.parametrize("command", ["cat one.wav; {} |", "(cat one.wav; {}) | cat |"])
def test_reports_command_failure_after_partial_output(write_data_dir, command):
    with pytest.raises(AudioError, match=r"wav.scp:1: utterance u: .* status 3 \(no disk\)"):
        read_waveforms(write_data_dir("u " + command.format("echo no disk >&2; exit 3")))


def test_clips_segments_and_decodes_recordings_once(write_data_dir, write_audio):
    write_audio("a.wav", PCM_NOISE)
    wav_scp = "r echo r >> runs; cat a.wav |\ns echo s >> runs; cat a.wav |\nt a.wav"
    segments = "a r 0.25 0.5\nb s 0.5 -1\nc r 0.75 1.4\nd t 0.5 0.75\ne t 0 0.25"
    sample_ranges = {"a": (4000, 8000), "b": (8000, 16000), "c": (12000, 16000), "d": (8000, 12000), "e": (0, 4000)}
    audio = read_waveforms(write_data_dir(wav_scp, segments=segments))
    for key, (start, end) in sample_ranges.items():
        np.testing.assert_array_equal(audio[key], PCM_NOISE[start:end] / 32768)
    assert Path("runs").read_text().split() == ["r", "s"]
    assert read_durations(load_utterances("data")) == {"a": 0.25, "b": 0.5, "c": 0.25, "d": 0.25, "e": 0.25}


def test_reads_interleaved_recordings_beyond_the_open_file_limit(write_data_dir, write_audio):
    wav_scp = "".join(f"r{index} {write_audio(f'{index}.wav', np.full(160, index, np.int16))}\n" for index in range(40))
    segments = "".join(f"{speaker}{index} r{index} 0 -1\n" for speaker in "ab" for index in range(40))
    first_samples = {
        key: samples[0] * 32768 for key, samples in read_waveforms(write_data_dir(wav_scp, segments=segments)).items()
    }
    assert first_samples == {f"{speaker}{index}": index for speaker in "ab" for index in range(40)}


@pytest.mark.parametrize("times", ["0.5 1.6", "1.1 1.2", "3 -1"])
def test_rejects_segment_beyond_the_overshoot_tolerance(write_data_dir, times):
    with pytest.raises(AudioError, match=r"segments:1: utterance u: .*past the end.*1\.00 s"):
        read_waveforms(write_data_dir("r one.wav", segments=f"u r {times}"))


@pytest.mark.parametrize("length", [0, 1, 399, 838_400])
def test_preserves_length_of_empty_short_and_long_audio(write_audio, length):
    np.testing.assert_array_equal(read_single_waveform(write_audio("a.wav", np.zeros(length))), np.zeros(length))


def test_reports_utterance_with_nan_samples(write_audio):
    with pytest.raises(AudioError, match=r"utterance a: .*NaN"):
        read_waveforms(write_audio("a.wav", np.array([0, np.nan]), subtype="FLOAT"))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff", "a.nist", "a.mp3", "a.au", "a.ogg"])
def test_rejects_truncated_files(write_file, write_audio, name):
    original = write_audio(name, PCM_NOISE).read_bytes()
    with pytest.raises(AudioError, match=r"utterance a: .*truncated"):
        read_waveforms(write_file(name, original[: len(original) * 2 // 3]))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("gone.wav", "No such file"),
        ("data", "not a regular file"),
        ("data/wav.scp", "not audio"),
        ("true |", "is empty"),
        ("playlist", "not audio"),
        ("sox one.wav -t wav -", "must end with |"),
    ],
)
def test_reports_utterance_of_corrupt_or_missing_file(write_file, write_data_dir, source, cause):
    write_file("playlist", "ffconcat version 1.0\nfile one.wav\n")
    with pytest.raises(AudioError, match=r"wav\.scp:2: utterance b") as error:
        read_waveforms(write_data_dir(f"a one.wav\nb {source}"))
    assert cause in str(error.value)
    assert str(error.value).endswith(f"--fix '{Path('data').absolute()}'")


def test_resamples_long_file_with_bounded_memory():
    with soundfile.SoundFile("long.wav", "w", 48000, 2) as audio_file:
        block = np.stack([make_tone(48000)] * 2, axis=1)
        for _ in range(120):
            audio_file.write(block)
    tracemalloc.start()
    samples = read_single_waveform("long.wav")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_is_tone(samples, 1e-3, seconds=120)
    assert peak_bytes < 2.5 * samples.nbytes


@pytest.mark.parametrize(
    "samples",
    [
        [0.5, -0.25, 0],
        [16384, -8192, 0],
        np.array([16384, -8192, 0], np.int16),
        np.array([2**30, -(2**29), 0], np.int32),
        np.array([192, 96, 128], np.uint8),
        np.array([[1, -0.5, 0], [0, 0, 0]]),
        np.array([[1, -0.5, 0], [0, 0, 0]]).T,
    ],
)
def test_converts_arrays_of_any_dtype_and_layout(samples):
    np.testing.assert_array_equal(convert_samples(samples, 16000), np.float32([0.5, -0.25, 0]), strict=True)


@pytest.mark.parametrize(
    ("samples", "sample_rate"),
    [([np.nan], 16000), ([0.0], 16), (["a"], 16000), (np.zeros((80, 99)), 16000), ([2**20], 16000)],
)
def test_rejects_invalid_arrays_and_sample_rates(samples, sample_rate):
    with pytest.raises(AudioError):
        convert_samples(samples, sample_rate)
