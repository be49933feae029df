"""The benchmark harness. Implementations run alternately, each in a worker process so that peak memory is separate.

As a script, this file is the worker. It imports only the standard library, since a peer may use another interpreter.
"""

import importlib
import importlib.util
import inspect
import math
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

# The timed call. Its output must be picklable.
Workload = Callable[[], Any]


@dataclass
class Implementation:
    """One way to run a benchmark's workload.

    Attributes:
        name: The row label.
        setup_fn: A module-level function that loads models and inputs, and returns the workload. It is not timed.
        options: The keyword arguments of `setup_fn`.
        work_fraction: The fraction of the work that a slow peer does. Its time is divided by this.
        required_module: An optional dependency. If it is not installed, the implementation is skipped.
        python: The worker's interpreter.
        environment: Additional environment variables for the worker.
    """

    name: str
    setup_fn: Callable[..., Workload]
    options: dict[str, Any] = field(default_factory=dict)
    work_fraction: float = 1
    required_module: str | None = None
    python: str = sys.executable
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def is_available(self) -> bool:
        return self.required_module is None or importlib.util.find_spec(self.required_module) is not None


@dataclass
class Benchmark:
    """A workload and its implementations.

    Attributes:
        title: The table's title.
        implementations: The first is istp's. The others' times are reported relative to it.
        quality_fn: Maps one output, and all outputs by implementation name, to named quality metrics.
        quality_format: A format string over those metrics.
        repeats: The number of runs per implementation. The fastest is reported.
    """

    title: str
    implementations: list[Implementation]
    quality_fn: Callable[[Any, dict[str, Any]], Mapping[str, float]]
    quality_format: str
    repeats: int = 2


class Measurement(NamedTuple):
    """One run of a workload."""

    seconds: float
    peak_gib: float
    output: Any


class BenchmarkResult(NamedTuple):
    """An implementation's best time scaled to the whole work, its peak memory and its quality metrics."""

    seconds: float
    peak_gib: float
    quality: Mapping[str, float]


def run_benchmark(benchmark: Benchmark) -> dict[str, BenchmarkResult]:
    """Return the result of each available implementation of `benchmark`, by name."""
    implementations = [implementation for implementation in benchmark.implementations if implementation.is_available]
    measurements: dict[str, Measurement] = {}
    best_seconds = {implementation.name: math.inf for implementation in implementations}
    with ExitStack() as stack:
        # Each worker finishes its setup before any is timed.
        measure_fns = [stack.enter_context(start_worker(implementation)) for implementation in implementations]
        for _ in range(benchmark.repeats):
            for implementation, measure_fn in zip(implementations, measure_fns, strict=True):
                name = implementation.name
                measurements[name] = measure_fn()
                best_seconds[name] = min(best_seconds[name], measurements[name].seconds / implementation.work_fraction)
    outputs = {name: measurement.output for name, measurement in measurements.items()}
    return {
        name: BenchmarkResult(best_seconds[name], measurement.peak_gib, benchmark.quality_fn(outputs[name], outputs))
        for name, measurement in measurements.items()
    }


def format_results(benchmark: Benchmark, results: Mapping[str, BenchmarkResult]) -> str:
    """Return the `results` of `benchmark` as a Markdown table, with a row for each skipped implementation too."""
    baseline_seconds = results[benchmark.implementations[0].name].seconds
    lines = [f"| {benchmark.title} | Seconds | Relative time | Peak GiB | Quality |", "|---|---:|---:|---:|---|"]
    for implementation in benchmark.implementations:
        label = implementation.name
        if label not in results:
            lines.append(f"| {label} | | | | skipped: {implementation.required_module} is not installed |")
            continue
        seconds, peak_gib, quality = results[label]
        if implementation.work_fraction < 1:
            label += f", extrapolated from {implementation.work_fraction:.1%} of the work"
        quality_text = benchmark.quality_format.format_map(quality) if quality else ""
        lines.append(
            f"| {label} | {seconds:.3g} | {seconds / baseline_seconds:.2f} | {peak_gib:.2f} | {quality_text} |"
        )
    return "\n".join(lines)


def measure_workload(workload: Workload) -> Measurement:
    """Run `workload` once in this process."""
    start_time = time.perf_counter()
    output = workload()
    return Measurement(time.perf_counter() - start_time, _read_peak_memory_gib(), output)


@contextmanager
def start_worker(implementation: Implementation) -> Iterator[Callable[[], Measurement]]:
    """Set up `implementation` in a new process, and yield a function that runs its workload there."""
    environment = {
        **os.environ,
        # Idle OpenMP threads would otherwise spin while the next implementation runs.
        "KMP_BLOCKTIME": "20",
        "TRANSFORMERS_VERBOSITY": "error",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        **implementation.environment,
    }
    command = [implementation.python, __file__]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            # By file name, since the module's own name is __main__ if it is the script.
            module_name = Path(inspect.getfile(implementation.setup_fn)).stem
            send_request = partial(_send_request, process, implementation.name)
            send_request((module_name, implementation.setup_fn.__name__, implementation.options))
            yield lambda: Measurement(*send_request(None))
        finally:
            process.kill()


def _send_request(process: subprocess.Popen[bytes], implementation_name: str, request: object) -> Any:
    assert process.stdin and process.stdout
    pickle.dump(request, process.stdin)
    process.stdin.flush()
    try:
        return pickle.load(process.stdout)
    except EOFError:
        raise RuntimeError(f"the worker of {implementation_name!r} exited with status {process.wait()}") from None


def _read_peak_memory_gib() -> float:
    # On Linux, ru_maxrss is inherited from the parent process, and VmHWM is not.
    status_path = Path("/proc/self/status")
    if status_path.exists():
        return int(status_path.read_text().partition("VmHWM:")[2].split()[0]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30


def _run_worker() -> None:
    # Replies use the original stdout. Anything that a library prints goes to stderr.
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    module_name, function_name, options = pickle.load(sys.stdin.buffer)
    workload = getattr(importlib.import_module(module_name), function_name)(**options)
    reply: tuple[Any, ...] = ()
    while True:
        pickle.dump(reply, reply_stream)
        reply_stream.flush()
        pickle.load(sys.stdin.buffer)
        reply = tuple(measure_workload(workload))


if __name__ == "__main__":
    _run_worker()
