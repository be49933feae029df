import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="limits the files of a running process")
def test_units_are_identical_after_sigkill_sigterm_and_full_disk(trained_experiment, corpora, encoder_dir, tmp_path):
    overrides = f"encoder.name={encoder_dir} s2u.train.epochs=6 t2u.train.epochs=6 s2u.train.checkpoint_seconds=0.1"
    options = ["--config", trained_experiment.root / "tiny.yaml", "--set", overrides]
    options += ["--rounds", "0", "--stop_stage", "4"]
    options += ["--train_set", corpora["train"], "--valid_set", corpora["valid"], "--test_sets", corpora["test"]]
    command = [sys.executable, Path(__file__).with_name("break_recipe.py"), tmp_path, "--mixed", "--times", "2"]
    result = subprocess.run([*command, "--", *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(f": {fault} in stage" in result.stdout for fault in ("kill", "term", "disk"))
