"""What all kernels that walk rows share: their job's record, their scratch memory and their tiles.

Such a kernel is its own driver, which the thread pool calls:

    void entry(ptr job, ptr bases, i64 first_tile, i64 last_tile)

The record has the usual header and ports, then the kernel's own fields, and then each outer axis
as its length and a stride for each port.
"""

from collections.abc import Mapping, Sequence

from fastops._backends.cpu.rows.writer import RowWriter, Word
from fastops._backends.cpu.runtime import records as r
from fastops._ir.loop import Loop


def job_record(loop: Loop, header: Mapping[int, int], own: Sequence[int]) -> list[int]:
    """The record of a row kernel's job. `header` has the fields that the loop does not give."""
    *outer, rows, length = loop.shape
    shape = {r.JOB_AXES: len(outer), r.JOB_ROWS: rows, r.JOB_COLUMNS: length}
    fields = {r.JOB_PORTS: len(loop.accesses), **shape, **header}
    record = [fields.get(field, 0) for field in range(r.JOB_HEADER)]
    for slot, offset, strides in loop.accesses:
        fields = {r.PORT_SLOT: slot, r.PORT_OFFSET: offset}
        fields |= {r.PORT_ROW_STRIDE: strides[-2], r.PORT_STRIDE: strides[-1]}
        record += [fields.get(field, 0) for field in range(r.PORT_FIELDS)]
    record += own
    for axis in reversed(range(len(outer))):
        record += outer[axis], *(access.strides[axis] for access in loop.accesses)
    return record


class Frame:
    """A kernel's outline. The constructor writes the kernel's start, and `source` writes its end.

    For each port, `down` is the stride from row to row, and `along` the stride within a row.
    """

    def __init__(self, out: RowWriter, ports: int, own_fields: int) -> None:
        self._out, self._ports = out, range(ports)
        self._own = r.JOB_HEADER + ports * r.PORT_FIELDS
        self._axes = self._own + own_fields
        out.label("entry")
        self.down, self.along = (
            [self._field(r.JOB_HEADER + i * r.PORT_FIELDS + field) for i in self._ports]
            for field in (r.PORT_ROW_STRIDE, r.PORT_STRIDE)
        )
        self.bases = [self._field(i, "%bases", "ptr") for i in self._ports]
        self.length, self.height = self._field(r.JOB_COLUMNS), self._field(r.JOB_TILE_ROWS)
        self.stream = out.word("icmp ne", self._field(r.JOB_STREAM), 0)
        self.scratch = self._take_scratch()

    def _field(self, index: Word, record: str = "%job", kind: str = "i64") -> str:
        return self._out.take(kind, self._out.at(record, index, 8))

    def own(self, field: int) -> str:
        """Load one of the kernel's own fields from the job's record."""
        return self._field(self._own + field)

    def _take_scratch(self) -> str:
        """Memory that starts on a cache line: on the stack if it is small, else on the heap."""
        out = self._out
        size = out.word("add", self._field(r.JOB_SCRATCH), r.CACHE_LINE)
        found = out.variable("ptr", "null")
        with out.when(out.word("icmp sgt", size, r.STACK_BYTES)):
            out.put("ptr", out.call("ptr", "PyMem_RawMalloc", f"i64 {size}"), found)
        self._heap = out.take("ptr", found)
        none = out.let(f"icmp eq ptr {self._heap}, null")
        stack = out.let(f"alloca i8, i64 {out.let(f'select i1 {none}, i64 {size}, i64 0')}")
        memory = out.let(f"select i1 {none}, ptr {stack}, ptr {self._heap}")
        odd = out.word("sub", 0, out.let(f"ptrtoint ptr {memory} to i64"))
        return out.at(memory, out.word("and", odd, r.CACHE_LINE - 1))

    def locate(self, tile: str) -> None:
        """Count a tile's `rows`, and find its first element in each port."""
        out, rows = self._out, self._field(r.JOB_ROWS)
        tiles = self._field(r.JOB_TILES_ACROSS)
        row = out.word("mul", out.word("urem", tile, tiles), self.height)
        self.rows = out.word("smin", self.height, out.word("sub", rows, row))
        starts = [
            out.variable("ptr", out.at(self.bases[i], row, self.down[i])) for i in self._ports
        ]
        outer = out.variable("i64", out.word("udiv", tile, tiles))
        with out.loop(0, self._field(r.JOB_AXES)) as axis:
            record = out.at(out.at("%job", self._axes, 8), axis, 8 * (len(starts) + 1))
            length, rest = self._field(0, record), out.take("i64", outer)
            index = out.word("urem", rest, length)
            out.put("i64", out.word("udiv", rest, length), outer)
            for i, start in enumerate(starts):
                moved = out.at(out.take("ptr", start), index, self._field(i + 1, record))
                out.put("ptr", moved, start)
        self._starts = [out.take("ptr", start) for start in starts]

    def address(self, port: int, row: Word, index: Word) -> str:
        """The address of an element in the tile that was located last."""
        out = self._out
        return out.at(out.at(self._starts[port], row, self.down[port]), index, self.along[port])

    def source(self) -> str:
        out = self._out
        with out.when(out.let(f"icmp ne ptr {self._heap}, null")):
            out.call("void", "PyMem_RawFree", f"ptr {self._heap}")
        out.do("ret void")
        return out.module("ptr noalias readonly %job, ptr %bases, i64 %first, i64 %last")
