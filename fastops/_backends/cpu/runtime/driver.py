"""The compiled outer loops: walk a job's tiles, staging what the kernel cannot reach itself."""

from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.intrinsics import (
    c_function,
    call,
    copier,
    copy_bytes,
    on_stack,
    over,
    words,
    zero_bytes,
)
from fastops._backends.cpu.runtime.translator import compiled, unrolled

_allocate, _free = c_function("PyMem_RawMalloc"), c_function("PyMem_RawFree")
_copy8, _copy16, _copy32, _copy64 = (copier(bits) for bits in (8, 16, 32, 64))
_FEW_COLUMNS = 8  # shorter rows are quicker copied down their columns


@compiled
def port_at(job: int, index: int) -> int:
    return job + 8 * (r.JOB_HEADER + index * r.PORT_FIELDS)


@compiled
def _copy_row(dst: int, dst_step: int, src: int, src_step: int, count: int, size: int) -> None:
    if dst_step == size and src_step == size:
        copy_bytes(dst, src, count * size)
    elif size == 1:
        for i in range(count):
            _copy8(dst + i * dst_step, src + i * src_step)
    elif size == 2:
        for i in range(count):
            _copy16(dst + i * dst_step, src + i * src_step)
    elif size == 4:
        for i in range(count):
            _copy32(dst + i * dst_step, src + i * src_step)
    elif size == 8:
        for i in range(count):
            _copy64(dst + i * dst_step, src + i * src_step)
    else:
        for i in range(count):
            copy_bytes(dst + i * dst_step, src + i * src_step, size)


@unrolled
def _stage(at: int, place: int, buffer: int, rows: int, columns: int, inward: bool) -> None:
    """Copy a tile between a port's array and its buffer."""
    port = words(at)
    size = port[r.PORT_SIZE]
    count = -over(-columns, port[r.PORT_GROUP])
    dst, dst_row, dst_step = buffer, port[r.PORT_PITCH], size
    src, src_row, src_step = place, port[r.PORT_ROW_STRIDE], port[r.PORT_STRIDE]
    if not inward:
        dst, dst_row, dst_step, src, src_row, src_step = src, src_row, src_step, dst, dst_row, size
    if port[r.PORT_MOVER]:
        call(port[r.PORT_MOVER], dst, dst_row, dst_step, src, src_row, src_step, rows, count)
        return
    if count < min(rows, _FEW_COLUMNS) and port[r.PORT_MODE] != r.COUNTER:
        dst_row, dst_step, src_row, src_step = dst_step, dst_row, src_step, src_row
        rows, count = count, rows
    for row in range(rows):
        if port[r.PORT_MODE] == r.COUNTER:
            numbers = words(dst + row * dst_row)
            for i in range(count):
                numbers[i] = src + row * src_row + i * src_step
        else:
            _copy_row(dst + row * dst_row, dst_step, src + row * src_row, src_step, count, size)


@compiled
def _run_tails(at: int, starts: int, strides: int, scratch: int, rows: int, columns: int) -> None:
    """Run each row's last, partial vector through the kernel, padded with zeros."""
    job = words(at)
    lanes, ports = job[r.JOB_LANES], job[r.JOB_PORTS]
    whole = columns & -lanes
    padded, pitches = starts + 8 * ports, strides + 8 * ports
    for i in range(ports):
        port = words(port_at(at, i))
        words(padded)[i], words(pitches)[i] = words(starts)[i], words(strides)[i]
        if port[r.PORT_MODE] != r.SPLAT:
            words(padded)[i] = scratch + port[r.PORT_TAIL]
            words(pitches)[i] = over(lanes, port[r.PORT_GROUP]) * port[r.PORT_STEP]
    for i in range(ports):
        if i == job[r.JOB_INPUTS]:
            call(job[r.JOB_KERNEL], rows, 1, 1, padded, pitches, 0)
        port = words(port_at(at, i))
        if port[r.PORT_MODE] == r.SPLAT:
            continue
        skip = over(whole, port[r.PORT_GROUP]) * port[r.PORT_STEP]
        size = over(columns - 1, port[r.PORT_GROUP]) * port[r.PORT_STEP] + port[r.PORT_SIZE] - skip
        for row in range(rows):
            place = words(starts)[i] + row * words(strides)[i] + skip
            buffer = words(padded)[i] + row * words(pitches)[i]
            if i < job[r.JOB_INPUTS]:
                zero_bytes(buffer, words(pitches)[i])
                copy_bytes(buffer, place, size)
            else:
                copy_bytes(place, buffer, size)


@compiled
def _skip(at: int, source: int, target: int, count: int) -> None:
    """Set each port's word in `target` to its word in `source`, plus the bytes of `count` lanes."""
    for i in range(words(at)[r.JOB_PORTS]):
        port = words(port_at(at, i))
        start = words(source)[i] if source else 0
        words(target)[i] = start + over(count, port[r.PORT_GROUP]) * port[r.PORT_STEP]


@compiled
def _safe_to_recompute(at: int, starts: int) -> bool:
    """Whether computing some lanes twice is harmless: not in place, and not within groups."""
    job = words(at)
    for i in range(job[r.JOB_INPUTS], job[r.JOB_PORTS]):
        for j in range(job[r.JOB_INPUTS]):
            if words(starts)[j] == words(starts)[i]:
                return False
    return bool(job[r.JOB_GROUP] == 1)


@compiled
def _lanes_to_alignment(at: int, starts: int, strides: int, rows: int) -> int:
    """The lanes to skip until all outputs are aligned, or -1 if they never are."""
    job, head = words(at), -1
    low = job[r.JOB_ALIGNMENT] - 1
    for i in range(job[r.JOB_INPUTS], job[r.JOB_PORTS]):
        port, start = words(port_at(at, i)), words(starts)[i]
        if port[r.PORT_GROUP] == 1:
            head = over(-start & low, port[r.PORT_SIZE]) if head < 0 else head
            first, apart = start + head * port[r.PORT_SIZE], words(strides)[i] if rows > 1 else 0
            if (first | apart) & low:
                return -1
    return head


@compiled
def _run_staggered(
    at: int, starts: int, strides: int, rows: int, vectors: int, run: int, stream: int
) -> None:
    """Visit the rows in turn, each a run ahead of the last.

    Rows are often a multiple of 4 KiB apart, and a load then waits for the last row's store.
    """
    job = words(at)
    kernel, lanes, ports = job[r.JOB_KERNEL], job[r.JOB_LANES], job[r.JOB_PORTS]
    moved, apart, middle = starts + 8 * ports, strides + 8 * ports, vectors - (rows - 1) * run
    _skip(at, strides, apart, run * lanes)
    for side in range(2):
        for row in range(1 - side, rows - side):
            first = (row * run + middle) * side
            _skip(at, starts, moved, first * lanes)
            for i in range(ports):
                words(moved)[i] += row * words(strides)[i]
            count = vectors - first if side else row * run
            call(kernel, 1, count, count, moved, strides, stream)
        if not side:
            call(kernel, rows, middle, run, starts, apart, stream)


@compiled
def _run_rows(at: int, starts: int, strides: int, scratch: int, rows: int, columns: int) -> None:
    """Run the kernel over rows of any length. `starts` and `strides` have room for a copy."""
    job = words(at)
    kernel, lanes, ways = job[r.JOB_KERNEL], job[r.JOB_LANES], job[r.JOB_WAYS]
    overlap = columns >= lanes and _safe_to_recompute(at, starts)
    moved, apart = starts + 8 * job[r.JOB_PORTS], strides + 8 * job[r.JOB_PORTS]
    if overlap and job[r.JOB_SHORT_TAILS]:
        vectors = -over(-columns, lanes)
        call(kernel, rows, vectors, vectors, starts, strides, vectors * lanes - columns)
        return

    # A store is quicker if it stays within one cache line, and a non-temporal store has to.
    head = _lanes_to_alignment(at, starts, strides, rows)
    if head > 0 and overlap and columns >= r.LONG_RUN // 4:
        call(kernel, rows, -over(-head, lanes), r.CACHE_LINE, starts, strides, 0)
        _skip(at, starts, starts, head)
        columns, head = columns - head, 0
    # An update in place does not stream, since its lines are in the cache already.
    stream = job[r.JOB_STREAM] and head == 0 and (overlap or job[r.JOB_GROUP] > 1)

    # One core reads memory faster from several places in turn, since each gets its own prefetcher.
    vectors, run = over(columns, lanes), max(over(r.CACHE_LINE, lanes), 1)
    if rows == 1 and ways > 1 and columns >= ways * r.LONG_RUN:
        # Places that lie an odd number of runs apart fall in different sets of the cache.
        length = ((vectors // (ways * run) - 1) | 1) * run
        _skip(at, 0, apart, length * lanes)
        call(kernel, ways, length, run, starts, apart, stream)
        _skip(at, starts, starts, ways * length * lanes)
        columns, vectors = columns - ways * length * lanes, vectors - ways * length
    if 1 < rows <= ways and columns >= r.LONG_RUN // 2:
        _run_staggered(at, starts, strides, rows, vectors, run, stream)
    elif vectors:
        call(kernel, rows, vectors, vectors, starts, strides, stream)

    if columns > vectors * lanes and overlap:
        _skip(at, starts, moved, columns - lanes)
        call(kernel, rows, 1, 1, moved, strides, 0)
    elif columns > vectors * lanes:
        for first in range(0, rows, r.TAIL_ROWS):
            _run_tails(at, starts, strides, scratch, min(rows - first, r.TAIL_ROWS), columns)
            for i in range(job[r.JOB_PORTS]):
                words(starts)[i] += r.TAIL_ROWS * words(strides)[i]


@compiled
def _locate(at: int, bases: int, places: int, outer: int, row: int, column: int) -> None:
    """Find the first element of a tile in each port's array."""
    job = words(at)
    ports = job[r.JOB_PORTS]
    for i in range(ports):
        port = words(port_at(at, i))
        across = over(column, port[r.PORT_GROUP]) * port[r.PORT_STRIDE]
        words(places)[i] = words(bases)[i] + row * port[r.PORT_ROW_STRIDE] + across
    for axis in range(job[r.JOB_AXES]):
        record = words(port_at(at, ports) + 8 * axis * (ports + 1))
        for i in range(ports):
            words(places)[i] += outer % record[0] * record[i + 1]
        outer //= record[0]


@compiled
def _run_only_row(at: int, bases: int) -> None:
    job = words(at)
    ports = job[r.JOB_PORTS]
    starts = on_stack(8 * 4 * ports)
    strides = starts + 16 * ports
    for i in range(ports):
        words(starts)[i], words(strides)[i] = words(bases)[i], 0
    _run_rows(at, starts, strides, on_stack(job[r.JOB_SCRATCH]), 1, job[r.JOB_COLUMNS])


@compiled
def run_tiles(at: int, bases: int, first: int, last: int) -> int:
    job = words(at)
    if job[r.JOB_ONE_ROW]:
        _run_only_row(at, bases)
        return 0
    ports, inputs = job[r.JOB_PORTS], job[r.JOB_INPUTS]
    heap = _allocate(job[r.JOB_SCRATCH] + r.CACHE_LINE) if job[r.JOB_SCRATCH] > r.STACK_BYTES else 0
    scratch = heap + -heap % r.CACHE_LINE if heap else on_stack(job[r.JOB_SCRATCH])
    places = on_stack(8 * 6 * ports)
    staged, starts, strides = places + 8 * ports, places + 16 * ports, places + 32 * ports
    across, shift = job[r.JOB_TILES_ACROSS], 0
    if job[r.JOB_SHIFTED]:
        shift = words(bases)[inputs] % r.CACHE_LINE // words(port_at(at, inputs))[r.PORT_SIZE]
    down = -(-job[r.JOB_ROWS] // job[r.JOB_TILE_ROWS])
    staged_rows = 0
    for tile in range(first, last):
        row = tile // across % down * job[r.JOB_TILE_ROWS]
        rows = min(job[r.JOB_TILE_ROWS], job[r.JOB_ROWS] - row)
        edge = tile % across * job[r.JOB_TILE_COLUMNS] - shift
        column = max(edge, 0)
        columns = min(edge + job[r.JOB_TILE_COLUMNS], job[r.JOB_COLUMNS]) - column
        if columns <= 0:
            continue
        _locate(at, bases, places, tile // across // down, row, column)
        if job[r.JOB_COPIES]:
            _stage(port_at(at, 0), words(places)[0], words(places)[1], rows, columns, True)
            continue

        for i in range(ports):
            port, place = words(port_at(at, i)), words(places)[i]
            if port[r.PORT_MODE] < r.STAGED:
                words(starts)[i], words(strides)[i] = place, port[r.PORT_ROW_STRIDE]
            else:
                words(starts)[i] = scratch + port[r.PORT_BUFFER]
                words(strides)[i] = port[r.PORT_PITCH]
                # A broadcast row is the same in every tile, and is staged once.
                if i < inputs and (rows > staged_rows or place != words(staged)[i] or across > 1):
                    _stage(port_at(at, i), place, words(starts)[i], rows, columns, True)
                    words(staged)[i] = place
        staged_rows = rows

        height, width = rows, columns
        if job[r.JOB_FLAT]:
            height, width = 1, rows * columns
        _run_rows(at, starts, strides, scratch, height, width)

        for i in range(inputs, ports):
            port = words(port_at(at, i))
            if port[r.PORT_MODE] == r.STAGED:
                buffer = scratch + port[r.PORT_BUFFER]
                _stage(port_at(at, i), words(places)[i], buffer, rows, columns, False)
    if heap:
        _free(heap)
    return 0
