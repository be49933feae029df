"""Runs probe trainings and alignments in parallel, one per CPU core."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import torch
from joblib import Parallel, cpu_count, delayed, parallel_config

from istp_cli.models.nn.device import get_default_device
from istp_cli.progress import Progress

Key = TypeVar("Key")
Result = TypeVar("Result")
# A probe is too small to saturate a GPU, which trains them serially. With this many cores, CPU workers are used.
MIN_CORES_TO_BYPASS_GPU = 4


def run_jobs(label: str, jobs: Mapping[Key, Callable[[], Result]]) -> dict[Key, Result]:
    """Run picklable `jobs`, report their progress under `label`, and return their results by key.

    Workers are processes, not threads: training draws from torch's global generator, and must be reproducible.
    """
    if not jobs:
        return {}
    worker_count = _count_workers(len(jobs))
    results = {}
    with (
        Progress(label, len(jobs)) as progress,
        parallel_config("loky", inner_max_num_threads=1),
        warnings.catch_warnings(),
    ):
        # Between two jobs, loky restarts a worker whose memory has grown. No result is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
        parallel = Parallel(worker_count, return_as="generator", batch_size=1, max_nbytes=None, initializer=_hide_gpus)
        outputs = parallel(map(delayed(_run_single_threaded), jobs.values()))
        for key, output in zip(jobs, outputs, strict=True):
            results[key] = output
            progress.advance()
    return results


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread, so that rounding depends neither on the core count nor on `--nj`."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _count_workers(job_count: int) -> int:
    """Return the number of CPU worker processes. 1 runs the jobs in this process, on the default device."""
    thread_count = torch.get_num_threads()
    if get_default_device().type == "cpu":
        return thread_count if job_count > 1 else 1
    # The device changes the scores, so its choice depends neither on `job_count` nor on the threads that `--nj` leaves.
    return max(2, thread_count) if cpu_count() >= MIN_CORES_TO_BYPASS_GPU else 1


def _hide_gpus() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def _run_single_threaded(job: Callable[[], Result]) -> Result:
    with use_single_thread():
        return job()
