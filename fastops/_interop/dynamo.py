"""Keeps `torch.compile` out of fastops' own code, without importing PyTorch.

`torch.compiler.disable` does that with a wrapper, which would slow every call and can be made only
once PyTorch is imported. This module gets the same effect from the two things that Dynamo looks at:
an attribute that stops it from inlining a function, and a note on the function's code that stops
it from compiling that frame and those below it.
"""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_unmarked: list[CodeType] = []


class _Disabled:
    """A true value that marks fastops' code when Dynamo tests it, before a function first runs."""

    def __bool__(self) -> bool:
        frames = sys.modules.get("torch._dynamo.eval_frame")
        if frames and hasattr(frames, "set_code_exec_strategy"):  # since PyTorch 2.7
            skip = frames.FrameExecStrategy(frames.FrameAction.SKIP, frames.FrameAction.SKIP)
            while _unmarked:
                frames.set_code_exec_strategy(_unmarked.pop(), skip)
        return True


def one_graph_break(function: _Function) -> _Function:
    """Under `torch.compile`, a call of the function is one graph break, and runs as it is."""
    _unmarked.append(function.__code__)
    function._torchdynamo_disable = _Disabled()  # type: ignore[attr-defined]
    return function
