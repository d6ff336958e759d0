"""Every transcendental, common exponents, a table look-up and division by one integer."""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import fastops
from bench.cases.casts import TYPES
from bench.data import matrix, sample
from bench.jobs import Job, on_cpu, on_gpu
from bench.model import LEVEL, Case, speed
from bench.peers import library

# Each function, with PyTorch's name for it where that differs.
_ANYWHERE = "exp exp2 expm1 cbrt sin cos tan arctan:atan sinh cosh tanh arcsinh:asinh erf erfc"
_ANYWHERE += " sigmoid silu gelu hypot arctan2:atan2 logaddexp logaddexp2"
_POSITIVE = "log log2 log10 log1p rsqrt power:pow"
_DOMAINS = {  # maps from normal samples into each domain
    _ANYWHERE: lambda x: x,
    _POSITIVE: lambda x: abs(x) + 0.01,
    "arcsin:asin arccos:acos arctanh:atanh": lambda x: np.tanh(x / 4),
    "arccosh:acosh": lambda x: abs(x) + 1,
}


def _transcendental(names: str, into_domain: Any, kind: str) -> Job:
    name, in_torch = names.partition(":")[0], names.rpartition(":")[2]
    function, ufunc = getattr(fastops, name), getattr(np, name, None)

    def operands(size: int) -> tuple[Any, ...]:
        x, y = (sample(TYPES[kind], *matrix(size), spread=2, seed=seed) for seed in (0, 1))
        return (into_domain(x), y)[: getattr(ufunc, "nin", 1)]

    def tensors(torch: Any, *args: Any) -> Any:
        return getattr(torch.ops.aten, in_torch)(*args[:-1], out=args[-1])

    def reference(_: Any, *args: Any) -> Any:
        wide = [x.astype(np.float64) for x in args[:-1]]
        torch = library("torch")
        exact = ufunc(*wide) if ufunc else getattr(torch.ops.aten, name)(torch.from_numpy(*wide))
        return np.asarray(exact).astype(TYPES[kind])

    idioms = {} if name == "cbrt" else {"torch": tensors}
    if ufunc:
        idioms["numpy"] = lambda _, *args: ufunc(*args)
    return Job(
        name,
        operands,
        lambda *args: function(*args[:-1], backend=args[-1]),
        idioms,
        reference=reference,
        tolerance=16 * float(ml_dtypes.finfo(TYPES[kind]).eps),
        by_row=(0, 1),
    )


def _power(exponent: float) -> Job:
    return Job(
        f"x^{exponent}",
        lambda size: (abs(sample("float32", *matrix(size))) + 1,),
        lambda x, out, backend: fastops.power(x, exponent, out, backend=backend),
        {
            "numpy": lambda xp, x, out: xp.power(x, exponent, out=out),
            "torch": lambda torch, x, out: torch.pow(x, exponent, out=out),
        },
        tolerance=2e-6,
    )


def _division(dtype: str) -> Job:
    return Job(
        f"{dtype}-by-7",
        lambda size: (sample(dtype, *matrix(size)),),
        lambda x, out, backend: fastops.floor_divide(x, 7, out, backend=backend),
        dict.fromkeys(("numpy", "torch"), lambda xp, x, out: xp.floor_divide(x, 7, out=out)),
    )


_GAMMA = Job(
    "gamma-table",
    lambda size: (sample("uint8", *matrix(size)), np.uint8(np.linspace(0, 1, 256) ** 0.45 * 255)),
    lambda x, table, out, backend: fastops.take(table, x, out=out, backend=backend),
    {
        "numpy": lambda xp, x, table, out: xp.take(table, x, out=out, mode="clip"),
        "opencv": lambda cv, x, table, out: cv.LUT(x, table, out),
    },
)


def _special(name: str, in_torch: bool, operands: int = 1) -> Job:
    """One of SciPy's functions, fused, on float64 values from 1 to about 12."""
    fused = fastops.fuse(lambda function, *args: function(*args))

    def function() -> Any:
        return getattr(library("scipy.special"), name)

    def tensors(torch: Any, *args: Any) -> Any:
        return getattr(torch.special, name)(*args[:-1], out=args[-1])

    idioms: dict[str, Any] = {"scipy": lambda _, *args: function()(*args)}
    if name != "binom":  # which JAX lacks
        idioms["jax"] = lambda _, *args: getattr(library("jax.scipy.special"), name)(*args[:-1])
    if in_torch:
        idioms["torch"] = idioms["torch.compile"] = tensors
    return Job(
        name,
        lambda size: tuple(
            abs(sample("float64", *matrix(size), spread=2, seed=i)) + 1.01 for i in range(operands)
        ),
        lambda *args: fused(function(), *args[:-2], out=args[-2], backend=args[-1]),
        idioms,
        reference=idioms["scipy"],
        tolerance=1e-11,
        by_row=(0, 1),
    )


_SPECIAL = [
    _special("gamma", in_torch=False),
    _special("gammaln", in_torch=True),
    _special("digamma", in_torch=True),
    _special("zeta", in_torch=True, operands=2),
    _special("poch", in_torch=False, operands=2),
    _special("binom", in_torch=False, operands=2),
]


def _case(group: str, job: Job, *targets: Any) -> Case:
    return Case(group, job.title, 24, partial(on_cpu, job), (speed(LEVEL, "peers"), *targets))


CASES = [
    *(
        _case(f"math-{kind}", _transcendental(name, domain, kind), speed(1.5, "peers", mean=True))
        for kind in ("f32", "f64")
        for names, domain in _DOMAINS.items()
        for name in names.split()
    ),
    *(Case("special", job.title, 22, partial(on_cpu, job)) for job in _SPECIAL),
    _case("short-forms", _GAMMA),
    *(_case("short-forms", _power(exponent)) for exponent in (2, 3, -1, 0.5)),
    *(_case("short-forms", _division(dtype)) for dtype in ("uint8", "int16", "int32", "int64")),
    *(
        Case(
            "gpu-activation",
            f"bf16-{name}",
            28,
            partial(on_gpu, _transcendental(name, lambda x: x, "bf16")),
            (speed(0.9, "copy"),),
        )
        for name in ("gelu", "silu")
    ),
]
