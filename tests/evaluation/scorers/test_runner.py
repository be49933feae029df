"""`istp eval generation` with the pretrained scorers, on synthetic speech."""

import json

import numpy as np
import pytest
import soundfile

TARGET_TEXT = "The weather is very good today."
REFERENCE_TEXT = "Please open the window and close the door."


@pytest.fixture(scope="module")
def list_directory(tmp_path_factory, synthesize_espeak):
    """One Seed-TTS pair. The system `good` has the target text and the reference's voice; `bad` has neither."""
    directory = tmp_path_factory.mktemp("list")
    synthesize_espeak(directory / "source.wav", TARGET_TEXT, "f4", 120)
    synthesize_espeak(directory / "reference.wav", REFERENCE_TEXT, "m1", 170)
    synthesize_espeak(directory / "good/a.wav", TARGET_TEXT, "m1", 170)
    synthesize_espeak(directory / "bad/a.wav", REFERENCE_TEXT, "f4", 120)
    waveform, sample_rate = soundfile.read(directory / "bad/a.wav")
    noise = np.random.default_rng(0).normal(0, 0.002, len(waveform))
    soundfile.write(directory / "bad/a.wav", waveform + noise, sample_rate)
    (directory / "meta.lst").write_text(f"a|{REFERENCE_TEXT}|reference.wav|{TARGET_TEXT}|source.wav\n")
    return directory


def test_matching_text_and_speaker_score_better(run_cli, list_directory):
    def score_system(system):
        paths = list_directory / "meta.lst", list_directory / system
        result = run_cli("eval", "generation", *paths, "generation.asr=openai/whisper-tiny", "--json")
        return json.loads(result.stdout)["languages"]["en"]

    good_scores = score_system("good")
    bad_scores = score_system("bad")
    assert good_scores["error_rate"] < 70 < bad_scores["error_rate"]
    assert (good_scores["nearer_reference_voice"], bad_scores["nearer_reference_voice"]) == (100, 0)
    assert good_scores["nearer_reference_rate"] == 100


def test_reports_missing_audio_files(run_cli, list_directory):
    result = run_cli("eval", "generation", list_directory / "meta.lst", list_directory / "none", expect_failure=True)
    assert "1 rows" in result.stderr
