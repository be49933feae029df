"""Compare istp with its peers, and print one table per benchmark.

    python benchmarks/run.py EXP_DIR [BENCHMARK]...

EXP_DIR is an experiment of egs/librispeech_aishell after stage 5. It provides the speech, the text and the tokenizer.
The peers are in the extra `benchmarks`. ESPnet is included if ISTP_ESPNET_PYTHON is set to its interpreter.
"""

import argparse
import importlib
import tempfile
from pathlib import Path

from harness import format_results, run_benchmark
from istp_cli.pipeline.experiment import Experiment

# Each module defines `build_benchmarks(experiment, temp_dir)`.
BENCHMARK_MODULES = (
    "extract",
    "encode",
    "kmeans",
    "t2u",
    "training",
    "contention",
    "dropout",
    "consistency",
    "tables",
    "audio_headers",
    "g2p",
    "ulm",
)


def main() -> None:
    choices = ", ".join(BENCHMARK_MODULES)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("exp_dir", type=Path)
    parser.add_argument("benchmarks", nargs="*", metavar="BENCHMARK", help=f"any of {choices}; by default all")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.benchmarks) - set(BENCHMARK_MODULES):
        parser.error(f"unknown benchmark {min(unknown_names)}. Choose from: {choices}.")
    for module_name in arguments.benchmarks or BENCHMARK_MODULES:
        module = importlib.import_module(module_name)
        with tempfile.TemporaryDirectory() as temp_dir:
            for benchmark in module.build_benchmarks(Experiment(arguments.exp_dir), Path(temp_dir)):
                print(format_results(benchmark, run_benchmark(benchmark)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
