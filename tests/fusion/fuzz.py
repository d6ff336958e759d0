"""Runs random programs plain and fused, and compares all that a caller could see of them.

    python -m tests.fusion.fuzz --first 0 --count 20000 --workers 12

It prints each program that differs, and exits with 1 if there is one.
"""

import argparse
import dataclasses
import itertools
import sys
import time
import traceback
import types
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest

import fastops
from fastops._fusion import breaks, numpy_calls, reads, tape
from tests.fusion import interpreter
from tests.fusion.programs import Call, outside, program

_STATE = ("gain", "row", "table", "log", "cache", "state", "last")


def _leaves(value, path):
    if dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
        value = vars(value)
    if type(value) is dict:
        for key, item in value.items():
            yield from _leaves(item, f"{path}[{key!r}]")
    elif type(value) in (list, tuple):
        yield path, f"{type(value).__name__} of {len(value)}"
        for i, item in enumerate(value):
            yield from _leaves(item, f"{path}[{i}]")
    else:
        yield path, value


def _described(value):
    """Zeros of either sign count as one, since NumPy's `maximum` may return either."""
    if type(value) is not np.ndarray and not issubclass(type(value), np.generic):
        return type(value).__name__, repr(value + 0 if type(value) is float else value)
    values = repr((value + 0 if value.dtype.kind in "fc" else value).tolist())
    steps = [step for step, n in zip(value.strides, value.shape, strict=True) if n > 1]
    layout = steps if value.size else []
    kind = "array" if type(value) is np.ndarray else "scalar"
    return kind, value.dtype.str, value.shape, layout, value.flags.writeable, values


def observed(function, args, names):
    """By name, the facts about a call: its result or error, its arguments, and outside state."""
    try:
        result = function(*args)
    except Exception as error:
        builtin = next(x for x in type(error).__mro__ if x.__module__ == "builtins")
        result = f"raised {builtin.__name__}"
        names["trace"] = traceback.format_exc()
    state = {name: names.get(name) for name in _STATE}
    leaves = dict(_leaves({"result": result, "args": args, **state}, ""))
    facts = {path: _described(value) for path, value in leaves.items()}
    arrays = [(path, x) for path, x in leaves.items() if type(x) is np.ndarray]
    for (first, a), (second, b) in itertools.combinations(arrays, 2):
        if a is b or np.shares_memory(a, b):
            facts[f"{first} and {second}"] = "are one" if a is b else "share memory"
    return facts


def difference(seed, backend="cpu"):
    """A description of the first call in which the fused program differs, or None."""
    with pytest.MonkeyPatch.context() as patch:
        if seed % 4 == 3:  # then the programs' short captured arrays count as large ones
            for module in (breaks, numpy_calls, reads, tape):
                patch.setattr(module, "SMALL_BYTES", 8)
        return _difference(seed, backend)


def _difference(seed, backend):
    source, steps = program(seed)
    plain, names = outside(source), outside(source)
    fused = partial(fastops.fuse(names["function"]), backend=backend)
    for number, step in enumerate(steps):
        if not isinstance(step, Call):
            exec(step, plain)
            exec(step, names)
            continue
        with warnings.catch_warnings(action="ignore"):
            want = observed(plain["function"], step.arguments(number, plain), plain)
            got = observed(fused, step.arguments(number, names), names)
        if got != want:
            lines = [
                f"{key}:\n  plain {want.get(key)!s:.300}\n  fused {got.get(key)!s:.300}"
                for key in {**want, **got}
                if got.get(key) != want.get(key)
            ]
            changes = [x for x in steps[:number] if isinstance(x, str)]
            where = f"seed {seed}, step {number}, after {changes}: {step}"
            return "\n".join([where, source, *lines[:3], names.get("trace", "")[-900:]])
        for module in (plain, names):  # the pairs of stored arrays would soon be too many
            del module["log"][:-2]
            module["cache"].clear()
    return None


def _work(first, options):
    if options.backend == "numpy":
        interpreter.install(pytest.MonkeyPatch())
    deadline, count, differing = time.monotonic() + options.seconds, 0, 0
    for seed in range(first, options.first + options.count, options.workers):
        if time.monotonic() > deadline:
            break
        count += 1
        if report := difference(seed, options.backend):
            differing += 1
            print(report, flush=True)
    return count, differing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many programs to run")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop early")
    parser.add_argument("--backend", default="cpu", help="or opencl; numpy compiles nothing")
    options = parser.parse_args()
    if options.workers == 1:
        counts = [_work(options.first, options)]
    else:
        with ProcessPoolExecutor(options.workers) as pool:
            firsts = range(options.first, options.first + options.workers)
            counts = list(pool.map(partial(_work, options=options), firsts))
    count, differing = map(sum, zip(*counts, strict=True))
    print(f"{count} programs, of which {differing} differ")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
