"""An output file that appears whole or not at all."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from fastops._errors import FastopsValueError


def _check_free(path: Path, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(path):
        raise FastopsValueError(f"{path} exists; pass --force to overwrite it")


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """A file that takes the name `path` if the block ends well, and is removed otherwise."""
    _check_free(path, overwrite)
    try:
        with ExitStack() as stack:
            # SIGTERM would end the process without unwinding.
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
            # In a folder of its own, the file can have the usual permissions.
            folder = tempfile.TemporaryDirectory(prefix=".fastops-", dir=path.parent)
            partial = Path(stack.enter_context(folder), "partial")
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _check_free(path, overwrite)  # it may have appeared since
            partial.replace(path)
    except OSError as error:
        raise OSError(f"{path} was not written: {error.strerror or error}") from error
