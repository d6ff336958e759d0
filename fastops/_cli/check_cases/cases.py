"""What a case is, the values that cases share, and how a batch of them runs."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import fastops
from fastops._backends import registry
from fastops._formats.scalars import FORMATS
from fastops._settings import Backend

_Array = np.ndarray[Any, Any]
# This length holds the edge cases and every 16-bit code, and is no multiple of a vector.
LENGTH = 2**16 + 1037


def _shown(argument: Any) -> str:
    """An array by its type, and anything else as it would be written."""
    if isinstance(argument, fastops.BlockQuantized):
        return argument.format
    return str(argument.dtype) if isinstance(argument, np.ndarray) else repr(argument)


class Case(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]
    note: str = ""
    on_device: bool = False

    def __str__(self) -> str:
        args = [*map(_shown, self.args)]
        args += [f"{name}={_shown(value)}" for name, value in self.options.items()]
        return f"{self.function.__name__}({', '.join(args)}) {self.note}".rstrip()


Batch = list[Case]


def case(name: str, *args: Any, **options: Any) -> Case:
    return Case(getattr(fastops, name), args, options)


def _edge_codes(name: str) -> list[int]:
    """Zeros, ones, the ends of the range, and for floats the subnormals' ends, inf and NaN."""
    format = FORMATS[name]
    half = 1 << (format.bits - 1)
    codes = [0, 1, 2, half - 1, half - 2, format.bits]
    if format.is_float:
        normal, one = 1 << format.fraction, format.bias << format.fraction
        codes += [normal - 1, normal, one, format.max_code, format.max_code + 1, format.nan_code]
    return [(code + sign) % (2 * half) for code in codes for sign in (0, half)]


@cache
def sample(name: str, second: bool = False) -> _Array:
    """Values of a type. A first and a second sample start with every pair of edge cases."""
    format, random = FORMATS[name], np.random.default_rng(int(second))
    unsigned = np.dtype(f"u{format.dtype.itemsize}")
    edges = np.array(list(itertools.product(_edge_codes(name), repeat=2)), unsigned)[:, int(second)]
    count = LENGTH - edges.size
    if format.bits <= 16:
        codes = (random.permutation(count) % 2**format.bits).astype(unsigned)
    else:
        codes = random.integers(0, 2**format.bits, count, unsigned)
        if format.is_float:  # random bits are mostly huge or tiny
            size = codes[::2].size
            usual = random.normal(size=size) * 2.0 ** random.integers(-12, 12, size)
            codes[::2] = usual.astype(name).view(unsigned)
        else:
            codes[::2] >>= random.integers(0, format.bits, codes[::2].size, unsigned)
        # Short significands make ties.
        shifts = random.integers(0, format.fraction or format.bits, codes[::3].size, unsigned)
        codes[::3] = (codes[::3] >> shifts) << shifts
    return np.concatenate([edges, codes]).view(format.dtype)


def run_batch(
    batch: Batch, backend: Backend, move: Callable[[Any], Any] | None = None
) -> tuple[Any, ...]:
    """Run a batch as one fused kernel, since building kernels takes most of the time.

    `move` takes each array to a device first.
    """
    arrays = {id(x): x for case in batch for x in case.args if isinstance(x, np.ndarray)}
    # `id` of an argument would break the fused function, so its place is looked up beforehand.
    place_of = {key: place for place, key in enumerate(arrays)}
    arguments = [[(place_of.get(id(x)), x) for x in case.args] for case in batch]

    def results(*operands: Any, **options: Any) -> tuple[Any, ...]:
        found = []
        for case, args in zip(batch, arguments, strict=True):
            given = [x if place is None else operands[place] for place, x in args]
            found.append(case.function(*given, **case.options, **options))
        return tuple(found)

    operands: list[Any] = list(arrays.values())
    if backend != registry.HOST and (move or batch[0].on_device):
        operands = [(move or fastops.to_device)(x) for x in operands]
    function: Any = fastops.fuse(results) if len(batch) > 1 else results
    return tuple(function(*operands, backend=backend))


def host_arrays(result: Any) -> list[_Array]:
    if isinstance(result, fastops.BlockQuantized):
        result = result._arrays()
    parts = result if isinstance(result, tuple) else (result,)
    return [np.asarray(fastops.to_host(part)) for part in parts]
