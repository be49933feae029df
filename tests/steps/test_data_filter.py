"""Exclusion of unusable utterances from training."""

import json

import numpy as np
import pytest
import soundfile

from istp_cli.kaldi.tables import read_table

SHORT_TRAINING = ("s2u.train.max_steps=3", "t2u.train.max_steps=3")


def append_utterance(data_dir, key, samples, text):
    soundfile.write(data_dir / f"{key}.wav", samples, 16000)
    for name, value in (("wav.scp", data_dir / f"{key}.wav"), ("text", text), ("utt2spk", key)):
        with (data_dir / name).open("a") as table:
            table.write(f"{key} {value}\n")


def test_lists_excluded_utterances_with_reasons(create_experiment, data_factory, tmp_path):
    data_dir = data_factory.write_corpus(tmp_path / "train", 24, "a", seed=0)
    tone = np.sin(np.arange(70000))
    append_utterance(data_dir, "tiny", tone[:399], "see")
    append_utterance(data_dir, "long", tone, "see")
    append_utterance(data_dir, "noise", tone[:8000], "[noise]")
    append_utterance(data_dir, "rushed", tone[:3000], "see do may see")
    runner = create_experiment(*SHORT_TRAINING, "s2u.train.max_seconds=4", train=data_dir)
    runner.prepare_data()
    runner.run_round(0)
    assert read_table(runner.exp_dir / "round0/s2u/left_out") == {
        "long": "longer than max_seconds",
        "noise": "no phones",
        "rushed": "more phones than frames",
        "tiny": "shorter than one frame",
    }
    message = runner("train-s2u-fsq", "s2u.train.max_left_out=5", "seed=1", expect_failure=True).stderr
    assert "4 of 28 training utterances cannot be used" in message


def test_counts_and_limits_targets_longer_than_their_frames(create_experiment, data_factory, tmp_path):
    data_dir = data_factory.write_corpus(tmp_path / "train", 12, "a", seed=0)
    rng = np.random.default_rng(0)
    append_utterance(data_dir, "usual", data_factory.synthesize_tones(["see", "do"] * 4, rng), "see do " * 4)
    append_utterance(data_dir, "fast", data_factory.synthesize_tones(["see", "do"] * 4, rng, tempo=1.3), "see do " * 4)
    append_utterance(data_dir, "short", data_factory.synthesize_tones(["see"], rng), "see")
    # The mock T2U emits 3 units per phone plus 6, which exceeds the frame count of the fast and the short utterance.
    runner = create_experiment(*SHORT_TRAINING, "s2u.train.max_left_out=100", train=data_dir)
    runner.prepare_data()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "istp_cli.inference.t2u.TextToUnit.predict_units",
            lambda _, sentences: [np.arange(int(3 * len(phones)) + 6) for phones in sentences],
        )
        runner.run_round(0)
    runner("train-s2u-ctc", "--round", 1)
    exclusions = read_table(runner.exp_dir / "round1/s2u/left_out")
    assert exclusions["fast"] == exclusions["short"] == "a target too long for its frames"
    assert "usual" not in exclusions
    counts = json.loads((runner.exp_dir / "round1/s2u/fingerprint").read_text())["facts"]["left_out_by"]
    assert sum(row["count"] for row in counts) == len(exclusions)
    assert ("en", "under 0.5 s") in {(row["language"], row["duration"]) for row in counts}
    message = runner("train-s2u-ctc", "--round", 1, "s2u.train.max_left_out=1", "seed=1", expect_failure=True).stderr
    assert "decode.max_units_per_phone" in message
