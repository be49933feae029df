"""The study's settings and steps."""

import json
import shutil

import pytest

from istp_cli.errors import ConfigError
from istp_cli.gslm.graph import StudySetting
from istp_cli.pipeline.experiment import Experiment
from tests.conftest import (
    assert_api_matches_stored_units,
)


def get_fingerprint_mtimes(runner):
    return {path.relative_to(runner.exp_dir): path.stat().st_mtime_ns for path in runner.exp_dir.rglob("*fingerprint")}


def test_round_option_accepts_a_setting_name(study, tmp_path):
    source = study.data_dirs["test"] / "wav/d-000.wav"
    assert_api_matches_stored_units(study, "N40_K12", source)
    assert study("extract", "--round", "N40_K12", source, "ark,t:-").stdout.split()[0] == "d-000"
    assert "N20_K12, N40_K12" in study("extract", "--round", "N60_K12", expect_failure=True).stderr


def test_new_setting_runs_only_its_own_steps_across_jobs(study, tmp_path):
    runner = study.copy(tmp_path)
    mtimes_before = get_fingerprint_mtimes(runner)
    runner("configure", "study.widths_ms=[20, 40, 80]", "study.voice.settings=[N20_K12, N40_K12, istp]")
    for name in ("tokenizers", "units", "train-ulm"):
        study.run_stages(f"{name} --job 2/2", f"{name} --job 1/2", target=runner)
    study.run_stages("voices", "resynthesize", "continue", "judge", target=runner)
    changed = {
        path.parts[0] for path, mtime in get_fingerprint_mtimes(runner).items() if mtimes_before.get(path) != mtime
    }
    assert changed == {"N80_K12"}
    assert "ulm" in json.loads(study.run_stages("report --json", target=runner).stdout)["settings"]["N80_K12"]


def test_interrupted_grid_resumes_to_identical_units(study, tmp_path):
    runner = study.copy(tmp_path)
    (runner.exp_dir / "N40_K12/s2u/fingerprint").unlink()
    shutil.rmtree(runner.exp_dir / "N40_K12/test")
    assert "istp study tokenizers" in study.run_stages("units", target=runner, expect_failure=True).stderr
    study.run_stages("tokenizers", "units", target=runner)
    assert (runner.exp_dir / "N40_K12/test/dedup.ark").read_bytes() == (
        study.exp_dir / "N40_K12/test/dedup.ark"
    ).read_bytes()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("study.widths_ms=[30]", "multiple of 20"),
        ("study.clusters=[1]", "from 2"),
        ("study.tokenizers=../up=x", "plain lower-case name"),
        ("study.voice.settings=N80_K3", "neither in the grid"),
        ("study.judge.url=https://me:secret@example.invalid/v1", "no password"),
        ("study.judge.key_variable=sk-secret", "not the key"),
    ],
)
def test_rejects_invalid_config_without_printing_secrets(run_cli, tmp_path, setting, message):
    error = run_cli("configure", "--exp-dir", tmp_path, setting, expect_failure=True).stderr
    assert message in error and "secret" not in error


def test_rejects_a_dataset_named_like_a_setting_subdirectory(create_experiment, tmp_path):
    experiment = Experiment(create_experiment(test=tmp_path / "ulm").exp_dir)
    with pytest.raises(ConfigError, match="the dataset name ulm is reserved in a study"):
        StudySetting(experiment, "N20_K12")
