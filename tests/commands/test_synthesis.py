"""`istp synthesize` and `istp convert`."""

import io
import shutil
import sys

import numpy as np
import pytest
import soundfile

from istp_cli import load_tokenizer
from istp_cli.errors import AudioError, ConfigError
from istp_cli.kaldi.tables import read_table
from tests.conftest import assert_audio_matches_text, decode_words

# No training sentence has a source's two silences, so either may become a phone. Six words allow for that.
SOURCE_TEXT = "do see may see do may"


@pytest.fixture
def run_synthesis(u2s_experiment, tmp_path):
    def run_command(
        command, *arguments, output="out.wav", reference=u2s_experiment.reference, round_index=1, expect_failure=False
    ):
        result = u2s_experiment(
            command,
            "--round",
            round_index,
            *arguments,
            "--reference",
            reference,
            tmp_path / output,
            expect_failure=expect_failure,
        )
        if expect_failure:
            assert not (tmp_path / output / "wav.scp").exists() and not (tmp_path / "out.wav").exists()
            return result.stderr
        return tmp_path / output if (tmp_path / output).is_dir() else soundfile.read(tmp_path / output)[0]

    return run_command


@pytest.mark.parametrize("round_index", [0, 1])
def test_synthesis_and_conversion_keep_the_phones(run_synthesis, data_factory, tmp_path, round_index):
    assert_audio_matches_text(
        run_synthesis("synthesize", "--text", "May see do.", round_index=round_index), "may see do"
    )
    source = data_factory.write_recording(tmp_path / "source.wav", SOURCE_TEXT, sample_rate=44100)
    assert_audio_matches_text(run_synthesis("convert", "--source", source, round_index=round_index), SOURCE_TEXT)


def test_every_sentence_of_a_long_text_is_synthesized(run_synthesis, monkeypatch):
    text = "\ufeff" + "See may do. ... Do may see。\r\n" * 15
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    samples = run_synthesis("synthesize", "--text", "-", output="long.flac")
    assert_audio_matches_text(samples, "see may do do may see " * 15)
    # The error bound alone would accept a few missing sentences. Each has "may" in its middle, away from edge errors.
    assert decode_words(samples).count("may") == 30


def test_long_source_is_split_at_pauses_and_fully_converted(run_synthesis, data_factory, tmp_path):
    source = data_factory.write_recording(tmp_path / "a.wav", "see do may " * 11)
    single_length = len(run_synthesis("convert", "--source", source))
    soundfile.write(source, np.tile(np.pad(soundfile.read(source)[0], (0, 16000)), 5), 16000)
    assert len(run_synthesis("convert", "--source", source)) / single_length == pytest.approx(5, rel=0.25)


def test_seed_is_reproducible_and_speed_overrides_the_reference_rate(run_synthesis, data_factory, tmp_path):
    text, slow_reference = (
        ("--text", "see do may see do may"),
        data_factory.write_recording(tmp_path / "slow.wav", "see do may 你 好", tempo=0.7),
    )
    first_samples, repeated_samples, other_seed_samples = (
        run_synthesis("synthesize", *text, "--seed", seed) for seed in (3, 3, 4)
    )
    assert np.array_equal(first_samples, repeated_samples) and not np.array_equal(first_samples, other_seed_samples)
    assert len(run_synthesis("synthesize", *text, reference=slow_reference)) / len(first_samples) == pytest.approx(
        1 / 0.7, rel=0.15
    )
    fast_samples = run_synthesis("synthesize", *text, "--speed", 2)
    assert (
        len(fast_samples)
        == len(run_synthesis("synthesize", *text, "--speed", 2, reference=slow_reference))
        < 0.6 * len(first_samples)
    )


def test_last_job_merges_the_output_directory(run_synthesis, tmp_path):
    texts = {"../up": "see do may", "a/b": "may see do", "c": "do may see"}
    (tmp_path / "text").write_text("".join(f"{key}\t{text}\r\n" for key, text in texts.items()))
    for job in range(1, 6):
        output_dir = run_synthesis("synthesize", "--text", tmp_path / "text", "--job", f"{job}/5", output="out dir")
        assert job > 3 or (output_dir / "wav.scp").exists() == (job == 3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out dir", "text"]
    audio_paths = read_table(output_dir / "wav.scp")
    assert audio_paths.keys() == texts.keys()
    for key, text in texts.items():
        assert_audio_matches_text(soundfile.read(audio_paths[key])[0], text)


def test_source_table_accepts_a_reference_table(run_synthesis, data_factory, u2s_experiment, tmp_path):
    source, slow_reference = (
        data_factory.write_recording(tmp_path / f"{tempo}.wav", "see do may 你 好", tempo=tempo) for tempo in (1, 0.6)
    )
    (tmp_path / "wav.scp").write_text(f"a {source}\nb cat '{source}' |\n")
    (tmp_path / "voices.scp").write_text(f"b {slow_reference}\na {source}\n")
    output_dir = run_synthesis("convert", "--source", tmp_path, reference=tmp_path / "voices.scp", output="out")
    assert soundfile.info(output_dir / "b.wav").duration > 1.3 * soundfile.info(output_dir / "a.wav").duration
    (tmp_path / "voices.scp").write_text(f"z {slow_reference}\na {source}\n")
    assert "no reference for key b" in run_synthesis(
        "convert", "--source", tmp_path, reference=tmp_path / "voices.scp", output="new", expect_failure=True
    )


def test_rerun_skips_finished_shards_and_invalidates_changed_ones(run_synthesis, tmp_path):
    (tmp_path / "text").write_text("a see\nb do\n")
    audio_path = run_synthesis("synthesize", "--text", tmp_path / "text", "--job", "1/2", output="out") / "a.wav"
    initial_mtime = audio_path.stat().st_mtime_ns
    run_synthesis("synthesize", "--text", tmp_path / "text", "--job", "1/2", output="out")
    assert audio_path.stat().st_mtime_ns == initial_mtime
    run_synthesis("synthesize", "--text", tmp_path / "text", "--job", "2/2", "--seed", 1, output="out")
    assert not (tmp_path / "out/wav.scp").exists()


def test_inputs_are_never_overwritten(u2s_experiment, data_factory, tmp_path):
    source = data_factory.write_recording(tmp_path / "a.wav", "see do")
    for table_name in ("wav.scp", "other.scp"):
        (tmp_path / table_name).write_text(f"b {source}\n")
    initial_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    cases = [
        (source, source, "a.wav is an input"),
        (tmp_path, tmp_path, "wav.scp is an input"),
        (tmp_path / "other.scp", tmp_path, "istp did not write it"),
    ]
    for source_argument, output, message in cases:
        arguments = "--round", 1, "--source", source_argument, "--reference", u2s_experiment.reference, output
        assert message in u2s_experiment("convert", *arguments, expect_failure=True).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == initial_files


def test_accepts_units_of_the_same_round_indexonly(run_synthesis, u2s_experiment, corpora, tmp_path):
    output_dir = run_synthesis(
        "synthesize", "--units", f"scp:{u2s_experiment.exp_dir}/round1/valid/pseudo.scp", output="own"
    )
    assert_audio_matches_text(
        soundfile.read(output_dir / "c-000.wav")[0], read_table(corpora["valid"] / "text")["c-000"]
    )
    assert "tokenizer mismatch" in run_synthesis(
        "synthesize", "--units", f"ark:{u2s_experiment.exp_dir}/round0/valid/dedup.ark", output="a", expect_failure=True
    )
    for units, message in ((" ".join(map(str, range(64))), "another round"), ("1 64", "0 to 63"), ("", "0 units")):
        (tmp_path / "units").write_text(f"utt {units}\n")
        assert message in run_synthesis("synthesize", "--units", tmp_path / "units", expect_failure=True)


def test_rejects_detokenizer_of_another_tokenizer(run_cli, u2s_experiment, tmp_path):
    for component, round_index in (("s2u", 1), ("t2u", 1), ("u2s", 0)):
        shutil.copytree(u2s_experiment.exp_dir / f"round{round_index}" / component, tmp_path / component)
    arguments = "--model", tmp_path, "--text", "see", "--reference", u2s_experiment.reference, tmp_path / "a.wav"
    assert "tokenizer mismatch" in run_cli("synthesize", *arguments, expect_failure=True).stderr
    shutil.rmtree(tmp_path / "u2s")
    assert "istp train-u2s" in run_cli("synthesize", *arguments, expect_failure=True).stderr


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(48000), "is silent"),
        (np.zeros(0), "is silent"),
        (np.pad(np.sin(np.arange(8000)), 16000), "only 0.50 s"),
    ],
)
def test_a_silent_or_short_reference_is_an_error(run_synthesis, tmp_path, samples, message):
    soundfile.write(tmp_path / "bad.wav", samples, 16000)
    error = run_synthesis("synthesize", "--text", "see", reference=tmp_path / "bad.wav", expect_failure=True)
    assert message in error and "bad.wav" in error


@pytest.mark.parametrize(
    ("arguments", "output", "message"),
    [
        (["--text", " "], "out.wav", "is empty"),
        (["--text", "?! [noise]"], "out.wav", "has no phones"),
        (["--text", "Привет"], "out.wav", "cannot read the character"),
        (["--text", "see " * 60000], "out.wav", "the limit is 200,000"),
        (["--text", __file__], "out.wav", "--text - < FILE"),
        (["--text", "see do"], "out", "must be a table"),
        (["--text", "see", "do"], "out.wav", "in quotes"),
        (["--text", "see"], "out.m4a", "ends in .wav"),
        (["--text", "see", "--speed", "nan"], "out.wav", "0.25 to 4"),
        (["--text", "see", "--seed", "-1"], "out.wav", "from 0"),
        (["--text", "see", "--units", "x"], "out.wav", "give --text or --units"),
    ],
)
def test_invalid_request_gives_one_error_message(run_synthesis, arguments, output, message):
    assert message in run_synthesis("synthesize", *arguments, output=output, expect_failure=True)


def test_a_silent_source_is_an_error(run_synthesis, tmp_path):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(16000), 16000)
    assert "quiet.wav is silent" in run_synthesis("convert", "--source", tmp_path / "quiet.wav", expect_failure=True)


def test_python_api_matches_the_command(run_synthesis, data_factory, u2s_experiment, tmp_path):
    tokenizer, reference = load_tokenizer(u2s_experiment.exp_dir / "round1"), u2s_experiment.reference
    speech = tokenizer.synthesize("see do", reference, seed=2)
    np.testing.assert_allclose(speech.samples, run_synthesis("synthesize", "--text", "see do", "--seed", 2), atol=1e-4)
    assert np.array_equal(
        tokenizer.decode(tokenizer.encode_text("see do"), reference, seed=2, from_text=True).samples, speech.samples
    )
    source = soundfile.read(data_factory.write_recording(tmp_path / "a.wav", SOURCE_TEXT, sample_rate=48000))
    texts = ["do may see", "may see do may"]
    for output, text in zip(tokenizer.synthesize(texts, [reference, soundfile.read(reference)]), texts, strict=True):
        assert_audio_matches_text(output.samples, text)
    assert_audio_matches_text(tokenizer.convert([source], reference)[0].samples, SOURCE_TEXT)
    speech.save(tmp_path / "b.ogg")
    assert soundfile.info(tmp_path / "b.ogg").frames == len(speech.samples)
    with pytest.raises(AudioError, match="no rate"):
        tokenizer.convert(speech.samples, reference)
    with pytest.raises(ConfigError, match="2 references for 1"):
        tokenizer.synthesize(["do"], [reference, reference])
