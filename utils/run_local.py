#!/usr/bin/env python3
"""Run a job, or an array of jobs, on this machine, with the interface of Kaldi's run.pl.

    run_local.py [--gpu N] [--max-jobs-run N] [JOB=1:N] LOG COMMAND...

Each job appends to its log, whose new lines are also printed. The cores are divided between the jobs, and the first
failure terminates the others. An array with --gpu 1 is spread over the first $ISTP_NGPU visible GPUs. Options for a
cluster, such as --mem, are accepted and ignored.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

import psutil

from launching import JobLog, JobSpec, LaunchRequest, run_launcher

POLL_INTERVAL_S = 0.02
# Long enough for a job to save a large checkpoint after SIGTERM.
TERMINATE_TIMEOUT_S = 60


def start_job(job: JobSpec, num_threads: int, gpu: str) -> tuple[JobLog, subprocess.Popen]:
    """Start `job` with `num_threads` threads. A non-empty `gpu` becomes its CUDA_VISIBLE_DEVICES."""
    log = JobLog(job)
    environment = os.environ | {"OMP_NUM_THREADS": str(num_threads), "PYTHONUNBUFFERED": "1"}
    if gpu:
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    with job.log_path.open("ab") as output:
        command = ["bash", "-o", "pipefail", "-c", job.command]
        return log, subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)


def describe_exit_status(status: int) -> str:
    """Describe a nonzero subprocess return code `status`."""
    if status == -signal.SIGKILL:
        return f"was killed by signal {-status}, perhaps for lack of memory"
    return f"was killed by signal {-status}" if status < 0 else f"failed with status {status}"


def count_available_cores() -> int:
    """Return the number of usable cores, given the CPU affinity, the cgroup quota and OMP_NUM_THREADS."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        limits.append(quota // period)
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["OMP_NUM_THREADS"]))
    return max(1, min(limits))


def list_assignable_gpus(request: LaunchRequest) -> list[str]:
    """Return the GPU ids to distribute the jobs of `request` over, or [""] if they inherit the visible GPUs."""
    gpu_count = int(os.environ.get("ISTP_NGPU", 1))
    if gpu_count < 2 or request.options.get("gpu") != "1":
        return [""]
    return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")[:gpu_count]


def terminate_descendants() -> None:
    """Send SIGTERM to all descendant processes, and SIGKILL to those alive after TERMINATE_TIMEOUT_S."""
    processes = psutil.Process().children(recursive=True)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(processes, timeout=TERMINATE_TIMEOUT_S)[1]:
        with contextlib.suppress(psutil.Error):
            process.kill()


def run_jobs(request: LaunchRequest) -> None:
    """Run the jobs of `request`, at most one per core, and exit at the first failure."""
    core_count = count_available_cores()
    pending_jobs = deque(request.jobs)
    max_running = min(int(request.options.get("max_jobs_run", 0)) or core_count, len(pending_jobs), core_count)
    gpus = list_assignable_gpus(request)
    gpu_by_running_job: dict[tuple[JobLog, subprocess.Popen], str] = {}
    try:
        while pending_jobs or gpu_by_running_job:
            while pending_jobs and len(gpu_by_running_job) < max_running:
                gpu = min(gpus, key=list(gpu_by_running_job.values()).count)
                gpu_by_running_job[start_job(pending_jobs.popleft(), core_count // max_running, gpu)] = gpu
            time.sleep(POLL_INTERVAL_S)
            for log, process in gpu_by_running_job.copy():
                if status := process.poll():
                    sys.exit(log.format_failure(describe_exit_status(status)))
                log.print_new_lines(has_ended=status == 0)
                if status == 0:
                    del gpu_by_running_job[log, process]
    finally:
        terminate_descendants()


if __name__ == "__main__":
    run_launcher(run_jobs)
