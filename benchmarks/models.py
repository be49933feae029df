"""Compare the extraction time of several models on the same utterances.

    python benchmarks/models.py DATA_DIR MODEL...

Each MODEL is a bundled model's name or a model directory. Loading is not timed.
"""

import argparse
import tempfile
from pathlib import Path

from extract import save_random_subset, setup_istp
from harness import Benchmark, Implementation, format_results, run_benchmark
from istp_cli.kaldi.audio import read_durations
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.table_reader import read_units


def count_frames(output: str, _outputs: object) -> dict[str, float]:
    """Return the total length of the unit table `output`."""
    return {"frames": sum(len(units) for _, units in read_units(output))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--utterances", type=int, default=24)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_name:
        subset_dir = Path(temp_name)
        subset = save_random_subset(DataDir.load(arguments.data_dir), arguments.utterances, subset_dir)
        title = f"{len(subset)} utterances, {sum(read_durations(subset.utterances).values()):.0f} s"
        implementations = [
            Implementation(str(model_dir), setup_istp, {"model_dir": model_dir, "data_dir": subset_dir})
            for model_dir in arguments.models
        ]
        benchmark = Benchmark(title, implementations, count_frames, "{frames:,} frames")
        print(format_results(benchmark, run_benchmark(benchmark)))


if __name__ == "__main__":
    main()
