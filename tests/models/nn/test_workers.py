"""Parallel inference."""

import subprocess
import sys

import torch

from istp_cli.models.nn.workers import map_in_parallel


def test_parallel_map_preserves_order_and_thread_count():
    num_threads = torch.get_num_threads()
    assert list(map_in_parallel(lambda value: value**2, range(50), torch.device("cpu"))) == [
        value**2 for value in range(50)
    ]
    assert torch.get_num_threads() == num_threads


# This runs in a new process, since it needs two intra-op threads and forks.
THREAD_AND_FORK_SCRIPT = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
import torch
from istp_cli.models.nn.workers import map_in_parallel

def query_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()

def sum_in_parallel(size):
    assert torch.ones(size).sum() == size
    return torch.get_num_threads()

torch.set_num_threads(2)
worker_counts = map_in_parallel(sum_in_parallel, [1 << 20] * 20, torch.device("cpu"))
assert [next(worker_counts) for _ in range(19)] == [1] * 19
assert query_new_thread() == 2
worker_counts.close()
assert sum_in_parallel(1 << 20) == 2
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(sum_in_parallel, [1 << 20]).get(timeout=30)
"""


def test_workers_do_not_limit_other_threads_and_a_forked_child_does_not_hang():
    subprocess.run([sys.executable, "-c", THREAD_AND_FORK_SCRIPT], check=True)
