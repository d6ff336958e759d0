"""Counts how many of other projects' elementwise functions run under `@fuse` unchanged.

    pip install -e '.[survey]' && python tools/survey_fusion.py

The rule, which looks only at the plain functions: take every public Python function of the modules.
Give each required parameter a float64 array of `SHAPE`, with values from 0.05 to 0.95. The function
counts if it then returns only arrays with the same two first axes, and if the results for any one
pixel are the same when that pixel is passed alone with a copy of itself.

Exits with 1 if a fused function gives another answer.
"""

import collections
import importlib
import inspect
import sys
import warnings

import numpy as np

import fastops

# The modules of formulas in each package. Those that read files or the network are left out.
MODULES = {
    "pvlib": "albedo atmosphere clearsky iam inverter irradiance pvarray pvsystem shading snow"
    " solarposition temperature tools transformer",
    "librosa": "core.convert core.spectrum core.audio",
    "skimage": "color exposure util.dtype",
    "scipy": "constants special",
    "matplotlib": "colors",
}
# Chosen later and counted apart, to see whether the first result holds elsewhere.
FURTHER_MODULES = {
    "colour": "models algebra.common difference adaptation temperature appearance contrast",
    "thermofeel": "thermofeel",
    "windpowerlib": "density temperature wind_speed power_output tools",
}
# These open files, or would take arrays as the length of a loop.
SKIPPED = ("load", "stream", "get_", "lookup_", "retrieve_")
SHAPE = (6, 5, 3)
VERDICTS = ("runs", "refused", "DIFFERS")


def candidates():
    seen = set()
    for package, modules in (MODULES | FURTHER_MODULES).items():
        for module in modules.split():
            for name, function in inspect.getmembers(
                importlib.import_module(f"{package}.{module}")
            ):
                own = inspect.isfunction(function) and function.__module__.startswith(package)
                if own and not name.startswith(("_", *SKIPPED)) and function not in seen:
                    seen.add(function)
                    yield f"{package}.{module}.{name}", function


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    count = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    return list(np.random.default_rng(0).uniform(0.05, 0.95, (count, *SHAPE)))


def arrays_of(result):
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [array for item in result for array in arrays_of(item)]
    return [result]


def results(function, args):
    return arrays_of(function(*(arg.copy() for arg in args)))


def agree(got, want):
    """Within what a few units in the last place of each step can grow to."""
    same_kind = (got.dtype, got.shape) == (want.dtype, want.shape)
    return same_kind and np.allclose(got, want, 1e-9, 1e-12, equal_nan=True)


def is_elementwise(function, args):
    try:
        whole = results(function, args)
        if not all(type(x) is np.ndarray and x.shape[:2] == SHAPE[:2] for x in whole):
            return False
        for pixel in [([0, 0], [0, 0]), ([3, 3], [2, 2]), ([5, 5], [4, 4])]:
            alone = results(function, [arg[pixel][None] for arg in args])
            if not all(agree(x[0], y[pixel]) for x, y in zip(alone, whole, strict=True)):
                return False
    except Exception:
        return False
    return bool(args and whole) and all(x.dtype.kind in "biuf" for x in whole)


def outcome(function, args):
    try:
        got = results(fastops.fuse(function), args)
    except Exception as error:
        return "refused", f"{type(error).__name__}: {error}"
    want = results(function, args)
    same = len(got) == len(want) and all(map(agree, got, want))
    return "runs" if same else "DIFFERS", ""


def main():
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for name, function in candidates():
        args = arguments(function)
        if any(map(name.__contains__, sys.argv[1:] or [""])) and is_elementwise(function, args):
            verdict, reason = outcome(function, args)
            counts[name.partition(".")[0], verdict] += 1
            print(f"{verdict:8}{name} {reason}", flush=True)
    for group in (MODULES, FURTHER_MODULES):
        for title, packages in [*((name, [name]) for name in group), ("all these", group)]:
            row = {x: sum(counts[name, x] for name in packages) for x in VERDICTS}
            print(f"{title:14}{row}")
    return int(any(verdict == "DIFFERS" for _, verdict in +counts))


if __name__ == "__main__":
    sys.exit(main())
