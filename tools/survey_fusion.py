"""Runs other projects' functions under `@fuse` unchanged, and compares them with the plain ones.

    pip install -e '.[survey]' && python tools/survey_fusion.py [--tuned] [NAME...]

The rule looks only at the plain functions. Take every public Python function of the modules. Give
each required parameter a float64 array with values from 0.05 to 0.95, in the first of `SHAPES` for
which the function returns within twenty seconds. It counts if it returns only numbers and arrays of
them, in any containers, and gives the same at a second call.

Exits with 1 if a fused function gives another answer, or leaves its arguments otherwise.
"""

import argparse
import collections
import importlib
import inspect
import signal
import sys
import warnings

import numpy as np

import fastops

# The modules of formulas and statistics in each package. Nothing in fastops was written for these.
UNSEEN = {
    "astropy": "stats",
    "sklearn": "metrics metrics.pairwise preprocessing utils.extmath covariance",
    "statsmodels": "tools.eval_measures tools.tools robust.scale stats.stattools tsa.stattools"
    " tsa.tsatools stats.moment_helpers",
    "pymap3d": "aer ecef enu ned latitude rcurve rsphere spherical utils",
    "bruges": "rockphysics petrophysics reflection transform util",
}
# The recorder was developed on these.
TUNED = {
    "pvlib": "albedo atmosphere clearsky iam inverter irradiance pvarray pvsystem shading snow"
    " solarposition temperature tools transformer",
    "librosa": "core.convert core.spectrum core.audio",
    "skimage": "color exposure util.dtype",
    "scipy": "constants special",
    "matplotlib": "colors",
    "colour": "models algebra.common difference adaptation temperature appearance contrast",
    "thermofeel": "thermofeel",
    "windpowerlib": "density temperature wind_speed power_output tools",
}
# These open files, or change their library's settings.
SKIPPED = ("load", "stream", "get_", "lookup_", "retrieve_", "set_", "enable", "disable")
SHAPES = [(40,), (12, 3), (6, 5, 3)]
VERDICTS = ("no break", "breaks", "raises", "DIFFERS")


def candidates(packages):
    seen = set()
    for package, modules in packages.items():
        for module in modules.split():
            members = inspect.getmembers(importlib.import_module(f"{package}.{module}"))
            for name, function in members:
                own = inspect.isfunction(function) and function.__module__.startswith(package)
                if own and not name.startswith(("_", *SKIPPED)) and function not in seen:
                    seen.add(function)
                    yield f"{package}.{module}.{name}", function


def leaves(result):
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def observed(function, args):
    """The results of a call, and then its arguments as it leaves them."""
    given = [arg.copy() for arg in args]
    return leaves(function(*given)) + given


def agree(got, want):
    """Within what a few units in the last place of each step can grow to."""
    return len(got) == len(want) and all(
        (type(a), np.result_type(a), np.shape(a)) == (type(b), np.result_type(b), np.shape(b))
        and np.allclose(a, b, 1e-9, 1e-12, equal_nan=True)
        for a, b in zip(got, want, strict=True)
    )


def is_numeric(x):
    is_array = type(x) is np.ndarray or isinstance(x, np.generic)
    return x.dtype.kind in "biufc" if is_array else type(x) in (bool, int, float, complex)


def time_out(*_):
    raise TimeoutError


def arguments(function):
    """Those for which the plain function counts, or None."""
    parameters = inspect.signature(function).parameters.values()
    count = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    for shape in SHAPES if count else ():
        args = list(np.random.default_rng(0).uniform(0.05, 0.95, (count, *shape)))
        signal.setitimer(signal.ITIMER_PROF, 20)
        try:
            first, second = observed(function, args), observed(function, args)
        except Exception:
            continue
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        counts = len(first) > count and all(map(is_numeric, first)) and agree(first, second)
        return args if counts else None
    return None


def outcome(function, args):
    try:
        got = observed(fastops.fuse(function), args)
        breaks = fastops.explain(function, *(arg.copy() for arg in args)).breaks
    except Exception as error:
        return "raises", f"{type(error).__name__}: {error}"
    if not (all(map(is_numeric, got)) and agree(got, observed(function, args))):
        return "DIFFERS", ""
    return ("breaks", breaks[0].reason) if breaks else ("no break", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tuned", action="store_true", help="the packages that were tuned for")
    parser.add_argument("names", nargs="*", help="only the functions whose names have one of these")
    options = parser.parse_args()
    packages = TUNED if options.tuned else UNSEEN
    signal.signal(signal.SIGPROF, time_out)
    counts = collections.Counter()
    for name, function in candidates(packages):
        warnings.simplefilter("ignore")
        if any(map(name.__contains__, options.names or [""])) and (args := arguments(function)):
            verdict, reason = outcome(function, args)
            counts[name.partition(".")[0], verdict] += 1
            print(f"{verdict:9}{name} {reason}", flush=True)
    for title, names in [*((name, [name]) for name in packages), ("all", packages)]:
        print(f"{title:14}{ {x: sum(counts[name, x] for name in names) for x in VERDICTS} }")
    return int(any(verdict == "DIFFERS" for _, verdict in +counts))


if __name__ == "__main__":
    sys.exit(main())
