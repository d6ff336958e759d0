"""Orders fastops' kernels with the work on the stream of each operand's library."""

from collections.abc import Callable, Mapping, Sequence

from fastops._backends.cuda import driver
from fastops._interop.cuda import CudaArray, Place


def enqueue(
    context: driver.Context, home: Place, arrays: Sequence[CudaArray], work: Callable[[int], None]
) -> None:
    """Call `work` with the stream of `home`, in its context, while every array has its address."""
    places = {home, *[array.place for array in arrays]}
    if len(places) == 1 and not home.deferred and context.is_current():
        work(home.stream())
        return
    streams = {place: place.stream() for place in places if not place.deferred}

    def run(known_late: Mapping[Place, int]) -> None:
        every = {**streams, **known_late}
        with context.current():
            _in_order_with(set(every.values()), every[home], work)

    if deferred := places - streams.keys():
        (place,) = deferred
        place.run([x for x in arrays if x.place is place], lambda stream: run({place: stream}))
    else:
        run({})


def _in_order_with(streams: set[int], stream: int, work: Callable[[int], None]) -> None:
    """Run `work` on `stream` after the other streams' work, and make those streams wait for it.

    A library's allocator trusts the order of its own stream. Without the wait, it could reuse a
    freed operand's memory while the kernel still reads it.
    """
    others = streams - {stream}
    for other in others:
        driver.Event(other).hold_up(stream)
    try:
        work(stream)
    finally:
        for other in others:
            driver.Event(stream).hold_up(other)
