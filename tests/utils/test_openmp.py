"""The OpenMP wait policy of `istp` commands."""

import os
import re
import subprocess
import sys

import pytest

from istp_cli.utils.openmp import SPIN_WAIT_DEFAULTS, limit_spin_wait


@pytest.mark.parametrize(
    ("environment", "added_names"),
    [({}, SPIN_WAIT_DEFAULTS), ({"GOMP_SPINCOUNT": "7"}, ["KMP_BLOCKTIME"]), ({"OMP_WAIT_POLICY": "ACTIVE"}, [])],
)
def test_keeps_the_users_settings(environment, added_names, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(environment))
    limit_spin_wait()
    assert os.environ == environment | {name: SPIN_WAIT_DEFAULTS[name] for name in added_names}


@pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP only on Linux")
def test_command_sets_the_spin_count_before_openmp_loads():
    excluded_names = {*SPIN_WAIT_DEFAULTS, "OMP_WAIT_POLICY"}
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    script = "from istp_cli.commands.main import main\ntry:\n    main()\nfinally:\n    import torch"
    result = subprocess.run(
        [sys.executable, "-c", script, "--help"],
        env=environment | {"OMP_DISPLAY_ENV": "VERBOSE"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", result.stderr)) == {SPIN_WAIT_DEFAULTS["GOMP_SPINCOUNT"]}
