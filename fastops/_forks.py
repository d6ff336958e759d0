"""What locks and handles need in order to survive a fork."""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any


def after_fork(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def safe_lock() -> "threading.RLock":
    """A lock that a child finds free. It is for a module's lifetime: the hook stays for good."""
    lock: Any = threading.RLock()
    after_fork(lock._at_fork_reinit)
    return lock  # type: ignore[no-any-return]


def hold_across_fork(lock: Any) -> None:
    """Make a fork wait until no other thread is inside this lock."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit
        )


def keep_forever(*objects: object) -> None:
    """Keep objects alive past the interpreter's clean-up of modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def keep_after_fork(*objects: object) -> None:
    """For driver handles: a child that released them would take them from its parent too."""
    after_fork(lambda: keep_forever(*objects))
