"""Deferring SIGTERM until a checkpoint is saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def defer_sigterm(save_fn: Callable[[], None]) -> Iterator[threading.Event]:
    """Yield an event that SIGTERM sets. Outside the main thread, no handler is installed.

    Args:
        save_fn: Called when the block ends with the event set. The process then exits with status 143.
    """
    stop_event = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop_event
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
    try:
        yield stop_event
        if stop_event.is_set():
            save_fn()
            raise SystemExit(128 + signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
