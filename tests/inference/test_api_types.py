"""The types that a user's mypy infers for the public API."""

import subprocess
import sys
from pathlib import Path


def test_mypy_infers_the_expected_types():
    # From the repository's root, mypy reuses its cache of the package.
    command = [sys.executable, "-m", "mypy", Path(__file__).with_name("typed_usage.py")]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
