"""Reuse, invalidation and disk space of feature dumps."""

import json
import shutil

import pytest

SHORT_TRAINING = ("s2u.train.max_steps=3", "t2u.train.max_steps=3")


def read_fingerprint(path):
    return json.loads(path.read_text())["fingerprint"]


def test_transcript_change_reuses_features_and_invalidates_models(experiment_runner, corpora, tmp_path):
    data_dir = shutil.copytree(corpora["train"], tmp_path / "train")
    (data_dir / "text").write_text((data_dir / "text").read_text().replace("see", "sea do"))
    experiment_runner("configure", "--train-set", data_dir)
    assert "Make it with: istp" in experiment_runner("extract", "--round", 0, expect_failure=True).stderr
    experiment_runner.prepare_data()
    first, second = (experiment_runner.root / "dump").glob("*/train/feats.ark")
    assert first.samefile(second)
    assert (
        "round0/s2u/model.safetensors is out of date"
        in experiment_runner("extract", "--round", 0, expect_failure=True).stderr
    )


def test_audio_change_recomputes_features(create_experiment, data_factory, tmp_path):
    data_dir = data_factory.write_corpus(tmp_path / "test", 2, "x", seed=5)
    runner = create_experiment(test=data_dir)
    runner("dump-features", "--set", "test")
    shutil.copy(data_dir / "wav/x-000.wav", data_dir / "wav/x-001.wav")
    runner("dump-features", "--set", "test")
    assert len({read_fingerprint(path) for path in runner.root.glob("dump/*/test/feats.fingerprint")}) == 2


def test_rejects_a_dump_that_exceeds_free_disk_space(create_experiment, monkeypatch):
    runner = create_experiment()
    assert "the features of 0.02 h need" in runner("dump-features", "--estimate").stderr
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 1000))
    assert "encoder.on_the_fly=true" in runner("dump-features", "--estimate", expect_failure=True).stderr


def test_on_the_fly_features_match_the_loss_and_write_no_ark(create_experiment):
    losses = []
    for on_the_fly in ("false", "true"):
        runner = create_experiment(*SHORT_TRAINING, f"encoder.on_the_fly={on_the_fly}")
        runner.prepare_data()
        runner.run_round(0)
        losses.append(json.loads(runner("eval", "--round", 0, "--json").stdout)["rounds"][0]["s2u"]["valid_loss"])
    assert not list(runner.root.glob("dump/**/*.ark"))
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
