"""Adapting a model to other speech or to another encoder, with its unit ids unchanged."""

import json

from istp_cli.kaldi.table_reader import read_units
from istp_cli.models.metadata import ModelMetadata
from tests.models.encoder.whisper_fixture import save_whisper


def adapt_experiment(create_experiment, trained_experiment, *overrides):
    experiment = create_experiment(f"init_model={trained_experiment.exp_dir / 'round1'}", *overrides)
    experiment.prepare_data()
    experiment.run_round(0)
    experiment.run_round(1)
    return experiment


def load_test_units(experiment, round_index, table="dedup"):
    path = experiment.exp_dir / f"round{round_index}/test/{table}.ark"
    return {key: units.tolist() for key, units in read_units(f"ark:{path}")}


def test_same_architecture_starts_from_the_initial_weights(create_experiment, trained_experiment):
    experiment = adapt_experiment(
        create_experiment, trained_experiment, "s2u.train.max_steps=1", "s2u.train.learning_rate=1e-9"
    )
    for round_index in (0, 1):
        assert load_test_units(experiment, round_index) == load_test_units(trained_experiment, 1)
        assert load_test_units(experiment, round_index, "pseudo") == load_test_units(trained_experiment, 1, "pseudo")


def test_different_encoder_learns_the_same_unit_ids(run_cli, create_experiment, trained_experiment, tmp_path):
    save_whisper(tmp_path / "whisper")
    encoder_overrides = [f"encoder.name={tmp_path / 'whisper'}", "encoder.layer=1", "encoder.trainable_layers=1"]
    training_overrides = ["encoder.lora_rank=2", "s2u.consistency_weight=0.2"]
    experiment = adapt_experiment(create_experiment, trained_experiment, *encoder_overrides, *training_overrides)
    assert load_test_units(experiment, 0) == load_test_units(trained_experiment, 1)
    # The initial tokenizer scores about 12, and one with other unit ids about 100.
    tables = [
        f"ark:{trained_experiment.exp_dir}/round1/test/pseudo.ark",
        f"ark:{experiment.exp_dir}/round1/test/dedup.ark",
    ]
    assert json.loads(run_cli("eval", "agreement", *tables, "--json").stdout)["wer"] < 40
    experiment("pack", tmp_path / "packed", "--round", 1)
    initial, adapted = (
        ModelMetadata.load(directory / "s2u")
        for directory in (trained_experiment.exp_dir / "round1", tmp_path / "packed")
    )
    assert adapted.units_from == initial.units_from
    assert adapted.encoder_fingerprint != initial.encoder_fingerprint


def test_rejects_different_fsq_levels(create_experiment, trained_experiment):
    experiment = create_experiment(f"init_model={trained_experiment.exp_dir / 'round1'}", "fsq.levels=[4, 4]")
    assert "has fsq.levels=[4, 4, 4]" in experiment("train-s2u-fsq", expect_failure=True).stderr


def test_spectral_augmentation_requires_log_mel_features(experiment_runner):
    error = experiment_runner(
        "train-s2u-ctc", "--round", 1, "s2u.spectral_augment.enabled=true", expect_failure=True
    ).stderr
    assert "needs log-mel features" in error


def test_spectral_augmentation_changes_the_trained_weights(create_experiment, trained_experiment, tmp_path):
    save_whisper(tmp_path / "whisper")
    encoder_overrides = [f"encoder.name={tmp_path / 'whisper'}", "encoder.layer=1", "encoder.trainable_layers=1"]
    experiment = create_experiment(
        f"init_model={trained_experiment.exp_dir / 'round1'}", *encoder_overrides, "s2u.train.max_steps=3"
    )
    experiment.prepare_data()
    for command in ("train-s2u-fsq", "train-t2u", "decode-t2u"):
        experiment(command, "--round", 0)
    weights = set()
    for is_enabled in ("false", "true"):
        experiment("train-s2u-ctc", "--round", 1, f"s2u.spectral_augment.enabled={is_enabled}")
        weights.add((experiment.exp_dir / "round1/s2u/model.safetensors").read_bytes())
    assert len(weights) == 2
