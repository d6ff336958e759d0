"""Holds back signal handlers during work that an exception would leave broken."""

import ctypes
import inspect
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_Handler = Callable[[int, FrameType | None], object]
# These signals' handlers commonly raise: Ctrl-C, a request to exit, and a time limit.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)
]


def _set_handler(number: int, handler: _Handler) -> None:
    """Change Python's handler alone.

    `signal.signal` also replaces the system's handler, which faulthandler or Polars may have set.
    """
    if os.name != "posix":
        signal.signal(number, handler)
        return
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(512)
    sigaction(number, None, action)
    signal.signal(number, handler)
    sigaction(number, action, None)


@contextmanager
def deferred() -> Iterator[None]:
    """Run the handlers of signals that arrive in the block once it has ended.

    numba, llvmlite and pyopencl do not survive an exception at an arbitrary point of a compile or
    of their import: they keep a lock, a freed pointer or half a module.
    """
    if threading.current_thread() is not threading.main_thread():  # only that one runs handlers
        yield
        return
    # Only the signals' numbers are held. Their frames would keep llvmlite's objects alive past the
    # block, and the finalisers of those objects take llvmlite's lock.
    held: set[int] = set()
    handlers = {n: handler for n in _SIGNALS if callable(handler := signal.getsignal(n))}
    holding = True

    def hold(number: int, frame: FrameType | None) -> None:
        if holding:
            held.add(number)
        else:  # another signal cut the clean-up short, and left this function in place
            handlers[number](number, frame)

    try:
        for number in handlers:
            _set_handler(number, hold)
        yield
    finally:
        holding = False
        for number, handler in handlers.items():
            _set_handler(number, handler)
        with ExitStack() as calls:  # The stack runs every handler, even if an earlier one raises.
            for number in held:
                calls.callback(handlers[number], number, inspect.currentframe())
