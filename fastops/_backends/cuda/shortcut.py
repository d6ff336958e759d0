"""Repeats a call on one library's CUDA arrays, without the dispatcher's work for a new one."""

from collections.abc import Callable
from operator import is_
from typing import Any

from numpy import ndarray

from fastops import _profile
from fastops._backends.cuda import driver
from fastops._backends.cuda.launcher import Launcher, is_tuning_due
from fastops._backends.cuda.replays import MAX_LAYOUTS, Replays, Start
from fastops._backends.interface import MISS, CallPattern, Work
from fastops._errors import FastopsError, naming
from fastops._interop.cuda import CudaArray
from fastops._interop.cuda.arrays import Maker


def can_replay(launcher: Launcher, work: Work, pattern: CallPattern) -> bool:
    operands = (*pattern.given, *pattern.fixed.values(), pattern.out)
    return (
        work.outline is not None
        and not (launcher.home.deferred or launcher.uploads)
        and all(x.place is launcher.home for x in operands if type(x) is CudaArray)
    )


def prepare(replays: Replays, pattern: CallPattern) -> Callable[..., Any]:
    """`Binding.shortcut` for a launch that `can_replay`.

    Anything unusual before the first kernel starts, including an error, returns MISS, so that the
    dispatcher handles the call.
    """
    launcher, formulas, outline = replays.launcher, replays.work.formulas, replays.outline
    options, backend, settings = pattern.context or ((), None, None)
    home, is_current, recording = launcher.home, launcher.context.is_current, _profile.recording
    identify, is_eager, current_stream = home.identify, home.is_eager, home.stream
    fixed, finish = tuple(pattern.fixed.values()), outline.finish

    # The commonest call, such as a cast, has one array, one kernel and one new result. The loops
    # below would add a fifth to its time, so such calls are kept here, by the array's key.
    simple: dict[Any, tuple[Maker, Start]] = {}
    count = len(pattern.given)
    is_unary = 1 <= count <= 2 and all(x is None for x in (*pattern.given[1:], *fixed, pattern.out))

    def shortcut(
        given: tuple[Any, ...], out: Any, these: Any = (), asked: Any = None, active: Any = None
    ) -> Any:
        if asked is not backend or active is not settings or len(these) != len(options):
            return MISS
        if (these and not all(map(is_, these, options))) or recording or formulas.expired:
            return MISS
        if simple and out is None and len(given) == count and (count == 1 or given[1] is None):
            found = identify(given[0])
            if (
                found
                and (known := simple.get(found[0]))
                and is_eager(given[0])
                and not driver.forked
            ):
                make, (launch, blocks, threads, layout, ((_, at), _)) = known
                try:
                    result, address = make()
                    launch(current_stream(), blocks, threads, layout, found[1] + at, address)
                except FastopsError:
                    return MISS
                return result
        key: tuple[Any, ...] = ()
        number_key: tuple[Any, ...] = ()
        arrays, addresses, numbers = [], [], []
        for x in (operands := (*given, *fixed, out)):
            if x is None:
                key += (None,)
            elif found := identify(x):
                key += found[0]
                arrays.append(x)
                addresses.append(found[1])
            elif (kind := type(x)) is CudaArray and x is not out:
                key += x.place, x.dtype, x.shape, x.strides, x.offset, x.writeable
                arrays.append(x.owner)
                addresses.append(x.address)
            elif kind is int or kind is float:
                key += (kind,)
                number_key += (x or repr(x),)  # The two zeros are equal, but their texts differ.
                numbers.append(x)
            elif kind is ndarray and x.size == 1:
                key += x.dtype, x.shape
                number_key += (x.tobytes(),)
                numbers.append(x)
            else:
                return MISS
        if not (arrays and is_eager(arrays[0])) or driver.forked:
            return MISS
        try:
            if not (replay := replays.get(key) or replays.learn(key, operands)):
                return MISS
            for step in replay.tunable:
                if is_tuning_due(step.piece, step.traffic):
                    return MISS
            for other, written, low, high, in_place in replay.overlaps:
                distance = addresses[other] - addresses[written]
                if low < distance < high and (distance or not in_place):
                    return MISS
            latest_key, starts = replay.latest
            if latest_key != number_key:
                starts = replay.starts_for(numbers)
                replay.latest = number_key, starts
            for make in replay.makers:
                array, address = make()
                arrays.append(array)
                addresses.append(address)
        except FastopsError:
            return MISS
        for i in replay.written:
            home.mark_written(arrays[i])
        stream = current_stream()
        try:
            for launch, blocks, threads, layout, buffers in starts:
                launch(stream, blocks, threads, layout, *[addresses[i] + at for i, at in buffers])
        except FastopsError:
            # The driver refuses the very first kernel in a thread that has another context, or
            # none. Asking for the context beforehand would add a tenth to every call.
            if not is_current():
                return MISS
            with naming(outline.name):
                raise
        if finish:
            return finish(replay.sizes, [arrays[i] for i in replay.results])
        if is_unary and replay.is_simple(starts) and (found := identify(given[0])):
            if len(simple) >= MAX_LAYOUTS:
                simple.clear()
            simple[found[0]] = replay.makers[0], starts[0]
        return arrays[replay.results[0]]

    return shortcut
