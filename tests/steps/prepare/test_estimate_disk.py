"""Disk space estimates."""

import json

import pytest

from istp_cli.config import Config
from istp_cli.pipeline.experiment import Experiment
from istp_cli.steps.prepare.estimate_disk import estimate_feature_dim, estimate_hours, estimate_stage_bytes


def test_separate_u2s_set_adds_mels_but_no_features():
    config = Config.model_validate({"u2s": {"mel": {"sample_rate": 24000, "fft_size": 1024, "hop": 256, "bins": 100}}})
    baseline = estimate_stage_bytes(config, 1160, is_study=False)
    estimate = estimate_stage_bytes(config, 1160, is_study=False, u2s_hours=96_700)
    # 93.75 frames a second, of 100 bins and F0 in 16 bits. The unit tables add a few percent.
    mel_bytes = 96_700 * 3600 * 93.75 * 101 * 2
    assert mel_bytes < estimate.pop("u2s") < 1.1 * mel_bytes
    assert estimate.items() < baseline.items()


@pytest.mark.parametrize(
    ("name", "expected"), [("uncached/whisper-large-v3", 1280), ("uncached/whisper-tiny.en", 384), ("uncached/x", 768)]
)
def test_assumes_the_feature_dim_of_an_uncached_encoder(name, expected):
    assert estimate_feature_dim(Config.model_validate({"encoder": {"name": name}})) == expected


def test_reads_the_feature_dim_of_a_whisper_directory(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"d_model": 48}))
    assert estimate_feature_dim(Config.model_validate({"encoder": {"name": str(tmp_path)}})) == 48


def test_feature_estimate_matches_the_dump_size(trained_experiment, corpora, run_cli):
    data_options = [argument for data_dir in corpora.values() for argument in ("--data", data_dir)]
    assert (
        "of 32 dimensions"
        in run_cli("estimate-disk", "--config", trained_experiment.exp_dir / "config.yaml", *data_options).stdout
    )
    estimate = estimate_stage_bytes(
        Experiment(trained_experiment.exp_dir).config, estimate_hours(list(corpora.values())), is_study=False
    )
    actual_bytes = sum(path.stat().st_size for path in trained_experiment.root.glob("dump/*/*/feats.ark"))
    assert estimate["features"] == pytest.approx(actual_bytes, rel=0.05)
