import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest

ROOT = Path(__file__).parents[3]


def poll_until(predicate, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="session")
def wait_until():
    return poll_until


@pytest.fixture(scope="package")
def slurm_environment():
    """Start a private Slurm cluster, and yield the environment variables that select it."""
    if not shutil.which("slurmd", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("needs Debian's slurm-wlm and munge")
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory() as cluster_dir,
        subprocess.Popen([Path(__file__).with_name("slurm.sh"), cluster_dir]) as cluster,
    ):
        try:
            # The munge socket and slurm.conf must be accessible to the unprivileged user.
            Path(cluster_dir).chmod(0o755)
            poll_until(Path(cluster_dir, "ready").exists)
            yield os.environ | {"SLURM_CONF": f"{cluster_dir}/slurm.conf"}
        finally:
            cluster.terminate()


@pytest.fixture
def unprivileged_user():
    """An unprivileged user's home, with a copy of the launcher. Slurm hides nothing from root."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        home = Path(temporary_directory)
        for name in ("utils", "conf"):
            shutil.copytree(ROOT / name, home / name)
        if os.getuid() != 0:
            yield SimpleNamespace(home=home, python=sys.executable, credentials={})
            return
        if not Path("/usr/bin/python3").exists():
            pytest.skip("needs Debian's python3, which an unprivileged user can run")
        shutil.copytree(Path(filelock.__file__).parent, home / "utils/filelock")
        account = pwd.getpwnam("nobody")
        for path in (home, *home.rglob("*")):
            os.chown(path, account.pw_uid, account.pw_gid)
        credentials = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        yield SimpleNamespace(home=home, python="/usr/bin/python3", credentials=credentials)
