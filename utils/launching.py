"""Shared by the job launchers: Kaldi's command line, job logs, and signal handling."""

import os
import re
import shlex
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SHELL_OPERATORS = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
FAILURE_LINE_COUNT = 15


@dataclass(frozen=True)
class JobSpec:
    """One job of an array. `label` prefixes its log lines on the terminal."""

    log_path: Path
    command: str
    label: str
    index: int = 1


@dataclass(frozen=True)
class LaunchRequest:
    """A parsed launcher command line."""

    jobs: list[JobSpec]
    options: dict[str, str]
    """Keyed by Kaldi's option names, such as `gpu` and `max_jobs_run`."""
    stem: Path
    """The log path with `all` as the index, which is the same for any number of jobs."""


class JobLog:
    """Follows the lines that a job appends to its log after this object is created."""

    def __init__(self, job: JobSpec) -> None:
        self.job = job
        job.log_path.parent.mkdir(parents=True, exist_ok=True)
        with job.log_path.open("ab") as log_file:
            log_file.write(os.fsencode(f"# {time.strftime('%F %T')} {job.command}\n"))
            self._offset = log_file.tell()
        self._partial_line = b""
        self._last_lines: deque[str] = deque(maxlen=FAILURE_LINE_COUNT)

    def read_new_lines(self, has_ended: bool) -> list[str]:
        """Return the complete lines since the previous call, and also an unterminated one if the job `has_ended`."""
        # Reopened on every read, because NFS shows another machine's writes only after an open.
        with self.job.log_path.open("rb") as log_file:
            log_file.seek(self._offset)
            *complete_lines, self._partial_line = re.split(b"\r\n?|\n", self._partial_line + log_file.read())
            self._offset = log_file.tell()
        if has_ended and self._partial_line:
            complete_lines.append(self._partial_line)
            self._partial_line = b""
        lines = [line.decode(errors="replace") for line in complete_lines]
        self._last_lines.extend(lines)
        return lines

    def print_new_lines(self, has_ended: bool) -> None:
        """Print the result of `read_new_lines(has_ended)` on stderr, with the job's label."""
        for line in self.read_new_lines(has_ended):
            print(self.job.label + line, file=sys.stderr, flush=True)

    def format_failure(self, cause: str) -> str:
        """Return the failure message for `cause`, such as "failed with status 1", with the end of the log."""
        lines = self.read_new_lines(has_ended=True)
        # torchrun and srun append long reports, which can push the job's error message out of the last lines.
        earlier_errors = [
            line for line in dict.fromkeys(lines) if line.startswith("error: ") and line not in self._last_lines
        ]
        return "\n".join([*earlier_errors, f"A job {cause}. The end of {self.job.log_path}:", *self._last_lines])


def parse_arguments(arguments: list[str]) -> LaunchRequest:
    """Parse a launcher's command-line `arguments`, and exit with a usage message if they are invalid."""
    options = {}
    index_name = ""
    indices = range(1, 2)
    while len(arguments) > 2:
        if arguments[0].startswith("-"):
            option, value, *arguments = arguments
            options[option.lstrip("-").replace("-", "_")] = value
        elif array_match := re.fullmatch(r"([A-Za-z_]\w*)=(\d+)(?::(\d+))?", arguments[0]):
            index_name = array_match[1]
            indices = range(int(array_match[2]), int(array_match[3] or array_match[2]) + 1)
            arguments = arguments[1:]
        else:
            break
    if len(arguments) < 2 or not indices or not options.get("max_jobs_run", "0").isdecimal():
        sys.exit(f"error: usage: {Path(sys.argv[0]).name} [--gpu N] [--max-jobs-run N] [JOB=1:N] LOG COMMAND...")
    log_template, *command_words = arguments
    if len(indices) > 1 and index_name not in log_template:
        sys.exit(f"error: the jobs would share the log {log_template}. Put {index_name} in its name.")
    command = " ".join(word if word in SHELL_OPERATORS else shlex.quote(word) for word in command_words)

    def substitute_index(text: str, index: object) -> str:
        return text.replace(index_name, str(index)) if index_name else text

    jobs = []
    for index in indices:
        label = f"[{index}] " if len(indices) > 1 else ""
        jobs.append(
            JobSpec(Path(substitute_index(log_template, index)), substitute_index(command, index), label, index)
        )
    return LaunchRequest(jobs, options, Path(substitute_index(log_template, "all")))


def run_launcher(run_jobs: Callable[[LaunchRequest], None]) -> None:
    """Call `run_jobs` with the parsed command line. Signals raise SystemExit, so it can stop its jobs in `finally`."""
    stop_signals = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

    def handle_signal(signal_number: int, _frame: object) -> None:
        # Ctrl-C arrives twice, from the terminal and from run.sh, and the second must not interrupt the cleanup.
        for stop_signal in stop_signals:
            signal.signal(stop_signal, signal.SIG_IGN)
        sys.exit(128 + signal_number)

    for signal_number in stop_signals:
        # Under nohup, SIGHUP must stay ignored.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handle_signal)
    try:
        run_jobs(parse_arguments(sys.argv[1:]))
    except OSError as error:
        sys.exit(f"error: {error}")
