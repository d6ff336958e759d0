"""Thirty whole NumPy functions under `@fuse`, beside each other way to make them faster."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from types import FunctionType
from typing import Any

import numba
import numpy as np

import fastops
from bench import peers
from bench.cases.kept import keeping
from bench.data import checked
from bench.model import LEVEL, Array, Case, Contender, UnavailableError, Work, speed
from bench.whole import finance, geoscience, imaging, layers, signals, simulation
from bench.whole.function import Function

_FIELDS = imaging, signals, geoscience, finance, simulation, layers
FUNCTIONS = [function for field in _FIELDS for function in field.FUNCTIONS]
_FLOAT = re.compile(r"\b\d+\.\d+|\b\d+e-\d+")


def _read(result: Any) -> Array:
    """Bytes are compared loosely, since a last bit may move one across a rounding boundary."""
    found = checked(np.atleast_1d(np.asarray(result[0] if isinstance(result, tuple) else result)))
    return found * 1e-4 if found.dtype == np.uint8 else found


def _contender(function: Callable[..., Any], *operands: Any) -> Contender:
    return Contender(partial(function, *operands), _read)


@cache
def _compiled(loop: Callable[..., Any], parallel: bool) -> Any:
    """Sums may be reordered, as they are in every other contender, but NaN keeps its meaning."""
    fast = {"reassoc", "contract", "arcp", "nsz", "afn"}
    return numba.njit(loop, parallel=parallel, fastmath=fast, error_model="numpy")


def _numba(function: Function, operands: tuple[Any, ...], parallel: bool) -> Contender:
    return _contender(_compiled(function.loop, parallel), *operands)


def _numexpr(function: Function, operands: tuple[Any, ...]) -> Contender:
    numexpr = peers.library("numexpr")
    if function.numexpr is None:
        raise UnavailableError("numexpr cannot do the most of this work")

    @cache
    def in_float32(text: str) -> tuple[str, dict[str, Any]]:
        """numexpr would take a written float, and so all else, as float64."""
        names = {number: f"k{i}" for i, number in enumerate(_FLOAT.findall(text))}
        numbers = {name: np.float32(number) for number, name in names.items()}
        return _FLOAT.sub(lambda found: names[found[0]], text), numbers

    def evaluate(text: str, out: Any = None, /, **arrays: Any) -> Any:
        text, numbers = in_float32(text) if operands[0].dtype == np.float32 else (text, {})
        return numexpr.evaluate(text, arrays | numbers, {}, out)

    return _contender(function.numexpr, evaluate, *operands)


def _jax(function: Function, operands: tuple[Any, ...]) -> Contender:
    jax, source = peers.library("jax"), function.functional or function.plain
    jitted = jax.jit(FunctionType(source.__code__, source.__globals__ | {"np": jax.numpy}))
    arrays = jax.block_until_ready([jax.device_put(x) for x in operands])
    return _contender(lambda: jax.block_until_ready(jitted(*arrays)))


def _torch_compile(function: Function, operands: tuple[Any, ...]) -> Contender:
    """`torch.compile` traces NumPy's functions itself, and shares the arrays' memory."""
    torch = peers.library("torch")
    torch.compiler.reset()
    compiled = torch.compile(function.functional or function.plain, dynamic=False)
    return _contender(compiled, *operands)


def _work(function: Function, size: int) -> Work:
    operands = function.operands(size)
    expected = function.plain(*operands)
    makers = {
        "fastops": partial(_contender, fastops.fuse(function.plain), *operands),
        "numpy": partial(_contender, function.plain, *operands),
        "numexpr": partial(_numexpr, function, operands),
        "numba": partial(_numba, function, operands, parallel=False),
        "numba:parallel": partial(_numba, function, operands, parallel=True),
        "jax": partial(_jax, function, operands),
        "torch.compile": partial(_torch_compile, function, operands),
    }
    results = expected if isinstance(expected, tuple) else (expected,)
    return Work(makers, sum(x.nbytes for x in (*operands, *results)), _read(expected), 2e-4)


def _kept(function: Function, size: int) -> Work:
    work = _work(function, size)
    return replace(work, contenders={k: partial(keeping, x) for k, x in work.contenders.items()})


def _cases(group: str, power: int, build: Any, *targets: Any) -> list[Case]:
    return [
        Case(group, x.plain.__name__.replace("_", "-"), power, partial(build, x), targets)
        for x in FUNCTIONS
    ]


_LEVEL = speed(LEVEL, "numpy")
CASES = [
    *_cases("whole-small", 10, _work, _LEVEL),
    *_cases("whole-medium", 17, _work, speed(3, "numpy"), speed(6, "numpy", mean=True)),
    *_cases("whole-large", 24, _work, _LEVEL, speed(2, "peers", mean=True)),
    *_cases("whole-kept", 24, _kept, _LEVEL, speed(1, "peers", mean=True)),
]
