"""Fresh memory for large results, in huge pages where Linux has them.

A fault on a page of 2 MiB costs a fraction of the 512 that it replaces. NumPy asks for such pages
only within arrays of 4 MiB or more, and most tensors of a model are smaller. So results lie side by
side in larger mappings, and each gives its own pages back when it is freed.
"""

import ctypes
import mmap
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from fastops._backends.cpu.runtime.loader import load
from fastops._backends.cpu.runtime.records import HUGE_PAGE

_Array = np.ndarray[Any, Any]
_ALIGNMENT = 64
_MAPPING_BYTES = 512 << 20
_MAX_BYTES = 16 << 20  # beyond this, NumPy's small pages at either end hardly count
_MAX_AHEAD = 32 << 20

# Memory profilers see these results as they see NumPy's.
_track, _untrack = (
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_uint, *[ctypes.c_size_t] * count)(
        (f"PyTraceMalloc_{name}", ctypes.pythonapi)
    )
    for name, count in (("Track", 2), ("Untrack", 1))
)
_DOMAIN = np.lib.tracemalloc_domain

# The mappings that still have room, each with its counts of bytes used and of bytes faulted in. A
# thread removes a mapping from this queue while it allocates from it.
_open: deque[tuple["weakref.ref[mmap.mmap]", int, int]] = deque()


def _mapping_with_room(size: int) -> tuple[mmap.mmap, int, int]:
    with suppress(IndexError):
        reference, used, ready = _open.pop()
        if (mapping := reference()) is not None and used + size <= _MAPPING_BYTES:
            return mapping, used, ready
    mapping = mmap.mmap(-1, _MAPPING_BYTES, mmap.MAP_PRIVATE)
    mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping, 0, 0


def _fault_in(base: int, ready: int, needed: int, threads: int) -> int:
    """Fault in the first `needed` bytes of the mapping at `base`; return how many are present.

    Threads that fault on the same fresh page would each clear a page, and all but one in vain. So
    each thread takes a page of its own. If a result has too few pages for that, the pages of the
    next results are faulted in too.
    """
    ahead = min(threads * HUGE_PAGE, _MAX_AHEAD, needed)
    start = ready + -(base + ready) % HUGE_PAGE
    pages = len(range(start, min(max(needed, start + ahead), _MAPPING_BYTES), HUGE_PAGE))
    if pages:
        load().fault_in(base + start, pages, threads)
    return start + pages * HUGE_PAGE


def _release(mapping: mmap.mmap, start: int, size: int, address: int) -> None:
    _untrack(_DOMAIN, address)
    with suppress(OSError):  # the pages are locked
        mapping.madvise(mmap.MADV_DONTNEED, start, size)


def fresh(size: int, threads: int) -> _Array:
    """A new array of `size` bytes, which starts on a cache line."""
    if size <= _MAX_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        whole = size + -size % mmap.PAGESIZE
        with suppress(OSError):  # a kernel without huge pages, or a limit on the address space
            mapping, start, ready = _mapping_with_room(whole)
            block = np.frombuffer(mapping, np.uint8, size, start)
            address = block.ctypes.data
            if start + whole > ready:
                ready = _fault_in(address - start, ready, start + whole, threads)
            _open.append((weakref.ref(mapping), start + whole, ready))
            _track(_DOMAIN, address, size)
            weakref.finalize(block, _release, mapping, start, whole, address).atexit = False
            return block
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % _ALIGNMENT :][:size]
