"""Stages 7 to 9: de-tokenizer training, synthesis of the test lists, and their scores."""

import json

import jiwer
import numpy as np
import pytest
import soundfile

from istp_cli.kaldi.meta_list import read_meta_list
from istp_cli.kaldi.scp import ScpTable
from tests.conftest import assert_audio_matches_text, decode_words


def test_scores_report_error_rates_and_speaking_rate_transfer(generation_experiment):
    english, mandarin = generation_experiment.scores["lists"]
    assert (english["language"], english["pairs"], mandarin["language"], mandarin["pairs"]) == ("en", 3, "zh", 1)
    systems = english["systems"]
    assert systems["true recording, vocoded"]["error_rate"] == 0
    assert systems["true recording, vocoded"]["nearer_reference_rate"] == 0
    assert systems["TTS, round 1"]["nearer_reference_rate"] == 100
    assert systems["length formula alone, round 1"]["rate_pairs"] == 3
    report = (generation_experiment.exp_dir / "RESULTS.md").read_text(encoding="utf-8")
    assert "CER" in report
    assert "very little training" in report
    assert "Agreement WER" in report


def test_synthesized_list_matches_its_texts_and_its_reported_wer(generation_experiment):
    (output_dir,) = generation_experiment.exp_dir.glob("generation/*/round1_tts")
    waveforms = [soundfile.read(path)[0] for path in sorted(output_dir.glob("*.wav"))[:3]]
    texts = ["see do may", "may see", "do may do see"]
    assert_audio_matches_text(np.concatenate(waveforms), " ".join(texts))
    hypotheses = [" ".join(decode_words(waveform)) for waveform in waveforms]
    reported_wer = generation_experiment.scores["lists"][0]["systems"]["TTS, round 1"]["error_rate"]
    assert reported_wer == pytest.approx(100 * np.mean(list(map(jiwer.wer, texts, hypotheses))), abs=0.01)


def test_stage_6_keeps_synthesis_scores_until_they_are_stale(generation_experiment, tmp_path, run_cli):
    experiment = generation_experiment.copy(tmp_path)
    assert json.loads(experiment("eval", "--json").stdout)["generation"] == generation_experiment.scores
    experiment("configure", "synthesis.steps=3")
    assert "generation" not in json.loads(experiment("eval", "--json").stdout)
    error = run_cli("eval", "generation", "--exp-dir", experiment.exp_dir, expect_failure=True).stderr
    assert "synthesis.steps was 2 and is now 3" in error
    assert "istp synthesize --round 0" in error


def test_samples_cross_speaker_pairs_when_no_list_is_given(u2s_experiment, data_factory, tmp_path):
    experiment = u2s_experiment.copy(tmp_path)
    data_dir = data_factory.write_corpus(tmp_path / "unseen", 12, "xyz", 5, tempo=0.6)
    # Speaker z is silent, and must not be sampled.
    for path in (data_dir / "wav").iterdir():
        soundfile.write(path, np.pad(soundfile.read(path)[0], 4000) * (not path.name.startswith("z")), 16000)
    experiment("configure", "--test-set", data_dir, "generation.pairs=6")
    experiment("g2p")
    for job_number in (2, 1):
        experiment("convert", "--round", 1, "--job", f"{job_number}/2")
    pairs = read_meta_list(experiment.exp_dir / "generation/test_en/meta.lst")
    speaker_pairs = sorted(pair.name[0] + pair.reference.source.rpartition("/")[2][0] for pair in pairs)
    assert speaker_pairs == ["xy"] * 3 + ["yx"] * 3
    assert all(pair.text != pair.reference_text for pair in pairs)
    assert len(list((experiment.exp_dir / "generation/test_en/round1_conversion").glob("*.wav"))) == 6


def test_durations_sum_to_the_mel_frame_count(u2s_experiment):
    mels = ScpTable(*(next(u2s_experiment.root.glob(f"dump/*/train/mels.{suffix}")) for suffix in ("scp", "ark")))
    duration_paths = list(u2s_experiment.exp_dir.glob("round*/train/*_timing.scp"))
    assert duration_paths
    for path in duration_paths:
        duration_table = ScpTable(path)
        units_name = path.stem.removesuffix("_timing")
        unit_table = ScpTable(path.with_name(f"{units_name}.scp"), path.with_name(f"{units_name}.ark"))
        assert len(duration_table) > 50
        for key in duration_table:
            durations = duration_table.read_units(key)
            assert len(durations) == 2 * unit_table.read_length(key) + 2
            assert durations.sum() == mels.read_length(key)


def test_cross_attention_model_trains_on_a_separate_set_and_converts(experiment_runner, data_factory, tmp_path):
    overrides = "u2s.upsampling=cross_attention", "u2s.patch=1", "u2s.mel.sample_rate=24000", "u2s.train.epochs=2"
    experiment_runner("configure", "--u2s-set", data_factory.write_corpus(tmp_path / "voices", 10, "v", 7), *overrides)
    assert "istp" in experiment_runner("train-u2s", "--round", 1, expect_failure=True).stderr
    for command in ("g2p", "dump-features", "extract", "decode-t2u"):
        experiment_runner(command, "--round", 1, "--set", "voices")
    experiment_runner("train-u2s", "--round", 1)
    assert json.loads((experiment_runner.exp_dir / "round1/u2s/fingerprint").read_bytes())["facts"]["utterances"] == 10
    assert not list(experiment_runner.root.glob("dump/*/voices/feats.ark"))
    assert not list(experiment_runner.exp_dir.glob("*/*/*_timing.ark"))
    source_path = data_factory.write_recording(tmp_path / "voice.wav", "see do may see")
    experiment_runner(
        "convert", "--round", 1, "--source", source_path, "--reference", source_path, tmp_path / "out.wav"
    )
    output_info = soundfile.info(tmp_path / "out.wav")
    assert output_info.samplerate == 24000
    assert output_info.duration == pytest.approx(soundfile.info(source_path).duration, abs=0.5)


def test_missing_or_stale_detokenizer_is_reported(experiment_runner, u2s_experiment, tmp_path):
    arguments = "--round", 1, "--text", "see", "--reference", u2s_experiment.reference, tmp_path / "a.wav"
    assert "istp train-u2s --round 1" in experiment_runner("synthesize", *arguments, expect_failure=True).stderr
    stale_experiment = u2s_experiment.copy(tmp_path / "stale")
    stale_experiment("configure", "u2s.flow.layers=2")
    error = stale_experiment("synthesize", *arguments, expect_failure=True).stderr
    assert "u2s.flow.layers was 1 and is now 2" in error


def test_weights_have_the_same_permissions_as_other_model_files(u2s_experiment):
    paths = [path for path in u2s_experiment.exp_dir.glob("round1/u2s/[!.]*") if path.is_file()]
    assert len({path.stat().st_mode for path in paths}) == 1
