"""An output file or folder that appears whole or not at all."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fastops._errors import FastopsOSError, FastopsValueError
from fastops._interrupts import deferred

# By default these end the process without unwinding. Windows has no SIGHUP.
_FATAL = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
# A run works in a hidden folder, which holds the output, a lock, and briefly what it replaces.
_PREFIX, _PARTIAL, _LOCK, _OLD = ".fastops-", "partial", "lock", "old"


@contextmanager
def _unwinding() -> Iterator[None]:
    """Make fatal signals unwind the stack, unless they are ignored (as under nohup) or handled."""
    with ExitStack() as stack:
        # Only the main thread may set handlers.
        is_main = threading.current_thread() is threading.main_thread()
        for number in _FATAL:
            if is_main and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def check_free(path: Path, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(path):
        raise FastopsValueError(f"{path} exists; pass --force to overwrite it")


def _finish(partial: Path, path: Path) -> None:
    """Flush every file to the disk, and give it the permissions of the file that it replaces."""
    for new in (*partial.rglob("*"), partial):
        if new.is_file():
            with new.open("r+b") as file:
                os.fsync(file.fileno())
        if (old := path / new.relative_to(partial)).exists():
            shutil.copymode(old, new)


def _swap(partial: Path, path: Path) -> None:
    if not (partial.is_dir() and os.path.lexists(path)):
        partial.replace(path)
        return
    old = path.rename(partial.with_name(_OLD))  # a folder cannot be renamed over another
    try:
        partial.rename(path)
    except OSError:
        old.rename(path)
        raise


def _lock(file: BinaryIO) -> None:
    """Raise OSError if another run holds the lock. The system frees it when a process dies."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_unfinished(folder: Path) -> bool:
    """Whether `folder` holds only a run's lock and partial output, and so is safe to remove."""
    # A run writes to its lock file once it holds the lock, so an empty one is about to be locked.
    # A folder that still holds the old target may hold the only copy of it.
    return set(os.listdir(folder)) <= {_LOCK, _PARTIAL} and (folder / _LOCK).stat().st_size > 0


def _remove_abandoned(parent: Path) -> None:
    """Remove the hidden folders of runs that were killed."""
    for folder in parent.glob(f"{_PREFIX}*"):
        # An error means that the folder is in use, or belongs to another user.
        with suppress(OSError):
            if _is_unfinished(folder):
                with (folder / _LOCK).open("r+b") as lock:
                    _lock(lock)
                shutil.rmtree(folder)


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a place to make a file or folder, which is renamed to `path` if the block succeeds."""
    check_free(path, overwrite)
    final = path.resolve() if path.name in ("", "..") else path
    try:
        _remove_abandoned(final.parent)
        with _unwinding():
            # In a folder of its own, the output can have the usual permissions.
            folder = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=final.parent)
            try:
                with Path(folder.name, _LOCK).open("wb", buffering=0) as lock:
                    # On a file system without locks the file stays empty, so no other run removes
                    # the folder.
                    with suppress(OSError):
                        _lock(lock)
                        lock.write(b"%d\n" % os.getpid())
                    yield (partial := Path(folder.name, _PARTIAL))
                    _finish(partial, final)
                    with deferred():
                        check_free(path, overwrite)  # it may have appeared since
                        _swap(partial, final)
            finally:
                with deferred():
                    folder.cleanup()
    except FastopsOSError:
        raise
    except OSError as error:
        raise FastopsOSError(f"{path} was not written: {error.strerror or error}") from error
