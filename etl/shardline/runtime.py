"""Settings of the interpreter and of its memory that make the large libraries start and run faster."""

import ctypes
import gc
import importlib
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_KEPT_BLOCK_BYTES = 32 * 2**20
_GLIBC_BLOCK_BYTES = 128 * 2**10

_keeps_blocks = False


def tune_process() -> None:
    """For a process that is Shardline's own, before it imports Arrow or TensorFlow. A caller's is left as it is."""
    global _keeps_blocks
    # TFT sets this anyway, but only after TensorFlow has spent a second on importing Keras 3.
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin at each import, and no step needs them
    # A thread that converts gives up the GIL in each call of Arrow, and by default waits 5 ms to get it back.
    sys.setswitchinterval(0.0005)
    if platform.libc_ver()[0] == "glibc":
        # Each block of rows frees what the next one needs. Kept, that memory need not be mapped and zeroed again.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
        _keeps_blocks = True


@contextmanager
def freeing_at_once() -> Iterator[None]:
    """For work on whole columns. A tuned process would keep all their batches' memory, and so double its peak."""
    if not _keeps_blocks:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)
    libc.mallopt(_M_MMAP_THRESHOLD, _GLIBC_BLOCK_BYTES)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BLOCK_BYTES)


@contextmanager
def few_full_collections() -> Iterator[None]:
    """Makes rare the garbage collections that search all objects, among which are the records of every partition."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Pauses garbage collection, which takes a third of the time of importing TensorFlow."""
    collecting, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and gc.get_freeze_count():  # as the command line has asked for its own imports
            gc.freeze()
        if collecting:
            gc.enable()


def import_heavy(module: str) -> ModuleType:
    with heavy_imports():
        return importlib.import_module(module)
