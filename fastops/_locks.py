"""Locks that a forked child finds free, even if another thread held them at the fork."""

import os
import threading
from collections.abc import Callable
from typing import Any


def after_fork(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def fork_safe() -> "threading.RLock":
    """A lock for a module's lifetime: its fork hook is never removed."""
    lock: Any = threading.RLock()
    after_fork(lock._at_fork_reinit)
    return lock  # type: ignore[no-any-return]


def hold_across_fork(lock: Any) -> None:
    """Make a fork wait until no other thread is inside this lock."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit
        )
