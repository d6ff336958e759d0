"""What locks and handles need in order to survive a fork."""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any


def after_fork(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def free_after_fork(lock: Any) -> None:
    """Make a child find this lock free, whichever thread held it."""
    # The method is looked up late, since it exists only where processes can fork.
    after_fork(lambda: lock._at_fork_reinit())


def safe_lock() -> "threading.RLock":
    """A lock that is free in a forked child. Make one only per module, as its hook is permanent."""
    lock = threading.RLock()
    free_after_fork(lock)
    return lock


def hold_across_fork(lock: Any) -> None:
    """Make a fork wait until no other thread is inside this lock."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release)
    free_after_fork(lock)


def keep_forever(*objects: object) -> None:
    """Keep objects alive past the interpreter's clean-up of modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def keep_after_fork(*objects: object) -> None:
    """Keep driver handles alive in a child, since releasing them there would break the parent."""
    after_fork(lambda: keep_forever(*objects))
