"""Turns a loop into a job: picks the kernel, and cuts the loop into tiles for the threads."""

import math
from typing import NamedTuple

from fastops._backends.cpu import costs, jit, staging, streaming, target
from fastops._backends.cpu.kernel import kernel_source, vector_bytes
from fastops._backends.cpu.runtime import records as r
from fastops._ir.loop import Loop
from fastops._ir.program import Program
from fastops._ir.sizes import at_least, at_most, ceil_div

_STAGE_BYTES = 16 << 10  # staged tiles stay in the first-level cache
# Transposed tiles fit the second-level cache, since long runs on both sides matter more there.
_TRANSPOSE_BYTES = 256 << 10
_WAYS = 8  # how many distant places in memory a core reads in turn, when stores bypass the caches
# From this much traffic on, stores bypass the caches, and so skip reading the old lines.
_STREAM_BYTES = 16 << 20
_ZEN_CACHE_BYTES = 32 << 20  # the last level, which a few cores share
_CUT = 128  # tiles are cut at multiples of this many lanes, or of a longer vector


class Compiled(NamedTuple):
    address: int
    source: str


class Job(NamedTuple):
    """A loop as the runtime reads it: see `runtime.records`."""

    record: list[int]
    source: str


def _kernel(arranged: staging.Arrangement) -> Compiled:
    program = arranged.loop.program
    variant = arranged.lanes, arranged.steps(), arranged.short_tails
    if variant not in program.kernels:
        source = kernel_source(program, *variant)
        program.kernels[variant] = Compiled(jit.compile_ir(program.name, source), source)
    return program.kernels[variant]  # type: ignore[no-any-return]


def _only_copies(program: Program) -> bool:
    plain = all(port.role == "array" and port.group == 1 for port in program.ports)
    steps = program.listing(target.features()).instructions
    return plain and all(step.op in ("input", "view") for step in steps)


def ways_of(loop: Loop, threads: int) -> int:
    """How many distant places of each array to work on in turn; 0 to go through the caches."""
    if loop.traffic < at_least(threads * _STREAM_BYTES // 3, _STREAM_BYTES):
        return 0
    if target.is_amd_zen():  # AMD's cores read fastest from a single place.
        return int(loop.traffic > _ZEN_CACHE_BYTES)
    sizes = map(loop.bytes, range(loop.program.inputs))
    read = [size for size in sizes if 16 * size > loop.traffic]
    # A transpose scatters its lines, and so gains from streaming even where that is slow.
    in_order = all(abs(access.strides[-1]) <= 8 for access in loop.accesses)
    mostly_writes = 2 * sum(read) <= loop.traffic
    few = threads <= 4  # many cores fill the memory bus anyway
    if few and in_order and mostly_writes and target.streams_slowly():
        return 0
    return max(_WAYS // max(len(read), 1), 1)


def _rows_alike(loop: Loop) -> bool:
    """Whether all rows of each output start at the same place in a cache line."""
    outputs = loop.accesses[loop.program.inputs :]
    return all(access.strides[-2] % r.CACHE_LINE == 0 for access in outputs)


def _tile(
    loop: Loop, modes: list[int], flat: bool, ways: int, count: int, cut: int
) -> tuple[int, int]:
    """The rows and columns of a tile of about `count` elements."""
    rows, columns = loop.shape[-2:]
    ports = loop.program.ports
    staged = [i for i, mode in enumerate(modes) if mode >= r.STAGED]
    width = count
    if staged:
        size = sum(ports[i].lane.size for i in staged)
        strides = [loop.accesses[i].strides[-2:] for i in staged if modes[i] == r.STAGED]
        if rows > 1 and any(0 < abs(down) < abs(across) for down, across in strides):
            room = _TRANSPOSE_BYTES // size
            count = at_most(count, room)
            # Streamed lines cost the same wherever they go, so the reads get the long runs.
            width = at_least(count // rows, 128 if ways and _rows_alike(loop) else math.isqrt(room))
        else:
            count = width = at_most(count, _STAGE_BYTES // size)
    elif ways > 1 and r.LONG_RUN <= columns < count:
        return at_most(rows, ways) if _rows_alike(loop) else 1, columns
    width = columns if flat else at_most(columns, at_least(width // cut * cut, cut))
    height = at_least(count // width, 1)
    if rows == 1 or height >= rows:
        return rows, width
    # A flat tile is whole vectors and cache lines, so that only the last has a tail.
    unit = r.CACHE_LINE // staging.common_power(r.CACHE_LINE, columns) if flat else 16
    return height // unit * unit or height, width


def _whole_lines(size: int) -> int:
    return ceil_div(size, r.CACHE_LINE) * r.CACHE_LINE


def _port_records(
    arranged: staging.Arrangement, height: int, width: int, copies: bool
) -> tuple[list[int], int]:
    """The records of the ports and the outer axes, and the scratch memory that they need."""
    loop, lanes, flat, modes, *_ = arranged
    program, outer = loop.program, loop.shape[:-2]
    tails = 1 if flat else at_most(height, r.TAIL_ROWS)
    scratch, records, steps = 0, [], arranged.steps()
    for i, (access, port, mode) in enumerate(zip(loop.accesses, program.ports, modes, strict=True)):
        size, (down, across) = port.lane.size, access.strides[-2:]
        buffer, pitch = scratch, 0
        if mode >= r.STAGED and not copies:
            pitch = ceil_div(width, port.group) * size
            # Rows a power of two apart would share cache sets.
            pitch += r.CACHE_LINE if not flat and height > 1 and pitch % 256 == 0 else 0
        tail = scratch + _whole_lines(height * pitch)
        scratch = tail + _whole_lines(tails * vector_bytes(port, lanes) * steps[i])
        pitch = loop.accesses[-1].strides[-2] if copies else pitch
        records += [access.slot, access.offset, size, port.group, mode, down, across]
        records += [steps[i] * size, staging.copy_loop(arranged, i, pitch), buffer, pitch, tail]
    for axis in reversed(range(len(outer))):
        records += [outer[axis], *(access.strides[axis] for access in loop.accesses)]
    return records, scratch


def make_job(loop: Loop, threads: int, driver: int) -> Job:
    lanes, cost = costs.shape_of_work(loop.program)
    loop, lanes, flat, modes, *_ = arranged = staging.arrange(loop, lanes, cost)
    program, (*outer, rows, columns) = loop.program, loop.shape
    kernel = _kernel(arranged)

    cost += 100 * sum(mode >= r.STAGED for mode in modes)
    nanoseconds, cut = cost * loop.size // 1000, max(_CUT, lanes)
    threads, batches = costs.share_out(nanoseconds, threads)
    share = ceil_div(loop.size, batches * cut) * cut
    ways, alignment = ways_of(loop, threads), streaming.alignment_of(program)
    # With several places, each turn would stop in the middle of a cache line.
    if alignment < r.CACHE_LINE:
        ways = min(ways, 1)
    height, width = _tile(loop, modes, flat, ways, share, cut)
    stream = ways > 0 and not arranged.short_tails and r.STAGED not in modes[program.inputs :]
    shifted = stream and height > 1 and width < columns and program.group == 1
    across = ceil_div(columns + shifted * r.CACHE_LINE, width)
    tiles = math.prod(outer) * ceil_div(rows, height) * across
    copies = not stream and modes == [r.STAGED, r.DIRECT] and _only_copies(program)
    records, scratch = _port_records(arranged, height, width, copies)

    header = {
        r.JOB_DRIVER: driver,
        r.JOB_KERNEL: kernel.address,
        r.JOB_LANES: lanes,
        r.JOB_GROUP: program.group,
        r.JOB_PORTS: len(modes),
        r.JOB_INPUTS: program.inputs,
        r.JOB_AXES: len(outer),
        r.JOB_ROWS: rows,
        r.JOB_COLUMNS: columns,
        r.JOB_TILE_ROWS: height,
        r.JOB_TILE_COLUMNS: width,
        r.JOB_TILES: tiles,
        r.JOB_TILES_ACROSS: across,
        r.JOB_SHIFTED: shifted,
        r.JOB_BATCH: at_least(share // (height * width), 1),
        r.JOB_FLAT: flat,
        r.JOB_SHORT_TAILS: arranged.short_tails,
        r.JOB_ONE_ROW: rows == 1
        and tiles == 1
        and max(modes) < r.STAGED
        and scratch <= r.STACK_BYTES,
        r.JOB_STREAM: stream,
        r.JOB_ALIGNMENT: alignment,
        r.JOB_WAYS: ways,
        r.JOB_COPIES: copies,
        r.JOB_SCRATCH: scratch,
        r.JOB_THREADS: at_most(threads, tiles),
        r.JOB_NANOSECONDS: nanoseconds,
    }
    return Job([*(header[field] for field in range(r.JOB_HEADER)), *records], kernel.source)
