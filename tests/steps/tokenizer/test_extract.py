"""Extraction of an experiment's frame-level units."""

import json

import kaldiio
import numpy as np
import pytest
import soundfile

from istp_cli.utils.units import dedup_units


def load_unit_table(runner, round_index, name, kind):
    return dict(kaldiio.load_ark(str(runner.exp_dir / f"round{round_index}" / name / f"{kind}.ark")))


def test_extracts_one_unit_per_frame(trained_experiment, corpora):
    for round_index in (0, 1):
        units = load_unit_table(trained_experiment, round_index, "test", "units")
        deduplicated = load_unit_table(trained_experiment, round_index, "test", "dedup")
        assert len(units) == 16
        for key, frames in units.items():
            num_samples = soundfile.info(corpora["test"] / "wav" / f"{key}.wav").frames
            assert len(frames) == ((num_samples - 400) // 320 + 2) // 2
            assert 0 <= frames.min() <= frames.max() < 64
            assert np.array_equal(deduplicated[key], dedup_units(frames))


@pytest.mark.parametrize("change", ["layer", "weights", "normalization"])
def test_encoder_mismatch_error_names_both_fingerprints(
    trained_experiment, run_cli, data_factory, corpora, tmp_path, change
):
    data_factory.save_encoder(tmp_path / "encoder", seed=int(change == "weights"))
    if change == "normalization":
        (tmp_path / "encoder/preprocessor_config.json").write_text('{"do_normalize": false}')
    encoder = tmp_path / "encoder"
    layer = 1 if change == "layer" else 2
    model = trained_experiment.exp_dir / "round1"
    run_cli("dump-features", corpora["valid"], tmp_path / "dump", "--encoder", encoder, "--layer", layer)
    feature_fingerprint = json.loads((tmp_path / "dump/feats.fingerprint").read_text())["facts"]["encoder"]
    model_fingerprint = json.loads((model / "s2u/config.json").read_text())["encoder_fingerprint"]
    for source in (
        [tmp_path / "dump/feats.scp"],
        [f"encoder.name={encoder}", f"encoder.layer={layer}", corpora["valid"]],
    ):
        message = run_cli("extract", "--model", model, *source, tmp_path / "out", expect_failure=True).stderr
        assert (
            feature_fingerprint in message and model_fingerprint in message and feature_fingerprint != model_fingerprint
        )
    assert not (tmp_path / "out").exists()
