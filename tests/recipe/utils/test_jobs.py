"""utils/jobs.sh: the --ngpu default, and what it adds for Kaldi's launchers."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PREAMBLE = """set -euo pipefail
: "${ngpu=auto}" "${stop_stage=6}" "${download_only=false}"
nj=4 num_nodes=1 max_retries=3 dry_run=false
. utils/common.sh
. utils/jobs.sh
resolve_resources
"""
# Like Kaldi's launchers, it passes the command to a shell unquoted. Named queue.pl, it exports only PATH without -V.
LAUNCHER = r"""#!/usr/bin/env bash
clear_environment=(env)
[[ $0 != *queue.pl ]] || clear_environment=(env -i "PATH=$PATH")
[ "$1" != -V ] || { clear_environment=(env); shift; }
[ "$1" != --gpu ] || shift 2
job_count=1
[[ $1 != JOB=1:* ]] || { job_count=${1#*:}; shift; }
command=${*:2}
for index in $(seq "$job_count"); do "${clear_environment[@]}" bash -c "${command//JOB/$index}" || exit; done
"""


@pytest.fixture
def run_shell(tmp_path):
    scripts = {
        "run.pl": LAUNCHER,
        "queue.pl": LAUNCHER,
        "nvidia-smi": '#!/bin/sh\ntest -n "$HAS_GPU"\n',
        "istp": '#!/bin/sh\nprintenv "$1"\n',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)

    def run_script(script, **variables):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "exp_dir": "exp"} | variables
        command = ["bash", "-c", PREAMBLE + script]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    return run_script


@pytest.mark.parametrize("cmd", ["utils/run_slurm.py --config conf/slurm.conf", "queue.pl", "slurm.pl"])
def test_requires_ngpu_on_a_login_node_without_a_gpu(run_shell, cmd):
    result = run_shell("echo started", cmd=cmd)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: --ngpu is required") and "--ngpu 0" in result.stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HAS_GPU": "yes"}, 1),
        ({"ngpu": "4"}, 4),
        ({"ngpu": "0"}, 0),
        ({"download_only": "true"}, 0),
        ({"stop_stage": "1"}, 0),
        ({"cmd": "utils/run_local.py"}, 0),
        ({"cmd": "run.pl"}, 0),
    ],
)
def test_resolves_ngpu_where_it_is_known_or_unused(run_shell, variables, expected):
    assert run_shell("echo $ngpu", **{"cmd": "utils/run_slurm.py"} | variables).stdout == f"{expected}\n"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ngpu": "3"}, ["0", "1", "2", "0"]),
        ({"ngpu": "2", "CUDA_VISIBLE_DEVICES": "5,3,7"}, ["5", "3", "5", "3"]),
        ({"ngpu": "4", "CUDA_VISIBLE_DEVICES": "5,3"}, ["5", "3", "5", "3"]),
        ({"ngpu": "2", "CUDA_VISIBLE_DEVICES": ""}, [""] * 4),
    ],
)
def test_spreads_run_pl_shards_over_gpus(run_shell, variables, expected):
    assert (
        run_shell("run_sharded_job istp CUDA_VISIBLE_DEVICES", cmd="run.pl", **variables).stdout.splitlines()
        == expected
    )


@pytest.mark.parametrize(("function", "job_count"), [("run_cpu_job", 1), ("run_gpu_job", 1), ("run_sharded_job", 4)])
def test_exports_the_environment_through_queue_pl(run_shell, function, job_count):
    result = run_shell(f"{function} istp HF_HOME", cmd="queue.pl", ngpu="1", HF_HOME="/shared/my cache")
    assert result.stdout.splitlines() == ["/shared/my cache"] * job_count
