"""Writing, reading and deduplicating Kaldi tables, against kaldiio."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import kaldiio
import numpy as np

from harness import Benchmark, Implementation, Workload
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.table_writer import write_features, write_units
from istp_cli.steps.tokenizer.dedup import dedup_table

if TYPE_CHECKING:
    from istp_cli.pipeline.experiment import Experiment

NUM_UNIT_SEQUENCES = 10_000
SEQUENCE_LENGTH = 300
NUM_MATRICES = 200
MATRIX_SHAPE = (600, 768)
KALDIIO_TWO_BYTE_COMPRESSION = 3

Table = dict[str, np.ndarray]


def sample_tables() -> tuple[Table, Table]:
    """Return a seeded table of units with runs of 1 to 3, and a table of features."""
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal(MATRIX_SHAPE, dtype=np.float32)
    unit_table = {}
    for index in range(NUM_UNIT_SEQUENCES):
        units = np.repeat(rng.integers(0, 4096, SEQUENCE_LENGTH), rng.integers(1, 4, SEQUENCE_LENGTH))
        unit_table[f"u{index:05d}"] = units[:SEQUENCE_LENGTH].astype(np.int32)
    return unit_table, {f"u{index:03d}": matrix for index in range(NUM_MATRICES)}


def setup_task(table_dir: Path, task: str, library: str) -> Workload:
    """Return a workload. A reading task returns each entry's last value, and a writing task its output's scp path.

    Args:
        table_dir: Contains units.scp and feats.scp, and receives the outputs.
        task: The operation.
        library: "istp" or "kaldiio".
    """
    unit_table, feature_table = sample_tables()
    unit_input = f"scp:{table_dir}/units.scp"
    feature_scp = f"{table_dir}/feats.scp"
    output_scp = f"{table_dir}/{task}_{library}.scp"
    output = f"ark,scp:{table_dir}/{task}_{library}.ark,{output_scp}"

    def write_with_kaldiio(entries: Iterable[tuple[str, np.ndarray]], compression_method: int | None = None) -> None:
        with kaldiio.WriteHelper(output, compression_method=compression_method) as writer:
            for key, array in entries:
                writer(key, array)

    def dedup_with_kaldiio() -> None:
        # The fastest deduplication in NumPy.
        entries = kaldiio.ReadHelper(unit_input)
        write_with_kaldiio((key, units[np.append(True, units[1:] != units[:-1])]) for key, units in entries)

    istp_workloads: dict[str, Workload] = {
        "write_units": lambda: write_units(output, unit_table.items()),
        "read_units": lambda: [units[-1] for _, units in read_units(unit_input)],
        "dedup": lambda: dedup_table(unit_input, output),
        "write_features": lambda: write_features(output, feature_table.items()),
        "read_features": lambda: [matrix[-1, -1] for matrix in map(ScpTable(feature_scp).read_matrix, feature_table)],
    }
    kaldiio_workloads: dict[str, Workload] = {
        "write_units": lambda: write_with_kaldiio(unit_table.items()),
        "read_units": lambda: [units[-1] for _, units in kaldiio.ReadHelper(unit_input)],
        "dedup": dedup_with_kaldiio,
        "write_features": lambda: write_with_kaldiio(feature_table.items(), KALDIIO_TWO_BYTE_COMPRESSION),
        "read_features": lambda: [matrix[-1, -1] for matrix in map(kaldiio.load_scp(feature_scp).get, feature_table)],
    }
    workload = (istp_workloads if library == "istp" else kaldiio_workloads)[task]

    def write_output() -> str:
        workload()
        return output_scp

    return workload if task.startswith("read") else write_output


def compute_max_difference(output: str | list[float], outputs: dict[str, str | list[float]]) -> dict[str, float]:
    """Return the largest absolute difference between `output` and istp's entry of `outputs`."""

    def load_values(output: str | list[float]) -> np.ndarray:
        if isinstance(output, str):
            return np.concatenate([array.ravel() for _, array in kaldiio.ReadHelper(f"scp:{output}")])
        return np.array(output)

    return {"max_difference": float(np.abs(load_values(output) - load_values(outputs["istp"])).max())}


def build_benchmarks(experiment: "Experiment", temp_dir: Path) -> Iterator[Benchmark]:
    """Yield one comparison per operation."""
    unit_table, feature_table = sample_tables()
    write_units(f"ark,scp:{temp_dir}/units.ark,{temp_dir}/units.scp", unit_table.items())
    write_features(f"ark,scp:{temp_dir}/feats.ark,{temp_dir}/feats.scp", feature_table.items())
    unit_size = f"{NUM_UNIT_SEQUENCES:,} x {SEQUENCE_LENGTH} units"
    feature_size = f"{NUM_MATRICES} x {MATRIX_SHAPE} features"
    title_by_task = {
        "write_units": f"Write {unit_size}",
        "read_units": f"Read {unit_size}",
        "dedup": f"Deduplicate {unit_size}",
        "write_features": f"Write {feature_size}",
        "read_features": f"Read {feature_size} by key",
    }
    for task, title in title_by_task.items():
        implementations = [
            Implementation(library, setup_task, {"table_dir": temp_dir, "task": task, "library": library})
            for library in ("istp", "kaldiio")
        ]
        quality_format = "differs from istp's by at most {max_difference:.1g}"
        yield Benchmark(title, implementations, compute_max_difference, quality_format, repeats=3)
