"""utils/run_slurm.py, on a real Slurm."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[3]
# The first run waits for SIGTERM, and then takes 0.5 s to write `saved`. A later run exits immediately.
RESUMABLE_SCRIPT = (
    "[ ! -e saved ] || exit 0; trap 'sleep 0.5; touch saved; exit 143' TERM; touch started; sleep 300 & wait"
)


@pytest.fixture
def cluster(slurm_environment, unprivileged_user, wait_until):
    """Runs the launcher and Slurm's commands as the unprivileged user, with $USER unchanged."""
    directory = unprivileged_user.home / "实验 100% [a] (it's)"
    subprocess.run(["mkdir", directory], check=True, **unprivileged_user.credentials)
    config = unprivileged_user.home / "conf/slurm.conf"
    launcher_command = [
        unprivileged_user.python,
        str(unprivileged_user.home / "utils/run_slurm.py"),
        "--config",
        str(config),
    ]
    environment = slurm_environment | {"PATH": "/usr/bin:/bin", "HOME": str(unprivileged_user.home)}

    def start_launcher(*arguments, **env):
        options = {"cwd": directory, "env": environment | env, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*launcher_command, *arguments], **options, **unprivileged_user.credentials)

    def run_command(*command):
        return subprocess.check_output(
            command, env=environment, cwd=directory, text=True, **unprivileged_user.credentials
        ).split()

    def start_resumable_job(*arguments, **env):
        launcher = start_launcher(*arguments, "bash", "-c", RESUMABLE_SCRIPT, **env)
        wait_until((directory / "started").exists)
        return launcher

    return SimpleNamespace(
        directory=directory,
        config=config,
        launcher_command=launcher_command,
        start_launcher=start_launcher,
        start_resumable_job=start_resumable_job,
        run_command=run_command,
        list_job_ids=lambda: run_command("squeue", "--all", "-ho%A"),
    )


def wait_for_exit(launcher, status):
    stderr = launcher.communicate(timeout=120)[1]
    assert launcher.returncode == status, stderr
    return stderr


def test_array_applies_options_and_prints_logs(cluster):
    script = 'echo "JOB of $SLURM_ARRAY_TASK_COUNT, $OMP_NUM_THREADS thread, $SLURM_MEM_PER_NODE MB, $1"'
    options = "--num-threads", "1", "--mem", "1G", "JOB=1:3", cluster.directory / "log/x.JOB.log"
    stderr = wait_for_exit(cluster.start_launcher(*options, "bash", "-c", script, "-", "it's $HOME"), 0)
    for job in (1, 2, 3):
        line = f"{job} of 3, 1 thread, 1024 MB, it's $HOME"
        assert f"[{job}] {line}" in stderr and line in (cluster.directory / f"log/x.{job}.log").read_text()


def test_failed_job_prints_log_and_cancels_other_jobs(cluster):
    stderr = wait_for_exit(
        cluster.start_launcher(
            "JOB=1:2", "x.JOB.log", "bash", "-c", "[ JOB = 2 ] && sleep 300; echo job error; exit 3"
        ),
        1,
    )
    assert "failed with status 3. The end of x.1.log:\njob error" in stderr
    assert not cluster.list_job_ids()


def test_does_not_retry_cancelled_job(cluster):
    launcher = cluster.start_resumable_job("x.log")
    cluster.run_command("scancel", *cluster.list_job_ids())
    assert "ended as CANCELLED" in wait_for_exit(launcher, 1)


@pytest.mark.parametrize("index", [2, 3])
def test_does_not_retry_job_cancelled_while_pending(cluster, index):
    launcher = cluster.start_resumable_job("--max-jobs-run", "1", "JOB=1:3", "x.JOB.log")
    cluster.run_command("scancel", f"{cluster.run_command('squeue', '-ho%F')[0]}_{index}")
    assert f"ended as CANCELLED. The end of x.{index}.log" in wait_for_exit(launcher, 1)


@pytest.mark.parametrize("retries", [0, 1])
def test_preempted_job_checkpoints_and_resumes(cluster, retries):
    launcher = cluster.start_resumable_job("x.log", ISTP_MAX_RETRIES=str(retries))
    cluster.run_command("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap", "true")
    stderr = wait_for_exit(launcher, 1 - retries)
    assert ("retry 1 of 1" if retries else "ended as PREEMPTED, after 0 retries") in stderr
    assert (cluster.directory / "saved").exists()


def test_retries_a_job_that_fails_during_its_grace_time(cluster, wait_until):
    """Slurm signals only the srun step. Like torchrun, this one then exits with status 1."""
    step = RESUMABLE_SCRIPT.replace("exit 143", "exit 1")
    launcher = cluster.start_launcher("x.log", "srun", "bash", "-c", step, SBATCH_PARTITION="grace")
    wait_until((cluster.directory / "started").exists)
    cluster.run_command("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap", "true")
    assert "Slurm reports PREEMPTED. Resuming: retry 1 of 3" in wait_for_exit(launcher, 0)


def test_retries_a_job_that_fails_after_sigterm(cluster, wait_until):
    launcher = cluster.start_launcher("x.log", "bash", "-c", RESUMABLE_SCRIPT.replace("exit 143", "exit 1"))
    wait_until((cluster.directory / "started").exists)
    cluster.run_command("scancel", "--full", "--signal=TERM", *cluster.list_job_ids())
    assert "TERMINATED. Resuming: retry 1 of 3" in wait_for_exit(launcher, 0)


@pytest.mark.parametrize(
    "environment",
    [{"SBATCH_PARTITION": "hidden"}, {"SQUEUE_PARTITION": "urgent", "SCANCEL_PARTITION": "urgent"}],
    ids=["hidden_partition", "filter_variables"],
)
def test_finds_and_cancels_jobs_that_plain_squeue_omits(cluster, environment):
    with cluster.start_resumable_job("x.log", **environment) as killed_launcher:
        killed_launcher.kill()
    stderr = wait_for_exit(cluster.start_launcher("x.log", "sh", "-c", "sleep 1; test -e saved", **environment), 0)
    assert "orphaned jobs" in stderr
    assert not cluster.list_job_ids()


def test_follows_jobs_to_the_cluster_that_sbatch_names(cluster, unprivileged_user):
    """Real multi-cluster operation needs slurmdbd, so wrappers present this cluster as `remote`."""
    select_cluster = 'case $* in *"--clusters remote"*) echo CLUSTER: remote ;; *) exit 0 ;; esac'
    forward = "arguments=$*; exec /usr/bin/${0##*/} ${arguments/--clusters remote/}"
    scripts = dict.fromkeys(("squeue", "scancel"), f"{select_cluster}\n{forward}")
    for name, script in (scripts | {"sbatch": 'echo "$(/usr/bin/sbatch "$@");remote"'}).items():
        (unprivileged_user.home / name).write_text(f"#!/bin/bash\n{script}\n")
        (unprivileged_user.home / name).chmod(0o755)
    search_path = f"{unprivileged_user.home}:/usr/bin:/bin"
    with cluster.start_resumable_job("x.log", PATH=search_path) as killed_launcher:
        killed_launcher.kill()
    stderr = wait_for_exit(cluster.start_launcher("x.log", "sh", "-c", "sleep 1; test -e saved", PATH=search_path), 0)
    assert "orphaned jobs" in stderr


def test_srun_works_when_the_launcher_runs_inside_a_job(cluster, wait_until):
    command = shlex.join([*cluster.launcher_command, "x.log", "srun", "printenv", "SLURM_MEM_PER_NODE"])
    cluster.run_command("sbatch", "--mem-per-cpu=100M", "--cpus-per-task=1", "--wrap", f"{command}; echo $? > status")
    wait_until(lambda: not cluster.list_job_ids())
    assert (cluster.directory / "x.log").read_text().splitlines()[1:] == ["16384"]
    assert (cluster.directory / "status").read_text() == "0\n"


@pytest.mark.parametrize(
    ("memory_option", "options", "expected"),
    [
        ("--mem", [], "2 cores, 2048 MB"),
        ("--mem", ["--mem", "3G", "--num-threads", "1"], "1 cores, 3072 MB"),
        ("--mem-per-cpu", [], "2 cores, 1024 MB"),
    ],
)
def test_default_cores_and_memory_scale_with_gpus(cluster, memory_option, options, expected):
    # These nodes have two cores and no GPU.
    replacements = {"threads=2": "threads=1", "16G": "1G", "--gres=gpu:$0": "", "--mem ": f"{memory_option} "}
    for original, replacement in replacements.items():
        cluster.config.write_text(cluster.config.read_text().replace(original, replacement))
    script = "echo $SLURM_CPUS_PER_TASK cores, $SLURM_MEM_PER_NODE$SLURM_MEM_PER_CPU MB"
    assert (
        wait_for_exit(cluster.start_launcher("--gpu", "2", *options, "x.log", "sh", "-c", script), 0) == f"{expected}\n"
    )


@pytest.mark.slow
def test_retries_job_after_timeout(cluster):
    assert "Slurm reports TIMEOUT" in wait_for_exit(cluster.start_resumable_job("--time", "1", "x.log"), 0)


def test_rerun_with_different_job_count_cancels_orphaned_jobs(cluster):
    with cluster.start_resumable_job("JOB=1:3", "x.JOB.log") as killed_launcher:
        killed_launcher.kill()
    assert cluster.list_job_ids()
    assert "orphaned jobs" in wait_for_exit(cluster.start_launcher("JOB=1:2", "x.JOB.log", "test", "-e", "saved"), 0)
    assert not cluster.list_job_ids()


def test_second_launcher_waits_for_lock_without_cancelling_jobs(cluster):
    first_launcher = cluster.start_resumable_job("x.log")
    job_ids = cluster.list_job_ids()
    second_launcher = cluster.start_launcher("x.log", "true")
    assert "Waiting for another run" in second_launcher.stderr.readline()
    assert cluster.list_job_ids() == job_ids
    first_launcher.terminate()
    wait_for_exit(first_launcher, 143)
    assert "orphaned jobs" not in wait_for_exit(second_launcher, 0)


def test_reports_option_unknown_to_config_or_cluster(cluster):
    assert "option licence=*" in wait_for_exit(cluster.start_launcher("--licence", "x", "x.log", "true"), 1)
    assert "sbatch failed" in wait_for_exit(cluster.start_launcher("--gpu", "1", "x.log", "true"), 1)


def test_rejects_a_job_that_would_be_pending_forever(cluster):
    stderr = wait_for_exit(cluster.start_launcher("--gpu", "8", "x.log", "true"), 1)
    assert "(PartitionConfig), so it would never start" in stderr and "--cpus-per-task 16 --mem 128G" in stderr
    assert not cluster.list_job_ids()


def test_two_node_training_matches_single_node_loss(slurm_environment, experiment_runner, tmp_path):
    """Both nodes are this machine. The launcher runs as the owner of the Python environment."""
    overrides = "--round", "1", "t2u.ctc.dropout=0", "t2u.train.epochs=3"
    istp_path = Path(sys.executable).with_name("istp")
    fingerprint_path = experiment_runner.exp_dir / "round1/t2u/fingerprint"
    experiment_runner("train-t2u", *overrides)
    single_node_stats = json.loads(fingerprint_path.read_bytes())["facts"]
    fingerprint_path.unlink()
    command = [ROOT / "utils/torchrun.sh", "1", "2", istp_path, "train-t2u"]
    command += ["--exp-dir", experiment_runner.exp_dir, *overrides]
    launcher = sys.executable, ROOT / "utils/run_slurm.py", "--config", ROOT / "conf/slurm.conf", "--num-nodes", "2"
    options = {"cwd": tmp_path, "env": slurm_environment | {"PATH": f"{istp_path.parent}:/usr/bin:/bin"}, "text": True}
    stderr = wait_for_exit(subprocess.Popen([*launcher, "x.log", *command], stderr=subprocess.PIPE, **options), 0)
    assert stderr.count("in 2 processes") == 1
    assert json.loads(fingerprint_path.read_bytes())["facts"]["valid_loss"] == pytest.approx(
        single_node_stats["valid_loss"], rel=1e-3
    )
