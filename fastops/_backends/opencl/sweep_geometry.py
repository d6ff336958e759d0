"""How a loop that sweeps maps onto work-items. See cl/sweep.cl."""

import math
from collections.abc import Mapping, Sequence

from fastops._backends.opencl.devices import Device
from fastops._backends.opencl.geometry import (
    Addressing,
    Geometry,
    Rows,
    Tuning,
    Variant,
    layout_format,
)
from fastops._ir.loop import Loop
from fastops._ir.reductions import interleaves_rows, runs_across
from fastops._ir.sizes import ceil_div
from fastops._ir.sweeps import BLOCK, MOST_REACH, Sweep
from fastops._ir.values import Lane

# The emitter writes vectors, but a sweep uses only one lane. Compilers drop the other lane.
_WIDTH = 2
_TEAMS = (128, 64, 32, 16)
# A team is the work-items that share a row. It is smaller than a warp only if no larger team fits.
_WARP = 32
_LEAST_STAGED = 192  # A shorter row is not worth a team.
# The depths of a scan's stack that kernels are built for. Only the last has 64-bit indices.
_FEW_LEVELS, _LEVELS, LEVELS_OF_HUGE_ROWS = 12, 27, 33
_LOCAL_BYTES = 30 << 10  # every device has 32 KiB of local memory


def struct_bytes(lanes: Sequence[Lane]) -> int:
    """An upper bound on the size of a struct of these lanes."""
    return len(lanes) * max(lane.size for lane in lanes)


def _local_bytes(sweep: Sweep, team: int) -> int:
    terms = struct_bytes(sweep.term_lanes) * (2 if sweep.carries and sweep.kind == "window" else 1)
    results = struct_bytes(sweep.result_lanes) if sweep.writes_each else 0
    return (terms + results) * (team + MOST_REACH // BLOCK) * (BLOCK + 1) + terms * team


def _team(loop: Loop, sweep: Sweep, device: Device, most: int) -> int:
    """The largest team that the rows fill and that local memory has room for, or 1 for none."""
    length = loop.shape[-1]
    if device.is_cpu or runs_across(loop) or length < _LEAST_STAGED:
        return 1
    fitting = (n for n in _TEAMS if n <= most and _local_bytes(sweep, n) <= _LOCAL_BYTES)
    return next((n for n in fitting if n <= _WARP or length > n * BLOCK // 2), 1)


def default_sweep_tuning(loop: Loop, sweep: Sweep, device: Device) -> Tuning:
    if (team := _team(loop, sweep, device, device.max_local)) > 1:
        return Tuning(_WIDTH, 1, team)
    # A CPU gives each group to one thread, and a scan has few work-items, each of them long.
    alone = device.is_cpu and sweep.is_tree and not runs_across(loop)
    return Tuning(_WIDTH, 1, 1 if alone else min(64, device.max_local))


def lay_out_sweep(
    loop: Loop, sweep: Sweep, device: Device, tuning: Tuning, starts: Mapping[int, int | None]
) -> Geometry:
    """Map a sweep onto work-items. The geometry's `numbers` are ordered as in `lay_out_rows`.

    A port is addressed as a "row" if its elements are contiguous along the swept axis.
    """
    *outer, columns, length = loop.shape
    addressings, misaligned = [], False
    for i, (access, port) in enumerate(zip(loop.accesses, sweep.ports, strict=True)):
        start, size = starts[i], port.lane.size
        if start is None:
            addressings.append(Addressing("value"))
        elif not any(access.strides):
            addressings.append(Addressing("splat"))
        else:
            addressings.append(Addressing("row" if access.strides[-1] == size else "lanes"))
        if start is not None and port.role != "counter":
            misaligned |= any(step % size for step in (start, *access.strides))

    team = _team(loop, sweep, device, tuning.local)
    depth = _FEW_LEVELS if (sweep.run or length) <= (team * BLOCK << 11) else _LEVELS
    depth = depth if length < (1 << 30) else LEVELS_OF_HUGE_ROWS
    rows = Rows(interleaves_rows(loop), team, team if team > 1 else 0, False, depth, frozenset())
    rank, ports = len(outer) + 1, len(addressings)
    by_value = layout_format(ports, rank, rows).size + 8 * ports <= device.max_parameter_bytes
    variant = Variant(_WIDTH, 1, rank, False, misaligned, by_value, tuple(addressings), rows)
    positions = math.prod(outer) * columns
    numbers = [access.strides[-1] for access in loop.accesses]
    numbers += length, positions, columns, *outer, columns
    for access in loop.accesses:
        pairs = zip(loop.shape[:-1], access.strides, strict=False)
        numbers += (stride if n > 1 else 0 for n, stride in pairs)
    span = (sweep.run or length) if sweep.is_tree else team * BLOCK
    return Geometry(variant, numbers, positions * ceil_div(length, span) * team)
