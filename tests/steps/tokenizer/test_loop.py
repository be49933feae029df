"""The S2U and T2U training loop, end to end."""

import json

import torch
from safetensors.torch import load_file

from tests.conftest import (
    assert_api_matches_stored_units,
)

SHORT_TRAINING = ("s2u.train.max_steps=3", "t2u.train.max_steps=3")


def test_agreement_and_consistency_improve(evaluated_experiment):
    runner = evaluated_experiment
    results = runner.results
    first_scores, last_scores = (round_results["scores"]["test"]["en"] for round_results in results["rounds"])
    assert first_scores["per"] < 35
    assert last_scores["wer"] < first_scores["wer"] / 2
    assert last_scores["ued"] < first_scores["ued"] / 2
    assert last_scores["live_units"] >= 6
    assert results == json.loads((runner.exp_dir / "results.json").read_text())
    assert f"{last_scores['wer']:.1f}" in (runner.exp_dir / "RESULTS.md").read_text()


def test_trainable_encoder_layers_are_fine_tuned_and_stored(create_experiment, encoder_dir, corpora):
    runner = create_experiment(*SHORT_TRAINING, "encoder.trainable_layers=1", "s2u.train.encoder_learning_rate=1e-3")
    runner.prepare_data()
    runner.run_round(0)
    tuned = load_file(runner.exp_dir / "round0/s2u/model.safetensors")["backbone.encoder_layers.0.out_proj.weight"]
    pretrained = load_file(encoder_dir / "model.safetensors")["encoder.layers.1.attention.out_proj.weight"]
    assert not torch.equal(tuned, pretrained)
    torch.testing.assert_close(tuned, pretrained, atol=0.01, rtol=0)
    assert_api_matches_stored_units(runner, "round0", corpora["test"] / "wav/d-000.wav")
