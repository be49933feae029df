"""Intra-op parallelism in a forked process, such as a DataLoader worker that raises its thread count."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_thread_state = threading.local()

os.register_at_fork(after_in_child=lambda: setattr(_thread_state, "was_forked", True))


def make_fork_safe(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Wrap `function` to run in a new thread, if the calling thread survived a fork and uses several torch threads.

    GNU OpenMP keeps a thread pool for each calling thread. After a fork, the surviving thread would wait forever for
    its pool, which exists only in the parent. A new thread starts its own.
    """

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if not getattr(_thread_state, "was_forked", False) or torch.get_num_threads() == 1:
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(function, *args, **kwargs).result()

    return call_function
