"""Imports that need not wait for the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """For a process of our own. What the block makes stays, and no collection ever walks it.

    Collections take a quarter of the time of importing torch and transformers, and find next to nothing.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
