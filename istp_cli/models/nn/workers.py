"""Parallel inference with one single-threaded worker for each core, which is faster than intra-op parallelism."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from istp_cli.models.nn.cuda import configure_backends

PREFETCH_PER_WORKER = 3
# Just below the largest value that glibc's dynamic M_MMAP_THRESHOLD takes.
MALLOC_THRESHOLD_BYTES = 31 << 20
Item = TypeVar("Item")
Result = TypeVar("Result")
# `torch.set_num_threads` also sets the process-wide default that each new thread starts with.
_thread_count_lock = threading.Lock()


def _reset_after_fork() -> None:
    # OpenMP's threads do not survive a fork, so the child's next parallel region would wait for them forever.
    torch.set_num_threads(1)
    _thread_count_lock.release()


os.register_at_fork(
    before=_thread_count_lock.acquire, after_in_parent=_thread_count_lock.release, after_in_child=_reset_after_fork
)


def _limit_worker_to_one_thread() -> None:
    """Set the calling thread's intra-op thread count to 1, and leave the default of other threads unchanged."""
    with _thread_count_lock:
        # The first query initializes this thread from the default, which would otherwise undo the limit later.
        default_count = torch.get_num_threads()
        torch.set_num_threads(1)
        restore_thread = threading.Thread(target=torch.set_num_threads, args=(default_count,))
        restore_thread.start()
        restore_thread.join()


def raise_malloc_thresholds() -> None:
    """Make glibc reuse freed activations, instead of unmapping them and faulting their pages in for each layer.

    Freeing a memory-mapped block raises M_MMAP_THRESHOLD to its size, and M_TRIM_THRESHOLD to twice that: mallopt(3).
    """
    torch.empty(MALLOC_THRESHOLD_BYTES, dtype=torch.uint8, device="cpu")


def map_in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], device: torch.device
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order.

    Args:
        function: Runs in inference mode.
        items: Prefetched, so that reading overlaps with computation.
        device: The CPU gets one worker for each torch thread, and a GPU gets one worker.
    """
    function = configure_backends(device)(torch.inference_mode()(function))
    with _thread_count_lock:
        num_threads = torch.get_num_threads()
    items = iter(items)
    first_items = list(itertools.islice(items, 2))
    if len(first_items) < 2:
        yield from map(function, first_items)
        return
    num_workers = num_threads if device.type == "cpu" else 1
    pool = ThreadPoolExecutor(num_workers, initializer=_limit_worker_to_one_thread)
    futures: deque[Future[Result]] = deque()
    try:
        for item in itertools.chain(first_items, items):
            futures.append(pool.submit(function, item))
            if len(futures) > PREFETCH_PER_WORKER * num_workers:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
