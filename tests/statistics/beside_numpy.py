"""A pytest plugin for NumPy's own tests: each call of a `nan*` function is also made on fastops.

NumPy's result is what the test gets. `STATISTICS_TYPES` has the codes of the types to compare on.
"""

import functools
import inspect
import os
import warnings
from collections import Counter

import numpy as np

import fastops

NAMES = (
    *("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin"),
    *("nanargmax", "nanargmin", "nancumsum", "nancumprod"),
)
compared, problems = Counter(), []


def _outcome(function, *args, **options):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return np.asarray(function(*args, **options))
        except (TypeError, ValueError) as error:
            return error


def _is_taken(x, options):
    dtypes = [x.dtype, np.dtype(options.get("dtype") or x.dtype)]
    return all(dtype.char in os.environ["STATISTICS_TYPES"] for dtype in dtypes)


def _agree(found, expected):
    if isinstance(found, Exception) or isinstance(expected, Exception):
        return isinstance(found, fastops.FastopsError) and isinstance(found, type(expected))
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    tolerance = 8 * np.finfo(found.dtype).eps if found.dtype.kind == "f" else 0
    with np.errstate(all="ignore"):
        return np.allclose(found, expected, tolerance, tolerance, equal_nan=True)


def _beside(name):
    theirs = getattr(np, name)

    @functools.wraps(theirs)
    def both(*args, **keywords):
        options = inspect.signature(theirs).bind(*args, **keywords).arguments
        x, _ = options.pop("a"), options.pop("out", None)
        if "correction" in options and "ddof" not in options:
            options["ddof"] = options.pop("correction")
        plain = type(x) is np.ndarray or isinstance(x, list | float | np.generic)
        if plain and "correction" not in options and _is_taken(np.asarray(x), options):
            found, expected = (_outcome(f, x, **options) for f in (getattr(fastops, name), theirs))
            compared[name] += 1
            if not _agree(found, expected):
                problems.append(f"{name}({x!r}, {options}) gave {found!r}, not {expected!r}")
        return theirs(*args, **keywords)

    return both


def pytest_configure():
    for name in NAMES:
        setattr(np, name, _beside(name))


def pytest_terminal_summary(terminalreporter):
    for problem in problems:
        terminalreporter.line(f"DIFFERS {problem}")
    terminalreporter.line(f"COMPARED {len(compared)} functions in {compared.total()} calls")
