"""Pausing the cyclic garbage collector."""

import gc
import weakref

import pytest

from istp_cli.utils.garbage_collection import pause_garbage_collection


class Cycle:
    """An object that only the cyclic collector frees."""

    def __init__(self):
        self.self_reference = self


def test_collection_resumes_after_an_error_and_frees_cycles_from_the_block():
    references = []

    def fail_while_paused():
        with pause_garbage_collection():
            assert not gc.isenabled()
            references.append(weakref.ref(Cycle()))
            raise KeyError

    with pytest.raises(KeyError):
        fail_while_paused()
    assert gc.isenabled()
    gc.collect()
    assert references[0]() is None
