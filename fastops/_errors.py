"""The errors of fastops. Each is also the built-in that a NumPy user would catch."""

from collections.abc import Iterator
from contextlib import contextmanager

from numpy.exceptions import AxisError


class FastopsError(Exception):
    """The base of every error that fastops raises."""

    _named = False


class FastopsTypeError(FastopsError, TypeError):
    """An operand or result has a type that the function does not take."""


class FastopsValueError(FastopsError, ValueError):
    """A shape, option or file is wrong."""


class FastopsAxisError(FastopsValueError, AxisError):
    """An array has no such axis."""

    __str__ = BaseException.__str__  # NumPy's would leave out what `naming` adds


class FastopsIndexError(FastopsError, IndexError):
    """An index is out of range."""


class FastopsOverflowError(FastopsError, OverflowError):
    """A Python integer does not fit the type that it must take."""


class FastopsRangeError(FastopsValueError, OverflowError):
    """A zero point does not fit its type."""


class FastopsImportError(FastopsError, ImportError):
    """A package that the work needs is not installed."""


class FastopsMemoryError(FastopsError, MemoryError):
    """The work does not fit in memory."""


class FastopsOSError(FastopsError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FastopsOSError, FileNotFoundError):
    """A file that the work needs does not exist."""


class BackendError(FastopsError, RuntimeError):
    """A back end is missing or cannot run the call."""

    wrote = False  # whether part of the result had been written by then


class MissingFeatureError(BackendError):
    """A device that works refuses a call, since it would give other bits than the CPU."""


@contextmanager
def naming(function: str) -> Iterator[None]:
    """Start the message of any error raised inside with the innermost function's name."""
    try:
        yield
    except FastopsError as error:
        if not error._named:
            error._named = True
            error.args = (f"{function}: {error}",)
        raise
