"""When a GPU takes a loop in tiles, and their shape: see cl/tiles.cl."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastops._backends.opencl.devices import Device
from fastops._ir.loop import Loop

_LEAST_LENGTH = 32  # Shorter rows need no tiles, since one warp already covers several of them.


class Tile(NamedTuple):
    rows: int
    vectors: int  # in each of its rows


def _transposed_axis(loop: Loop) -> int | None:
    """The axis along which an array is contiguous, if that is not the loop's last."""
    for port, (slot, _, strides) in zip(loop.program.ports, loop.accesses, strict=True):
        size = port.lane.size
        if port.role != "array" or port.group > 1 or slot < 0 or abs(strides[-1]) <= size:
            continue
        for axis, length in enumerate(loop.shape[:-1]):
            if abs(strides[axis]) == size and length >= _LEAST_LENGTH:
                return axis
    return None


def _reordered(loop: Loop, order: Sequence[int]) -> Loop:
    accesses = [
        access._replace(strides=tuple(access.strides[i] for i in order)) for access in loop.accesses
    ]
    return loop._replace(shape=tuple(loop.shape[i] for i in order), accesses=tuple(accesses))


def _has_aligned_rows(loop: Loop, width: int, starts: Mapping[int, int | None]) -> bool:
    """Whether every row of the first output starts with an aligned vector."""
    port = loop.program.inputs
    vector = width * loop.program.ports[port].lane.size
    return not any(x % vector for x in (starts[port] or 0, *loop.accesses[port].strides[:-1]))


def in_tiles(
    loop: Loop, device: Device, width: int, starts: Mapping[int, int | None]
) -> tuple[Loop, Tile | None]:
    """The loop and its tile, which is None unless an input is transposed.

    A tiled loop is reordered, so that it ends with its inner axis and that input's contiguous
    axis, in either order.
    """
    program, last = loop.program, len(loop.shape) - 1
    if device.is_cpu or loop.shape[-1] < _LEAST_LENGTH:
        return loop, None
    # The work-items that share a block must be neighbours in one row of a tile.
    if program.group > 1 and not (device.exchanges and program.group <= 8 * width):
        return loop, None
    if (axis := _transposed_axis(loop)) is None:
        return loop, None
    others = [i for i in range(last) if i != axis]
    if program.group > 1:
        return _reordered(loop, [*others, axis, last]), Tile(32, 8)
    if _has_aligned_rows(loop, width, starts):
        return _reordered(loop, [*others, axis, last]), Tile(64, 4)
    # The few vectors in a tile's row would be stored lane by lane, with gaps between a warp's
    # stores. So vectors run along the input instead, and a warp stores a run of the output.
    return _reordered(loop, [*others, last, axis]), Tile(128, 1)
