"""Stage 6 on an experiment: controls, compared tokenizers, and the selection of the best round."""

import json

import numpy as np
import pytest
import soundfile
import transformers

from istp_cli.errors import ModelError
from istp_cli.kaldi.tables import read_table, write_table
from istp_cli.metrics.agreement import compute_error_rate
from istp_cli.metrics.round_selection import MIN_TRAINING_HOURS
from istp_cli.pipeline.experiment import Experiment
from istp_cli.steps.evaluate.datasets import read_step_units
from istp_cli.steps.tokenizer.select_round import check_content_limit


def get_english_scores(results, system_name):
    return results["tokenizers"][system_name]["scores"]["test"]["en"]


def test_scores_the_controls_beside_the_rounds(evaluated_experiment):
    results = evaluated_experiment.results
    phone_scores = get_english_scores(results, "phone recogniser")
    triphone_scores = get_english_scores(results, "its triphones")
    round_scores = get_english_scores(results, "round 1")
    assert phone_scores["live_units"] == 6 < triphone_scores["live_units"]
    assert phone_scores["units_per_second"] == triphone_scores["units_per_second"]
    assert get_english_scores(results, "k-means")["live_units"] > 6
    matched_bitrate = get_english_scores(results, "k-means, like bitrate")["bitrate"]
    assert matched_bitrate == pytest.approx(round_scores["bitrate"], rel=0.35)
    assert round_scores["ued_tempo"] < get_english_scores(results, "round 0")["ued_tempo"]
    assert "The phone recogniser does" in (evaluated_experiment.exp_dir / "RESULTS.md").read_text()


def test_scores_the_configured_perturbations_and_reports_the_tone_setting(evaluated_experiment):
    keys = {key for key in get_english_scores(evaluated_experiment.results, "round 1") if key.startswith("ued_")}
    assert keys == {"ued_noise", "ued_reverb", "ued_pitch", "ued_tempo", "ued_telephone"}
    assert "Mandarin PER counts tones." in (evaluated_experiment.exp_dir / "RESULTS.md").read_text()


def test_every_probe_logs_its_loss_to_tensorboard(evaluated_experiment, read_tensorboard_scalars):
    for run_name in ("ContentProbe en", "ProsodyProbe en", "SpeakerProbe test en"):
        log_dir = evaluated_experiment.exp_dir / "cache" / "tensorboard" / f"{run_name} round 0"
        losses = read_tensorboard_scalars(log_dir)["train/loss"]
        assert [step for step, _ in losses[:3]] == [1, 2, 3]


def test_compared_table_and_model_score_the_same_as_their_round(evaluated_experiment, run_cli, corpora, tmp_path):
    runner = evaluated_experiment.copy(tmp_path)
    run_cli("perturb", corpora["test"], tmp_path / "perturbed_audio", "--seconds", 3)
    runner("extract", "--round", 1, tmp_path / "perturbed_audio", tmp_path / "perturbed_units")
    tables = [*(f"scp:{runner.exp_dir}/round1/{name}/units.scp" for name in corpora), tmp_path / "perturbed_units"]
    options = [argument for table in tables for argument in ("--compare", f"table={table}")]
    # "content" is also the name of a subcommand of `istp eval`.
    results = json.loads(runner("eval", "--json", *options, "--compare", f"content={runner.exp_dir}/round1").stdout)
    expected, table_scores, model_scores = (
        get_english_scores(results, name) for name in ("round 1", "table", "content")
    )
    for key in ("ued", "content_per", "pnmi", "bitrate", "speaker_accuracy", "pitch_r2", "ued_noise", "ued_tempo"):
        assert table_scores[key] == model_scores[key] == expected[key], key
    assert expected == get_english_scores(evaluated_experiment.results, "round 1")


def test_table_of_only_the_test_set_restricts_all_systems_to_it(evaluated_experiment, tmp_path):
    runner = evaluated_experiment.copy(tmp_path)
    spec = f"external=scp:{runner.exp_dir}/round0/test/units.scp"
    results = json.loads(runner("eval", "--json", "--compare", spec).stdout)
    assert results["tokenizers"]["round 0"]["scores"].keys() == {"test"}
    assert results["sets"]["test"]["languages"]["en"]["probes"]["train_set"] == "test"
    content_per = get_english_scores(results, "external")["content_per"]
    assert content_per == get_english_scores(results, "round 0")["content_per"] is not None
    assert results["best_round"] == evaluated_experiment.results["best_round"]


def test_rejects_invalid_comparisons_before_any_training(experiment_runner):
    message = experiment_runner("eval", "--compare", "k-means=x", expect_failure=True).stderr
    assert "the name k-means is reserved" in message
    train_only_spec = f"a=scp:{experiment_runner.exp_dir}/round0/train/units.scp"
    message = experiment_runner("eval", "--compare", train_only_spec, expect_failure=True).stderr
    assert "no validation or test utterance" in message
    assert not (experiment_runner.exp_dir / "controls").exists()


def test_round_best_resolves_to_the_round_in_the_report(evaluated_experiment, corpora, tmp_path):
    runner = evaluated_experiment.copy(tmp_path)
    assert runner("best-round").stdout == "1\n"
    assert "Round 1 is the best" in (runner.exp_dir / "RESULTS.md").read_text()
    for round_name in ("best", "1"):
        runner("extract", "--round", round_name, corpora["valid"], tmp_path / round_name)
    assert read_table(tmp_path / "best") == read_table(tmp_path / "1")
    assert "Give a number from 0, or best" in runner("extract", "--round", "last", expect_failure=True).stderr


def test_rejects_rounds_above_the_content_limit(evaluated_experiment, tmp_path):
    runner = evaluated_experiment.copy(tmp_path)
    check_content_limit(Experiment(runner.exp_dir), 1)
    # One training step leaves the content probe near a PER of 100.
    runner("configure", "eval.content.steps=1", "guards.max_content_per=20")
    message = runner("best-round", expect_failure=True).stderr
    content_per = json.loads((runner.exp_dir / "round1" / "validation.json").read_text())["en"]["content_per"]
    assert "round 0: content PER is " in message
    assert "above guards.max_content_per=20" in message
    assert f"at least {MIN_TRAINING_HOURS:g} h of transcribed speech per language" in message
    assert "passed validation" in runner("pack", tmp_path / "packed", "--round", "best", expect_failure=True).stderr
    assert not (tmp_path / "packed").exists()
    with pytest.raises(ModelError, match=f"round 1 of .* content PER is {content_per:.1f} in en"):
        check_content_limit(Experiment(runner.exp_dir), 1)
    runner("configure", "guards.max_content_per=10000")
    assert runner("best-round").stdout in ("0\n", "1\n")


def test_collapsed_round_is_not_selected_and_stops_the_loop(evaluated_experiment, tmp_path):
    runner = evaluated_experiment.copy(tmp_path)
    runner("configure", "rounds=5", "guards.stop_early=true")
    # A T2U that emits one unit yields a tokenizer with an agreement WER of 0.
    runner("train-t2u", "--round", 0, "t2u.max_units=1", "t2u.train.max_left_out=100")
    runner("decode-t2u", "--round", 0)
    runner.run_round(1)
    selection = json.loads(runner("best-round", "--round", 1, "--json").stdout)
    assert selection["reasons"][1].startswith("collapsed")
    assert selection["stop"]
    assert selection["best"] == 0
    results = json.loads(runner("eval", "--json").stdout)
    assert results["rounds"][1]["validation"]["en"]["wer"] == 0
    assert (len(results["rounds"]), results["stopped_early"]) == (2, True)
    assert "collapsed in en" in (runner.exp_dir / "report.html").read_text()


def test_selects_no_round_without_a_validation_set(create_experiment):
    runner = create_experiment("data.valid=[]", "rounds=0", "s2u.train.max_steps=2", "t2u.train.max_steps=2")
    runner.prepare_data()
    runner.run_round(0)
    assert "no validation set" in runner("extract", "--round", "best", expect_failure=True).stderr
    assert json.loads(runner("eval", "--json").stdout)["best_round"] is None


def test_scores_an_adaptation_to_another_encoder_on_clean_and_noisy_pairs(
    evaluated_experiment, create_experiment, data_factory, tmp_path
):
    sizes = {"d_model": 16, "encoder_layers": 2, "encoder_ffn_dim": 16, "decoder_layers": 1, "decoder_ffn_dim": 8}
    config = transformers.WhisperConfig(encoder_attention_heads=2, decoder_attention_heads=2, **sizes)
    transformers.WhisperModel(config).save_pretrained(tmp_path / "whisper")
    data_dir = data_factory.write_corpus(tmp_path / "pairs", 3, ["clean", "noisy"], 7)
    for path in (data_dir / "wav").glob("noisy-*"):
        samples = soundfile.read(path.with_name(path.name.replace("noisy", "clean")))[0]
        soundfile.write(path, samples + np.random.default_rng(0).normal(0, 0.1, len(samples)), 16000)
    runner = create_experiment(
        *(f"init_model={evaluated_experiment.exp_dir / 'round1'}", f"encoder.name={tmp_path / 'whisper'}"),
        *("encoder.trainable_layers=2", "encoder.lora_rank=2", "s2u.train.max_steps=2", "fsq.tones=false"),
        *(f"eval.{probe}.steps=2" for probe in ("content", "prosody", "speaker")),
        *("eval.perturbations=[silence, gain]", "eval.perturbed_seconds=1", "eval.kmeans_frames=500"),
        test=data_dir,
    )
    runner.prepare_data()
    for round_index in (0, 1):
        runner.run_round(round_index)
    results = json.loads(runner("eval", "--json").stdout)

    initial_scores = results["tokenizers"]["round 0"]["scores"]["pairs"]["en"]
    assert {key for key in initial_scores if key.startswith("ued_")} == {"ued_silence", "ued_gain"}
    assert initial_scores["ued_silence"] is not None
    assert "per" not in initial_scores
    expected_wer = evaluated_experiment.results["rounds"][1]["validation"]["en"]["wer"]
    assert results["rounds"][0]["validation"]["en"]["wer"] == expected_wer
    keys = list(read_table(data_dir / "text"))
    units = list(read_step_units(Experiment(runner.exp_dir).graph.get_dedup_step(0, "pairs"), keys).values())
    assert initial_scores["ued"] == pytest.approx(compute_error_rate(units, units[3:] + units[:3]))
    # The dump holds log-mel frames, which the k-means control must not cluster.
    assert json.loads((runner.exp_dir / "controls" / "kmeans" / "config.json").read_text())["feature_dim"] == 16
    report = (runner.exp_dir / "RESULTS.md").read_text()
    for text in ("the model before adaptation", "Mandarin PER ignores tones", "UED, gain"):
        assert text in report
    assert "UED, noise" not in report


def test_degenerate_utterances_give_null_scores_instead_of_errors(evaluated_experiment, data_factory, tmp_path):
    runner = evaluated_experiment.copy(tmp_path)
    data_dir = data_factory.write_corpus(tmp_path / "degenerate", 8, "fg", 5)
    for key, sample_count in {"f-000": 100, "f-001": 16000, "g-007": 61 * 16000}.items():
        soundfile.write(data_dir / "wav" / f"{key}.wav", np.zeros(sample_count), 16000)
    texts = read_table(data_dir / "text") | {"g-002": "..."}
    write_table(data_dir / "text", texts)
    languages = {"f-000": "short", "g-007": "long", "g-002": "mute"}
    write_table(data_dir / "utt2lang", {key: languages.get(key, "en") for key in texts})
    runner("configure", "--test-set", data_dir)
    runner.prepare_data()
    for round_index in (0, 1):
        runner.run_round(round_index)
    results = json.loads(runner("eval", "--json").stdout, parse_constant=pytest.fail)
    scores = results["tokenizers"]["round 1"]["scores"]["degenerate"]
    assert None not in (scores["en"][key] for key in ("content_per", "pnmi", "pitch_r2", "ued_noise"))
    assert [scores[language]["content_per"] for language in languages.values()] == [None] * 3
    assert (scores["short"]["live_units"], scores["long"]["ued_noise"]) == (0, None)
