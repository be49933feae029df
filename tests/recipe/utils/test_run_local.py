import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

LAUNCHER = [sys.executable, Path(__file__).parents[3] / "utils" / "run_local.py"]


@pytest.fixture
def run_launcher(tmp_path):
    def run_with_arguments(*arguments, **env):
        return subprocess.run(
            [*LAUNCHER, *arguments], cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
        )

    return run_with_arguments


def test_substitutes_job_index_and_prints_logs(run_launcher, tmp_path):
    result = run_launcher("--gpu", "1", "--mem", "2G", "JOB=1:3", "a [b]/x.JOB.log", "printf", "%s", "it's $HOME JOB/3")
    assert result.returncode == 0
    assert sorted(result.stderr.splitlines()) == [f"[{job}] it's $HOME {job}/3" for job in (1, 2, 3)]
    assert (tmp_path / "a [b]/x.2.log").read_text().endswith("\nit's $HOME 2/3")


def test_supports_shell_operators_with_pipefail(run_launcher, tmp_path):
    run_launcher("x.log", "echo", "abc", "|", "tr", "a", "z", ">", "out")
    assert (tmp_path / "out").read_text() == "zbc\n"
    assert run_launcher("x.log", "false", "|", "cat").returncode == 1


def test_rerun_appends_to_log_and_prints_only_new_lines(run_launcher, tmp_path):
    run_launcher("x.log", "echo", "first")
    assert run_launcher("x.log", "echo", "second").stderr == "second\n"
    assert "\nfirst\n" in (tmp_path / "x.log").read_text()


def test_failure_prints_log_tail_and_skips_pending_jobs(run_launcher, tmp_path):
    result = run_launcher("--max-jobs-run", "1", "JOB=1:3", "x.JOB.log", "sh", "-c", "seq 100; test JOB != 2")
    assert result.returncode == 1
    assert result.stderr.partition("status 1. The end of x.2.log:\n")[2].split() == [
        str(number) for number in range(86, 101)
    ]
    assert not (tmp_path / "x.3.log").exists()


def test_divides_cores_between_jobs(run_launcher):
    core_count = int(run_launcher("x.log", "printenv", "OMP_NUM_THREADS").stderr)
    assert 1 <= core_count <= os.cpu_count()
    result = run_launcher(f"JOB=1:{core_count + 1}", "x.JOB.log", "printenv", "OMP_NUM_THREADS")
    assert {line.split()[1] for line in result.stderr.splitlines()} == {"1"}


@pytest.mark.skipif(os.cpu_count() < 2, reason="runs two jobs at once")
@pytest.mark.parametrize(
    ("requested_gpus", "ngpu", "expected_devices"),
    [("1", "2", ["5", "3"]), ("1", "1", ["5,3,7"] * 2), ("2", "2", ["5,3,7"] * 2)],
)
def test_distributes_single_gpu_jobs_over_gpus(run_launcher, requested_gpus, ngpu, expected_devices):
    environment = {"ISTP_NGPU": ngpu, "CUDA_VISIBLE_DEVICES": "5,3,7", "OMP_NUM_THREADS": "2"}
    result = run_launcher(
        "--gpu", requested_gpus, "JOB=1:2", "x.JOB.log", "printenv", "CUDA_VISIBLE_DEVICES", **environment
    )
    assert sorted(result.stderr.splitlines()) == [f"[1] {expected_devices[0]}", f"[2] {expected_devices[1]}"]


def test_limits_concurrency_to_core_count(run_launcher):
    exclusive_command = "mkdir busy && sleep 0.05 && rmdir busy"
    assert run_launcher("JOB=1:3", "x.JOB.log", "sh", "-c", exclusive_command, OMP_NUM_THREADS="1").returncode == 0


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_terminates_job_and_descendants(tmp_path, signal_number):
    command = [*LAUNCHER, tmp_path / "x.log", "sh", "-c", "sleep 600 & echo $!; wait"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as launcher:
        child_pid = int(launcher.stderr.readline())
        launcher.send_signal(signal_number)
        assert launcher.wait() == 128 + signal_number
    assert not psutil.pid_exists(child_pid) or psutil.Process(child_pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("arguments", [[], ["x.log"], ["JOB=2:1", "x.JOB.log", "true"], ["JOB=1:2", "x.log", "true"]])
def test_rejects_invalid_arguments(run_launcher, arguments):
    result = run_launcher(*arguments)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
