"""Keeping the cyclic garbage collector out of start-up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable automatic collection in a block that creates many long-lived objects, such as the import of torch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This moves the new objects to the oldest generation without traversing them.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()
