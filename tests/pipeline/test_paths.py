"""Loading an experiment."""

import pytest

from istp_cli.errors import ConfigError
from istp_cli.pipeline.experiment import Experiment


def test_rejects_a_directory_without_config(run_cli, tmp_path):
    assert "has no config.yaml" in run_cli("train-t2u", "--round", 0, "--exp-dir", tmp_path, expect_failure=True).stderr


@pytest.mark.parametrize("key", ["data.test", "data.u2s_train"])
@pytest.mark.parametrize("name", ["s2u", "valid"])
def test_rejects_reserved_and_duplicate_dataset_names(create_experiment, tmp_path, key, name):
    with pytest.raises(ConfigError, match=f"the dataset name {name} is reserved or already in use"):
        Experiment(create_experiment().exp_dir, overrides=[f"{key}={tmp_path / name}"])
