"""The types of the public functions, for type checkers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

Cast: TypeAlias = Callable[..., Any]
Unary: TypeAlias = Callable[..., Any]
Binary: TypeAlias = Callable[..., Any]
SaturatingUnary: TypeAlias = Callable[..., Any]
SaturatingBinary: TypeAlias = Callable[..., Any]
