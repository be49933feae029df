"""Wall time and peak memory of whole commands, including start-up, from one short file to an hour in one file.

    python benchmarks/sizes.py MODEL_DIR SPEECH_FILE [--minutes 60] [--files 2000]

The inputs are SPEECH_FILE, cut or repeated to each length.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

ISTP = Path(sys.executable).with_name("istp")
PYTHON_API_SCRIPT = """
import sys, istp_cli, pathlib
paths = [line.split(maxsplit=1)[1] for line in pathlib.Path(sys.argv[2]).read_text().splitlines()]
istp_cli.load_tokenizer(sys.argv[1]).encode(paths)
"""
# A process inherits its parent's ru_maxrss, so a minimal interpreter launches the command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status)
"""


class CommandCost(NamedTuple):
    """The resources that one command used."""

    wall_seconds: float
    cpu_seconds: float
    peak_gib: float


def measure_command(*command: object) -> CommandCost:
    """Run the program and arguments in `command`. If it fails, exit with its stderr."""
    start_time = time.perf_counter()
    result = subprocess.run([sys.executable, "-S", "-c", LAUNCHER_SCRIPT, *map(str, command)], capture_output=True)
    if result.returncode:
        sys.exit(os.fsdecode(result.stderr))
    cpu_seconds, peak_kib = map(float, result.stdout.split())
    return CommandCost(time.perf_counter() - start_time, cpu_seconds, peak_kib / 2**20)


def print_cost(label: str, *command: object) -> None:
    """Measure `command`, and print a table row named `label`."""
    cost = measure_command(*command)
    print(f"| {label} | {cost.wall_seconds:.2f} | {cost.peak_gib:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("speech_file", type=Path)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--files", type=int, default=2000)
    arguments = parser.parse_args()
    samples, sample_rate = soundfile.read(arguments.speech_file, dtype="int16")
    # The file count, the seconds per file, and whether the Python API is measured too.
    cases = [
        (1, 3, True),
        (arguments.files // 10, 1, True),
        (arguments.files, 1, False),
        (1, 6 * arguments.minutes, True),
        (1, 60 * arguments.minutes, False),
    ]
    print("| Command | Seconds | Peak GiB |\n|---|---:|---:|")
    print_cost("istp --help", ISTP, "--help")
    with tempfile.TemporaryDirectory() as temp_dir:
        wav_path = Path(temp_dir) / "speech.wav"
        wav_scp = Path(temp_dir) / "wav.scp"
        for num_files, seconds, include_api in cases:
            soundfile.write(wav_path, np.resize(samples, (seconds * sample_rate, *samples.shape[1:])), sample_rate)
            wav_scp.write_text("".join(f"u{index} {wav_path}\n" for index in range(num_files)))
            size = f"{num_files:,} x {seconds:,} s"
            print_cost(f"istp extract, {size}", ISTP, "extract", "--model", arguments.model_dir, wav_scp, "ark,t:-")
            if include_api:
                print_cost(f"Python API, {size}", sys.executable, "-c", PYTHON_API_SCRIPT, arguments.model_dir, wav_scp)


if __name__ == "__main__":
    main()
