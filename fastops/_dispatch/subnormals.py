"""Keeps subnormals in the host's own arithmetic: checks, conversions of numbers, and constants.

PyTorch, or any library built with -ffast-math, can set a thread to flush them to zero. Kernels
set the mode for themselves.
"""

import struct
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from fastops import _settings
from fastops._backends import registry

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
# The least subnormal is built from its bits, so that no float mode can flush it.
(_LEAST,) = struct.unpack("<d", (1).to_bytes(8, "little"))


def kept(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make a function run in IEEE mode, whatever its caller's thread is set to."""

    @wraps(function)
    def wrapper(*args: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        if _LEAST + _LEAST:
            return function(*args, **options)
        with registry.host(_settings.current()).ieee_mode():
            return function(*args, **options)

    return wrapper
