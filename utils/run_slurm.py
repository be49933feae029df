#!/usr/bin/env python3
"""Run a job, or an array of jobs, on Slurm, with the interface and the config file of Kaldi's slurm.pl.

    run_slurm.py [--config conf/slurm.conf] [--gpu N] [--mem 8G] [--max-jobs-run N] [JOB=1:N] LOG COMMAND...

A job that is pre-empted, times out or loses its node is resubmitted, up to ISTP_MAX_RETRIES times. The first other
failure cancels the rest. Orphaned jobs of an earlier run with the same log are cancelled first.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from launching import JobLog, JobSpec, LaunchRequest, run_launcher

# Pseudo-states: a job that left no exit status, and one that failed after SIGTERM.
LOST = "LOST"
TERMINATED = "TERMINATED"
RETRIED_STATES = {"PREEMPTED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL", LOST, TERMINATED}
FINAL_STATES = {"COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", *RETRIED_STATES}
# By default sbatch accepts a job that exceeds its partition's limits, and leaves it pending forever.
UNSATISFIABLE_REASONS = {"PartitionConfig", "PartitionTimeLimit"}
SQUEUE_ROW = re.compile(r"^(\d+)\|(\d+)\|(\w+)\|(.*?)\|(.*?)\|(.*)\|", re.MULTILINE)
SIGTERM_STATUS = "143"
# For a job that squeue no longer lists. One that was cancelled while pending wrote no status.
STATE_BY_EXIT_STATUS = {"0": "COMPLETED", "": "CANCELLED", "unknown": LOST}
MIN_POLL_S = 0.5
MAX_POLL_S = 20
# Jobs continue while the controller restarts.
CONTROLLER_TIMEOUT_S = 600
DEFAULT_CLUSTER = ""
# These configure the client commands. In a job, the other SLURM_* variables describe its allocation.
CLIENT_VARIABLES = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET"}
BATCH_SCRIPT = """#!/usr/bin/env bash
# The trap keeps this shell alive while the command saves its checkpoint.
received_sigterm=
trap 'received_sigterm=1' TERM
export OMP_NUM_THREADS=${{SLURM_CPUS_PER_TASK:-1}} SRUN_CPUS_PER_TASK=${{SLURM_CPUS_PER_TASK:-1}} PYTHONUNBUFFERED=1
status_file={stem}.$SLURM_ARRAY_JOB_ID.$SLURM_ARRAY_TASK_ID.status
echo unknown > "$status_file"
case $SLURM_ARRAY_TASK_ID in
{cases}
esac
status=$?
# torchrun exits with status 1 after SIGTERM.
[ $status = 0 ] || [ -z "$received_sigterm" ] || status=143
echo $status > "$status_file"
exit $status
"""


class Submission(NamedTuple):
    """A submitted job array. Its id is unique only within its cluster."""

    cluster: str
    array_id: str


def log_message(text: str) -> None:
    """Print `text` on stderr, with the time."""
    print(f"{time.strftime('%T')} {text}", file=sys.stderr, flush=True)


def read_config(path: Path) -> tuple[list[str], dict[str, list[str]], dict[str, str]]:
    """Return the `command`, the `option` expansions by NAME=VALUE pattern, and the `default` values of a slurm.conf."""
    command: list[str] = []
    expansions: dict[str, list[str]] = {}
    defaults: dict[str, str] = {}
    for line_number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            words = shlex.split(line, comments=True)
        except ValueError:
            words = ["?"]
        match words:
            case ["command", program, *arguments]:
                command = [program, *arguments]
            case ["option", pattern, *expansion] if "=" in pattern:
                expansions[pattern] = expansion
            case ["default", setting] if "=" in setting:
                name, _, value = setting.partition("=")
                defaults.setdefault(name, value)
            case [_, *_]:
                sys.exit(
                    f"error: {path}:{line_number}: "
                    "expected `command ...`, `option NAME=VALUE ...` or `default NAME=VALUE`."
                )
    if not command:
        sys.exit(f"error: {path} has no command. Add the line: command sbatch")
    return command, expansions, defaults


def build_sbatch_command(options: dict[str, str]) -> list[str]:
    """Expand the launcher's `options` by the config file. Its default cores and memory count once per GPU."""
    path = Path(options.pop("config", "conf/slurm.conf"))
    command, expansions, defaults = read_config(path)
    gpu_option = (defaults | options).get("gpu", "")
    if gpu_option.isdecimal() and (gpu_count := int(gpu_option)) > 1:
        for name in ("num_threads", "mem"):
            # Slurm itself scales --mem-per-cpu, --mem-per-gpu and --cpus-per-gpu.
            is_scaled = re.search("-per-[cg]pu", " ".join(expansions.get(f"{name}=*", ())))
            if not is_scaled and (quantity := re.fullmatch(r"(\d+)(\D*)", defaults.get(name, ""))):
                defaults[name] = f"{int(quantity[1]) * gpu_count}{quantity[2]}"
    for name, value in (defaults | options).items():
        if (expansion := expansions.get(f"{name}={value}", expansions.get(f"{name}=*"))) is None:
            sys.exit(f"error: {path} has no rule for --{name} {value}. Add a line: option {name}=* ...")
        command += [word.replace("$0", value) for word in expansion]
    return command


def build_environment(program: str) -> dict[str, str]:
    """Return the environment for the Slurm client `program`."""
    if program in ("squeue", "scancel"):
        # These would filter out the launcher's jobs, or change the output format.
        prefixes = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT")
        return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    if "SLURM_JOB_ID" not in os.environ:
        return dict(os.environ)
    # sbatch would export the enclosing job's allocation, which srun reads as options that conflict with the new job's.
    return {
        name: value
        for name, value in os.environ.items()
        if name in CLIENT_VARIABLES or not name.startswith(("SLURM_", "SRUN_"))
    }


def run_client(*command: str, timeout_s: float = 0) -> str:
    """Return the stdout of a Slurm `command`, retrying for `timeout_s` while the controller is unreachable."""
    deadline = time.monotonic() + timeout_s
    environment = build_environment(command[0])
    while (result := subprocess.run(command, capture_output=True, text=True, env=environment)).returncode:
        if time.monotonic() >= deadline or not re.search("contact|timed out", result.stderr):
            sys.exit(f"error: {command[0]} failed ({' '.join(result.stderr.split())}). Check conf/slurm.conf.")
        time.sleep(MAX_POLL_S)
    return result.stdout


class JobArray:
    """All jobs for one log. They share a job name, by which a later run finds them."""

    def __init__(self, request: LaunchRequest) -> None:
        self.stem = request.stem.absolute().parent / "q" / request.stem.stem
        self.name = f"istp-{request.stem.stem}-{hashlib.sha256(os.fsencode(self.stem.resolve())).hexdigest()[:10]}"
        # The clusters that may hold jobs of this name, one per line, for this run and for a later one.
        self.clusters_path = Path(f"{self.stem}.clusters")
        self.max_running = int(request.options.pop("max_jobs_run", 0))
        self.sbatch_command = build_sbatch_command(request.options)

    def submit_jobs(self, jobs: list[JobSpec]) -> Submission:
        """Submit `jobs` as one array."""
        cases = (
            f"{job.index}) bash -o pipefail -c {shlex.quote(job.command)} >> {shlex.quote(str(job.log_path))} 2>&1 ;;"
            for job in jobs
        )
        script = Path(f"{self.stem}.sh")
        script.write_bytes(os.fsencode(BATCH_SCRIPT.format(cases="\n".join(cases), stem=shlex.quote(str(self.stem)))))
        indices = ",".join(str(job.index) for job in jobs) + (f"%{self.max_running}" if self.max_running else "")
        output = f"{str(self.stem).replace('%', '%%')}.%a.out"
        options = ("--parsable", "--no-requeue", "--job-name", self.name, "--array", indices, "--output", output)
        # A submission that timed out may still have arrived, so it is not retried.
        array_id, _, cluster = run_client(*self.sbatch_command, *options, str(script)).strip().partition(";")
        if cluster:
            with self.clusters_path.open("a") as clusters_file:
                print(cluster, file=clusters_file)
        return Submission(cluster, array_id)

    def build_filter(self, cluster: str) -> list[str]:
        """Return the options with which squeue and scancel select these jobs on `cluster`."""
        return ["--user", str(os.getuid()), "--name", self.name, *(["--clusters", cluster] if cluster else [])]

    def query_states(self, cluster: str, timeout_s: float = 0) -> dict[tuple[str, str], str]:
        """Return the states on `cluster` by array id and index. Slurm purges a job some minutes after its end.

        A job that can never start has its pending reason as its state.
        """
        # Without --all, a user's jobs in a hidden partition are not listed.
        options = ("--all", "--noheader", "--array", "--states=all")
        columns = "--Format=ArrayJobID:|,ArrayTaskID:|,State:|,PreemptTime:|,Partition:|,Reason:|"
        output = run_client("squeue", *self.build_filter(cluster), *options, columns, timeout_s=timeout_s)
        states = {}
        for array_id, index, state, preempt_time, partitions, reason in SQUEUE_ROW.findall(output):
            # Before Slurm 24.05, a job that exits during its GraceTime is FAILED. Only its steps received SIGTERM.
            if state == "FAILED" and preempt_time[:1].isdigit():
                state = "PREEMPTED"
            # With several partitions, the reason may concern only one of them.
            elif state == "PENDING" and reason in UNSATISFIABLE_REASONS and "," not in partitions:
                state = reason
            states[array_id, index] = state
        return states

    def read_exit_status(self, submission: Submission, job: JobSpec) -> str:
        """Return what the batch script of `job` recorded: empty before it starts, and `unknown` until it ends."""
        path = Path(f"{self.stem}.{submission.array_id}.{job.index}.status")
        return path.read_text().strip() if path.exists() else ""

    def cancel_jobs(self, notice: str = "") -> None:
        """Cancel all jobs of this name and wait for their end. `notice` is logged if there are any."""
        clusters = self.clusters_path.read_text().split() if self.clusters_path.exists() else []
        for cluster in {DEFAULT_CLUSTER, *clusters}:
            while set(self.query_states(cluster).values()) - FINAL_STATES:
                if notice:
                    log_message(notice)
                run_client("scancel", *self.build_filter(cluster))
                notice = ""
                time.sleep(MIN_POLL_S)
        for path in self.stem.parent.iterdir():
            if path.name.startswith(f"{self.stem.name}.") and path.suffix == ".status":
                path.unlink()
        self.clusters_path.unlink(missing_ok=True)


def resolve_state(slurm_state: str | None, exit_status: str) -> str:
    """Combine a job's `slurm_state`, which is None once Slurm has purged it, with its recorded `exit_status`."""
    state = slurm_state or STATE_BY_EXIT_STATUS.get(exit_status, "FAILED")
    return TERMINATED if state == "FAILED" and exit_status == SIGTERM_STATUS else state


def run_with_retries(array: JobArray, jobs: list[JobSpec], max_retries: int) -> None:
    """Submit `jobs` through `array`, and poll until all complete or one fails. Each has `max_retries` retries."""
    logs = {job: JobLog(job) for job in jobs}
    retry_counts = Counter[JobSpec]()
    submissions = dict.fromkeys(jobs, array.submit_jobs(jobs))
    poll_interval_s = MIN_POLL_S
    while submissions:
        time.sleep(poll_interval_s)
        poll_interval_s = min(1.1 * poll_interval_s, MAX_POLL_S)
        clusters = {submission.cluster for submission in submissions.values()}
        states = {cluster: array.query_states(cluster, CONTROLLER_TIMEOUT_S) for cluster in clusters}
        retried_jobs = []
        for job, submission in submissions.copy().items():
            exit_status = array.read_exit_status(submission, job)
            state = resolve_state(states[submission.cluster].get((submission.array_id, str(job.index))), exit_status)
            if state in UNSATISFIABLE_REASONS:
                sys.exit(
                    f"error: the job for {job.log_path} exceeds its partition's limits ({state}), "
                    "so it would never start: "
                    f"{shlex.join(array.sbatch_command)}\nLower num_threads, mem or time in conf/slurm.conf, or --ngpu."
                )
            if state in RETRIED_STATES and retry_counts[job] < max_retries:
                retried_jobs.append(job)
                retry_counts[job] += 1
                log_message(f"{job.label}Slurm reports {state}. Resuming: retry {retry_counts[job]} of {max_retries}.")
            elif state in FINAL_STATES - {"COMPLETED"}:
                cause = f"failed with status {exit_status or 'unknown'}" if state == "FAILED" else f"ended as {state}"
                sys.exit(
                    logs[job].format_failure(cause + f", after {retry_counts[job]} retries" * (state in RETRIED_STATES))
                )
            logs[job].print_new_lines(has_ended=state in FINAL_STATES)
            if state == "COMPLETED":
                del submissions[job]
        if retried_jobs:
            submissions |= dict.fromkeys(retried_jobs, array.submit_jobs(retried_jobs))


def run_jobs(request: LaunchRequest) -> None:
    """Run the jobs of `request` on Slurm, after cancelling any orphaned jobs with the same log."""
    array = JobArray(request)
    array.stem.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{array.stem}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log_message(f"Waiting for another run, which holds {lock.lock_file}.")
        lock.acquire()
    # The launcher of any job with this name held the lock, so that job is orphaned.
    array.cancel_jobs(notice="Cancelling orphaned jobs of an earlier run.")
    try:
        run_with_retries(array, request.jobs, int(os.environ.get("ISTP_MAX_RETRIES", 3)))
    finally:
        array.cancel_jobs()


if __name__ == "__main__":
    run_launcher(run_jobs)
