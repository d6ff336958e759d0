"""Reductions that skip NaN, scans and moving windows, on float32 series with 1% of gaps."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fastops
from bench import limits, peers
from bench.cases.reductions import plain_reads
from bench.data import sample, scratch
from bench.jobs import gpu
from bench.model import LEVEL, Array, Case, Contender, Target, Work, speed

_CHECKED = 256  # the last results of the last series
_LAYOUTS = ("last-axis", "first-axis", "vector")


class _Call(NamedTuple):
    """`idioms` take the library, the array, the axis and `out`. `exact` takes one series."""

    name: str
    arguments: tuple[int, ...]
    idioms: dict[str, Callable[..., Any]]
    exact: Callable[[Array], Array]
    options: Mapping[str, int] = MappingProxyType({})

    @property
    def reduces(self) -> bool:
        return self.name.startswith("nan")


@cache
def _with_gaps(size: int) -> Array:
    x = sample("float32", size, positive=True).copy()
    x[np.random.default_rng(0).integers(size, size=size // 100)] = np.nan
    return x


def _series(call: _Call, layout: str, size: int) -> tuple[Array, int]:
    """The operand and its axis. The series are at least as long as they are many."""
    x = sample("float32", size, positive=True) if "cum" in call.name else _with_gaps(size)
    length = 1 << size.bit_length() // 2
    if layout == "vector":
        return x, 0
    return (x.reshape(-1, length), 1) if layout == "last-axis" else (x.reshape(length, -1), 0)


def _last_series(x: Any, axis: int) -> Any:
    return x if x.ndim == 1 else x[-1] if axis == 1 else x[:, -1]


def _checked(result: Array, axis: int, reduces: bool) -> Array:
    result = np.asarray(result)
    return result.reshape(-1)[-1:] if reduces else _last_series(result, axis)[-_CHECKED:]


def _reduction(name: str) -> _Call:
    options = {"ddof": 0} if name == "nanstd" else {}  # numbagg's default is 1

    def by_name(library: Any, x: Any, axis: int, out: Any) -> Any:
        return getattr(library, name)(x, axis=axis, **options)

    idioms = dict.fromkeys(("bottleneck", "numbagg"), by_name)
    return _Call(name, (), idioms, lambda x: getattr(np, name)(x, keepdims=True))


def _scan(name: str, ufunc: np.ufunc) -> _Call:
    def by_torch(torch: Any, x: Any, axis: int, out: Any) -> Any:
        return torch.cumsum(x, axis, out=out) if name == "cumsum" else torch.cummax(x, axis)[0]

    idioms = {"numpy": lambda np, x, axis, out: ufunc.accumulate(x, axis, out=out)}
    return _Call(name, (), idioms | {"torch": by_torch}, ufunc.accumulate)


def _window(name: str, window: int) -> _Call:
    least = (window + 1) // 2

    options = {"ddof": 1} if name == "move_std" else {}  # which is all that numbagg has

    def by_bottleneck(library: Any, x: Any, axis: int, out: Any) -> Any:
        lengths = (min(n, x.shape[axis]) for n in (window, least))
        return getattr(library, name)(x, *lengths, axis, **options)

    def by_numbagg(library: Any, x: Any, axis: int, out: Any) -> Any:
        own = {"window": min(window, x.shape[axis]), "min_count": min(least, x.shape[axis])}
        return getattr(library, name)(x, **own, axis=axis, out=out)

    def exact(x: Array) -> Array:
        padded = np.concatenate([np.full(window - 1, np.nan), x[-window - _CHECKED :]])
        views = sliding_window_view(padded, window)[-min(_CHECKED, len(x)) :]
        enough = np.sum(~np.isnan(views), 1) >= min(least, len(x))
        result = np.full(len(views), np.nan)
        result[enough] = getattr(np, name.replace("move_", "nan"))(views[enough], 1, **options)
        return result

    idioms = {"bottleneck": by_bottleneck}
    if name != "move_max":  # numbagg lacks it
        idioms["numbagg"] = by_numbagg
    return _Call(name, (window, least), idioms, exact, options)


def _work(call: _Call, layout: str, on_gpu: bool, size: int) -> Work:
    device = gpu() if on_gpu else None
    x, axis = _series(call, layout, size)
    out, read = None if call.reduces else scratch(x.dtype, *x.shape), partial(_checked, axis=axis)
    read = partial(read, reduces=call.reduces)
    arguments = [min(n, x.shape[axis]) for n in call.arguments]  # as a shrunk case needs
    function = partial(getattr(fastops, call.name), **call.options)
    traffic = x.nbytes * (1 if call.reduces else 2)

    def subject() -> Contender:
        if not on_gpu:
            return Contender(partial(function, x, *arguments, axis, out=out, backend="cpu"), read)
        own, target = (None if a is None else fastops.to_device(a, device) for a in (x, out))
        run = partial(function, own, *arguments, axis, out=target)
        contender = Contender(run, lambda result: read(fastops.to_host(result)))
        return peers.on_device(contender, own.queue.finish)

    def peer(name: str) -> Contender:
        def idiom(library: Any, x: Any, out: Any) -> Any:
            return call.idioms[name](library, x, axis, out)

        contender = (peers.ON_GPU if on_gpu else peers.ON_HOST)[name](idiom, (x,), out)
        return replace(contender, read=lambda y: read(y.cpu() if name == "torch" else y))

    names = call.idioms.keys() & (peers.ON_GPU if on_gpu else peers.ON_HOST).keys()
    contenders = {"fastops": subject} | {name: partial(peer, name) for name in sorted(names)}
    if on_gpu:
        contenders |= limits.on_device(traffic, device)
    else:
        contenders |= plain_reads(traffic) if call.reduces else limits.on_host(traffic)
    expected = call.exact(_last_series(x, axis).astype(np.float64))[-_CHECKED:]
    return Work(contenders, traffic, expected.astype(np.float32), 1e-6)


def _cases(call: _Call, on_cpu: tuple[Target, ...], on_gpu: Target) -> list[Case]:
    cases = []
    for layout in _LAYOUTS:
        title = "-".join([call.name, *map(str, call.arguments[:1]), layout])
        cases.append(Case("statistics", title, 25, partial(_work, call, layout, False), on_cpu))
        cases.append(
            Case("gpu-statistics", title, 28, partial(_work, call, layout, True), (on_gpu,))
        )
    return cases


_TWICE = speed(2, "peers")
CASES = _cases(_reduction("nanstd"), (_TWICE,), speed(0.85, "copy"))
for _name in ("nansum", "nanmean", "nanmax"):
    CASES += _cases(_reduction(_name), (_TWICE, speed(0.8, "copy")), speed(0.85, "copy"))
for _call in (_scan("cumsum", np.add), _scan("cummax", np.maximum)):
    CASES += _cases(_call, (_TWICE, speed(0.7, "copy")), speed(LEVEL, "torch"))
for _name in ("move_mean", "move_std", "move_max"):
    for _length in (5, 50, 5000):
        CASES += _cases(_window(_name, _length), (_TWICE,), speed(0.5, "copy"))
CASES.sort(key=lambda case: case.group)
