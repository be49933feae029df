"""Training options: data augmentation, prosody marks, pseudo-label filtering and the ablations."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from istp_cli import load_tokenizer
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.tables import read_table
from istp_cli.models.t2u.ctc import CtcT2U
from tests.conftest import assert_api_matches_stored_units

MINIMAL_TRAINING = (
    "s2u.train.max_steps=1",
    "s2u.train.learning_rate=1e-9",
    "t2u.train.max_steps=1",
    "t2u.train.learning_rate=1e-9",
)


def read_unit_table(experiment, round_index, table_name, dataset_name="test"):
    return dict(read_units(f"ark:{experiment.exp_dir}/round{round_index}/{dataset_name}/{table_name}.ark"))


def read_training_stats(experiment, round_index):
    return json.loads((experiment.exp_dir / f"round{round_index}" / "s2u" / "fingerprint").read_text())["facts"]


def load_round_weights(experiment, round_index, component):
    return load_file(experiment.exp_dir / f"round{round_index}" / component / "model.safetensors")


def test_augmentation_changes_only_later_rounds_and_adds_no_steps(experiment_runner):
    original_stats = [read_training_stats(experiment_runner, round_index) for round_index in (0, 1)]
    experiment_runner("configure", "augment.hours=0.01")
    assert "istp dump-features" in experiment_runner("train-s2u-ctc", "--round", 1, expect_failure=True).stderr
    for job in (1, 2):
        experiment_runner("dump-features", "--job", f"{job}/2")
    experiment_runner.run_round(0)
    experiment_runner("train-s2u-ctc", "--round", 1)
    assert read_training_stats(experiment_runner, 0) == original_stats[0]
    assert read_training_stats(experiment_runner, 1)["steps"] == pytest.approx(original_stats[1]["steps"], rel=0.1)
    assert read_training_stats(experiment_runner, 1)["valid_loss"] != original_stats[1]["valid_loss"]
    assert read_training_stats(experiment_runner, 1)["utterances"] == original_stats[1]["utterances"]


def test_on_the_fly_augmentation_matches_stored_augmentation(create_experiment):
    losses = []
    for on_the_fly in ("false", "true"):
        experiment = create_experiment(
            f"encoder.on_the_fly={on_the_fly}", "augment.hours=0.01", "loop.targets=self", "s2u.train.max_steps=3"
        )
        experiment.prepare_data()
        for command in ("train-s2u-fsq", "extract", "dedup"):
            experiment(command, "--round", 0)
        experiment("train-s2u-ctc", "--round", 1, "s2u.train.max_left_out=100")
        losses.append(read_training_stats(experiment, 1)["valid_loss"])
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


def test_prosody_marks_preserve_base_units_and_pseudo_labels(experiment_runner, corpora):
    base_units = read_unit_table(experiment_runner, 1, "units")
    pseudo_labels = read_unit_table(experiment_runner, 1, "pseudo")
    experiment_runner("configure", "prosody.marks=true", "prosody.long_ratio=1.1", "prosody.high_semitones=0.01")
    experiment_runner.run_round(1)
    marked_units = read_unit_table(experiment_runner, 1, "units")
    assert all(np.array_equal(marked_units[key] % 64, base_units[key]) for key in base_units)
    assert {1, 2} <= set(np.concatenate(list(marked_units.values())) // 64)
    assert all(
        np.array_equal(units, pseudo_labels[key])
        for key, units in read_unit_table(experiment_runner, 1, "pseudo").items()
    )
    tokenizer = load_tokenizer(experiment_runner.exp_dir / "round1")
    assert tokenizer.num_units == 6 * 64
    thresholds = [f"prosody.{key}=99" for key in ("long_ratio", "high_semitones", "low_semitones")]
    assert (
        max(
            load_tokenizer(experiment_runner.exp_dir / "round1", thresholds).encode(
                corpora["test"] / "wav" / "d-000.wav"
            )
        )
        < 64
    )
    assert_api_matches_stored_units(experiment_runner, "round1", corpora["test"] / "wav/d-000.wav")


def test_invalid_targets_are_excluded_and_counted(experiment_runner, monkeypatch):
    generate = CtcT2U.generate

    def generate_with_repetition(self, phones, decode):
        outputs = generate(self, phones, decode)
        outputs[0] = np.tile(self.unit_classes.units[1:3].tolist(), 30), True
        return outputs

    monkeypatch.setattr(CtcT2U, "generate", generate_with_repetition)
    experiment_runner("decode-t2u", "--round", 0, "decode.prior_scale=0.31")
    experiment_runner("train-s2u-ctc", "--round", 1, *MINIMAL_TRAINING)
    repetitive_keys = {
        key for key, units in read_unit_table(experiment_runner, 0, "pseudo", "train").items() if len(units) == 60
    }
    exclusions = read_table(experiment_runner.exp_dir / "round1" / "s2u" / "left_out")
    assert {key for key, reason in exclusions.items() if reason == "a target that loops"} == repetitive_keys != set()
    assert sum(
        row["count"] for row in read_training_stats(experiment_runner, 1)["left_out_by"] if "loops" in row["reason"]
    ) == len(repetitive_keys)
    experiment_runner("train-s2u-ctc", "--round", 1, "guards.targets=false", *MINIMAL_TRAINING)
    assert "a target that loops" not in read_table(experiment_runner.exp_dir / "round1" / "s2u" / "left_out").values()


@pytest.mark.parametrize(("setting", "is_warm_start"), [("new", False), ("previous", True)])
def test_loop_weights_selects_warm_start(experiment_runner, setting, is_warm_start):
    experiment_runner("configure", f"loop.weights={setting}")
    experiment_runner.run_round(1)
    experiment_runner("train-s2u-ctc", "--round", 2, *MINIMAL_TRAINING)
    for command in ("extract", "dedup"):
        experiment_runner(command, "--round", 2)
    experiment_runner("train-t2u", "--round", 2, *MINIMAL_TRAINING)
    for component, name in (
        ("s2u", "backbone.input.weight"),
        ("s2u", "backbone.stack.norm.bias"),
        ("t2u", "slot_projection.weight"),
    ):
        assert (
            np.allclose(
                load_round_weights(experiment_runner, 2, component)[name],
                load_round_weights(experiment_runner, 1, component)[name],
                atol=1e-6,
            )
            == is_warm_start
        )
    # A unit that the T2U never predicted is no longer in the vocabulary.
    previous_units, current_units = (
        read_unit_table(experiment_runner, round_index, "units")["d-000"] for round_index in (1, 2)
    )
    is_active = np.isin(
        previous_units,
        json.loads((experiment_runner.exp_dir / "round2" / "s2u" / "config.json").read_text())["live_units"],
    )
    assert is_active.mean() > 0.8
    assert np.array_equal(current_units[is_active], previous_units[is_active]) == is_warm_start


def test_self_training_needs_no_t2u(experiment_runner):
    experiment_runner("configure", "loop.targets=self")
    (experiment_runner.exp_dir / "round0" / "t2u" / "model.safetensors").unlink()
    experiment_runner("train-s2u-ctc", "--round", 1, "s2u.train.max_left_out=100", *MINIMAL_TRAINING)
    live_units = json.loads((experiment_runner.exp_dir / "round1" / "s2u" / "config.json").read_text())["live_units"]
    assert (
        live_units
        == np.unique(np.concatenate(list(read_unit_table(experiment_runner, 0, "dedup", "train").values()))).tolist()
    )


@pytest.mark.parametrize("kind", ["ctc", "bart"])
def test_t2u_predicts_repeats_without_dedup(experiment_runner, kind):
    def count_repeats():
        return sum(
            int((units[1:] == units[:-1]).sum()) for units in read_unit_table(experiment_runner, 0, "pseudo").values()
        )

    assert count_repeats() == 0
    settings = ["loop.dedup=false", f"t2u.kind={kind}", "t2u.ctc.slots=10", "t2u.train.epochs=10"]
    experiment_runner("configure", *settings)
    experiment_runner("train-t2u", "--round", 0)
    experiment_runner("decode-t2u", "--round", 0, "decode.max_units_per_phone=5", "decode.blank_penalty=0")
    assert count_repeats() > 0


def test_dropping_blank_units_gives_distinct_phone_units_between_silences(create_experiment):
    t2u = ["t2u.drop_blank_units=true", "t2u.ctc.alignment_prior=true", "t2u.ctc.purity=6", "t2u.train.epochs=10"]
    experiment = create_experiment("fsq.decoder.kernel=1", *t2u)
    experiment.prepare_data()
    experiment.run_round(0)
    tokenizer = load_tokenizer(experiment.exp_dir / "round0")
    outputs = [tokenizer.encode_text(word) for word in ("see", "do", "may", "你", "好")]
    assert len({output[index] for output in outputs for index in (0, -1)}) == 1
    phone_units = [unit for output in outputs for unit in output[1:-1]]
    assert len(phone_units) == len(set(phone_units))
    assert all(len(output) >= 4 for output in outputs)


def test_dropping_blank_units_needs_a_pointwise_decoder(experiment_runner):
    assert (
        "needs fsq.decoder.kernel=1"
        in experiment_runner("train-t2u", "--round", 0, "t2u.drop_blank_units=true", expect_failure=True).stderr
    )
