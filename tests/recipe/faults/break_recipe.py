"""Inject faults into a recipe at random times, rerun it after each, and compare its outputs with a reference run's.

    python tests/recipe/faults/break_recipe.py WORK_DIR [--faults kill term disk] [--times 20] [-- RUN.SH OPTIONS]

kill and term signal every process of the run. disk makes every write to a file fail from that moment on, by a limit on
the size of files; this needs Linux. By default it runs all ten stages of the demo.
"""

import argparse
import hashlib
import itertools
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from istp_cli.utils.recipes import write_recipe

FAULTS = {
    "kill": lambda process: process.send_signal(signal.SIGKILL),
    "term": lambda process: process.send_signal(signal.SIGTERM),
    "disk": lambda process: process.rlimit(psutil.RLIMIT_FSIZE, (0, 0)),
}
# The time that a run may take to exit after a fault.
EXIT_TIMEOUT_S = 120


class RecipeRun:
    """One run of run.sh. Its output goes to a pipe, which the file size limit does not affect."""

    def __init__(self, recipe_dir, options):
        self.lines = []
        self.process = psutil.Popen(
            [recipe_dir / "run.sh", *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read_output)
        self._reader.start()

    def _read_output(self):
        for line in self.process.stdout:
            self.lines.append((time.monotonic(), line))

    def get_stage_start_times(self):
        """Return the monotonic time at which each stage began."""
        return [timestamp for timestamp, line in self.lines if " Stage " in line]

    def get_stage_elapsed_s(self, stage):
        return time.monotonic() - start_times[stage] if len(start_times := self.get_stage_start_times()) > stage else 0

    def inject_fault(self, fault):
        """Apply `fault` to the process tree, which is suspended first so that no process forks meanwhile."""
        suspended_processes = set()
        with suppress(psutil.Error):
            while new_processes := {self.process, *self.process.children(recursive=True)} - suspended_processes:
                for process in new_processes:
                    with suppress(psutil.Error):
                        process.suspend()
                suspended_processes |= new_processes
        for action in (FAULTS[fault], psutil.Process.resume):
            for process in suspended_processes:
                with suppress(psutil.Error):
                    action(process)

    def wait_for_exit(self, timeout_s=None):
        status = self.process.wait(timeout_s)
        self._reader.join()
        return status

    def check_success(self):
        if self.wait_for_exit():
            sys.exit("".join(["A run without a fault failed:\n", *(line for _, line in self.lines[-30:])]))


def hash_outputs(recipe_dir):
    output_paths = [
        path for name in ("units", "dedup", "pseudo") for path in recipe_dir.glob(f"exp/latest/round*/*/{name}.ark")
    ]
    output_paths += recipe_dir.glob("exp/latest/packed/*/model.safetensors")
    return {str(path.relative_to(recipe_dir)): hashlib.sha256(path.read_bytes()).hexdigest() for path in output_paths}


def run_with_faults(recipe_dir, options, faults, stage_durations_s, rng):
    """Spread `faults` evenly over the stages, inject each after a random delay, and return the number injected."""
    write_recipe(recipe_dir)
    slots = rng.sample(range(max(len(faults), len(stage_durations_s))), len(faults))
    stages = sorted(slot % len(stage_durations_s) for slot in slots)
    fault_count = 0
    for index, (fault, stage) in enumerate(zip(faults, stages, strict=True)):
        run = RecipeRun(recipe_dir, options)
        delay_s = rng.uniform(0.2, 1) * stage_durations_s[stage] / stages.count(stage)
        while run.process.poll() is None and run.get_stage_elapsed_s(stage) < delay_s:
            time.sleep(0.01)
        if run.process.poll() is not None:
            run.check_success()
            break
        stage = len(run.get_stage_start_times())
        run.inject_fault(fault)
        status = run.wait_for_exit(EXIT_TIMEOUT_S)
        fault_count += 1
        print(f"{index + 1}: {fault} in stage {stage}, status {status}: {run.lines[-1][1].strip()[:100]}", flush=True)
    RecipeRun(recipe_dir, options).check_success()
    return fault_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--times", type=int, default=20, help="the number of faults of each kind")
    parser.add_argument("--mixed", action="store_true", help="inject all kinds into one experiment")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("options", nargs="*", default=["--stop_stage", "10"], help="the options of run.sh, after --")
    arguments = parser.parse_intermixed_args()
    options = arguments.options

    write_recipe(reference_dir := arguments.work_dir.absolute() / "reference")
    (run := RecipeRun(reference_dir, options)).check_success()
    start_times = [*run.get_stage_start_times(), time.monotonic()]
    stage_durations_s = [end - start for start, end in itertools.pairwise(start_times)]
    expected = hash_outputs(reference_dir)
    durations_text = " ".join(f"{duration_s:.0f}" for duration_s in stage_durations_s)
    print(f"Reference run: {len(expected)} files; seconds by stage: {durations_text}", flush=True)
    rng = random.Random(arguments.seed)
    for fault_kinds in [arguments.faults] if arguments.mixed else [[fault] for fault in arguments.faults]:
        recipe_dir = reference_dir.with_name("-".join(fault_kinds))
        faults = fault_kinds * arguments.times
        rng.shuffle(faults)
        fault_count = run_with_faults(recipe_dir, options, faults, stage_durations_s, rng)
        actual = hash_outputs(recipe_dir)
        if actual != expected or not actual:
            sys.exit(
                f"{recipe_dir}: these files differ: {sorted({name for name, _ in actual.items() ^ expected.items()})}"
            )
        print(f"{recipe_dir.name}: after {fault_count} faults, all {len(actual)} files are equal")


if __name__ == "__main__":
    main()
