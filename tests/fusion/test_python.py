"""All of Python, and its standard library, works on lazy arrays and in rewritten code."""

import ast
import asyncio
import collections
import copy
import dataclasses
import decimal
import difflib
import fractions
import functools
import heapq
import io
import itertools
import operator
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastops
from fastops._fusion import callees
from tests.fusion import interpreter

X = np.arange(12.0).reshape(3, 4)


def _generator(x):
    for i in range(2):
        yield x + i


async def _coroutine(x):
    return x * 2


class Base:
    def __init__(self, v):
        self.v = v

    def f(self, x):
        return x + self.v


class Derived(Base):
    def __init__(self, v):
        super().__init__(v * 2)

    def f(self, x):
        return super().f(x) * 2

    def __mul__(self, other):
        return Derived(self.v * other)

    def __rmul__(self, other):
        return other * self.v

    def __iter__(self):
        return iter([self.v])


@dataclasses.dataclass
class Doubled:
    a: object

    def __post_init__(self):
        self.b = self.a * 2


def _matches(x):
    match {"a": x, "b": [1, 2]}:
        case {"a": np.ndarray(shape=(rows, _)), "b": [_, *rest]}:
            return x * rows + rest[0]


def _edits(x):
    named, items = {"a": x, "b": 1}, [x, x, x]
    del named["b"], items[:1]
    items[0:1] = [x + 1]
    items += [x * 2]
    items *= 2
    return items, named


def _handles(x):
    try:
        raise ExceptionGroup("a", [KeyError(x.sum())])
    except* KeyError:
        x = x + 1
    finally:
        x = x * 2
    return x


def _threads(x):
    y = x * 2
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda i: y[i] + 1, range(3)))


def _warns(x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.warn(f"{x.max()}", stacklevel=1)
    return str(caught[0].message), caught[0].filename


@functools.singledispatch
def _dispatched(x):
    return 0


_dispatched.register(np.ndarray, lambda x: np.asarray(x) * 3)


@np.errstate(all="ignore")
def _quiet(x):
    return 1 / x


def _prints(x):
    print(x * 2, file=(text := io.StringIO()))
    return text.getvalue(), repr(x + 1), f"{x[0]!s:>30}"


def _evaluates(x):
    y = x + 1
    return eval("y*2"), y


def _extends(x):
    items = [1, 2, 3, 4]
    items += x[0]
    return items


FUNCTIONS = [
    _extends,
    lambda x: next(iter(()), x),
    lambda x: list(_generator(x)),
    lambda x: asyncio.run(_coroutine(x)),
    lambda x: Derived(x).f(x),
    lambda x: (Derived(2) * x).v,
    lambda x: x * Derived(2),
    lambda x: [*Derived(x)],
    _matches,
    _edits,
    _handles,
    _threads,
    _warns,
    _dispatched,
    _quiet,
    _prints,
    lambda x: Doubled(x).b,
    lambda x: dataclasses.replace(Doubled(x), a=x + 1).b,
    lambda x: dataclasses.asdict(Doubled(x)),
    _evaluates,
    lambda x: sorted(x, key=lambda r: -r.sum()),
    lambda x: max(x[0]),
    lambda x: heapq.nlargest(2, x[0]),
    lambda x: copy.deepcopy({"a": x * 2}),
    lambda x: dict(zip("abc", x, strict=True)),
    lambda x: list(reversed(x)),
    lambda x: collections.OrderedDict(a=x + 1),
    lambda x: collections.deque([x * 2]).pop(),
    lambda x: list(itertools.accumulate(x)),
    lambda x: operator.itemgetter(0, 1)(x * 2),
    lambda x: operator.attrgetter("T")(x + 1),
    lambda x: functools.reduce(np.maximum, x),
    lambda x: list(map(np.sum, x)),
    lambda x: [0] * x.astype(int).max(),
    lambda x: [1, 2, 3][x.astype(int)[0, 1]],
    lambda x: range(x.astype(int).max()),
    lambda x: x == "a",
    lambda x: np.poly1d([1, 2])(x),
    lambda x: np.polynomial.Polynomial([1, 2])(x),
    lambda x: np.r_[x[0], 1],
    lambda x: np.c_[x, x],
    lambda x: x[np.s_[1:]],
    lambda x: np.apply_along_axis(lambda r: r * x[0], 1, x),
    lambda x: np.linalg.norm(x, axis=1),
    lambda x: np.linspace(x.min(), x.max(), 3),
    lambda x: np.arange(x.max()),
    lambda x: np.zeros(x.astype(int).max()),
    lambda x: np.random.default_rng(0).normal(x),
    lambda x: np.ones(3) @ x,
    lambda x: x.astype(str),
    lambda x: np.float64(x.max()).is_integer(),
    lambda x: divmod(x, 2),
    lambda x: round(x.mean(), 1),
    lambda x: {x.max(): 1},
    lambda x: {x.max()},
    lambda x: bytes(x + 1),
    lambda x: decimal.Decimal(x.max()),
    lambda x: np.asarray([x, None], object).shape,
    lambda x: x.view([("a", "f8")]),
    lambda x: id(x) == id(x),
    lambda x: np.ndarray.sum(x),
    lambda x: np.matrix(x + 1) * x.T,
    lambda x: np.array([[x[0, 0], 1], [2, x[1, 1]]]),
    lambda x: sum(x.flat),
    lambda x: np.full_like(x, x.max()),
    lambda x: np.tri(3, 4) * x,
    lambda x: np.triu(x),
    lambda x: not x.any(),
    lambda x: 1 < x.max() < 20,
    lambda x: np.where(x > 3)[0].size,
    lambda x: np.average(x, 0, x + 1),
    lambda x: np.nditer(x + 1).__next__(),
    lambda x: dir(x) == dir(X),
    lambda x: np.clip(3, x.min(), x.max()),
    lambda x: np.isin(3, x),
    lambda x: x.T.flags.f_contiguous,
    lambda x: np.polyfit(x[0], x[1], 1).round(6),
    lambda x: np.unravel_index(x.argmax(), x.shape),
    lambda x: np.take_along_axis(x, x.argsort(1), 1),
    lambda x: set(x.ravel()),
    lambda x: min(x.max(), 5, key=abs),
    lambda x: any(v > 1 for v in x[0]),
    lambda x: np.bool_(x.any()) & True,
]


def test_a_generator_yields_real_arrays():
    def function(x):
        yield x

    assert next(fastops.fuse(function)(X)) is X


def assert_same_text(function):
    fused, want = fastops.fuse(function), function(X.copy())
    for _ in range(3):
        got = fused(X.copy())
        assert (type(got), repr(got)) == (type(want), repr(want))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_does_what_the_plain_function_does(function, monkeypatch):
    interpreter.install(monkeypatch)
    assert_same_text(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: list(difflib.unified_diff(["a", "b", "c"], ["a", "c", "d"])),
        lambda x: fractions.Fraction(1, 3) + fractions.Fraction("2/7") ** 2,
        lambda x: ast.unparse(ast.parse("a = [i for i in b if i]")),
        lambda x: tomllib.loads('a = [1, 2]\n[b]\nc = "x"'),
    ],
)
def test_long_python_code_survives_rewriting(function, monkeypatch):
    monkeypatch.setattr(callees, "_FOLLOWED", ("difflib", "fractions", "ast", "_ast_", "tomllib"))
    assert_same_text(function)
