"""The leakage and duration checks that precede training."""

import shutil

import pytest

from istp_cli.errors import TableError
from istp_cli.metrics.round_selection import MIN_TRAINING_HOURS
from istp_cli.pipeline.experiment import Experiment
from istp_cli.steps.prepare import check_training_data as training_data


def test_repeats_the_leakage_check_after_an_audio_change(create_experiment, corpora, data_factory, tmp_path, caplog):
    test_set = data_factory.write_corpus(tmp_path / "test", 2, "x", seed=5)
    runner = create_experiment(test=test_set)
    training_data.check_training_data(Experiment(runner.exp_dir))
    assert "minutes of language zh" in caplog.text
    caplog.clear()
    training_data.check_training_data(Experiment(runner.exp_dir, overrides=["init_model=mini-en-zh"]))
    assert "minutes" not in caplog.text

    shutil.copy(corpora["train"] / "wav/a-003.wav", test_set / "wav/x-001.wav")
    with pytest.raises(TableError, match=r"x-001 .* training utterance a-003 "):
        training_data.check_training_data(Experiment(runner.exp_dir))


def test_warns_only_for_languages_below_the_minimum_hours(caplog):
    seconds = dict.fromkeys("abc", 0.6 * 3600 * MIN_TRAINING_HOURS)
    training_data.warn_of_insufficient_speech(seconds, {"a": "en", "b": "en", "c": "zh"})
    (message,) = caplog.messages
    assert f"{36 * MIN_TRAINING_HOURS:.0f} minutes of language zh" in message
