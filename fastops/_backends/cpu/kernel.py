"""The loop around a program's instructions: an LLVM function over rows of whole vectors.

    void entry(i64 rows, i64 vectors, i64 run, ptr addresses, ptr row_strides, i64 stream)

It visits the rows in turn, `run` vectors at a time. Each port has a step along a row: 1 if it
is contiguous, 0 if it is constant, and 2 to 4 for one channel of interleaved input. Everything else
(tails, other strides, short rows) is the driver's job, so one kernel serves most layouts.

A kernel for `short_tails` never streams. Its last argument is by how many lanes the last vector of
each row overlaps the one before it.
"""

from collections.abc import Sequence

from fastops._backends.cpu import channels, streaming, structs, target, vectors
from fastops._backends.cpu.emit import Writer
from fastops._backends.cpu.runtime.records import CACHE_LINE
from fastops._ir.program import Instruction, Port, Program

PREFETCH_BYTES = 2048
_SIGNATURE = "i64 %rows, i64 %vectors, i64 %run, ptr %addresses, ptr %strides, i64 %stream"
_ENTRY = f"define void @entry({_SIGNATURE}) nounwind {{"


def vector_bytes(port: Port, lanes: int) -> int:
    return lanes // port.group * port.lane.size


def _word(out: Writer, kind: str, array: str, index: int) -> str:
    place = out.let(f"getelementptr i64, ptr {array}, i64 {index}")
    return out.let(f"load {kind}, ptr {place}")


def _prefetch(out: Writer, address: str, size: int) -> None:
    """Prefetch ahead of `address`, as the hardware's prefetcher stops at each page's end."""
    out.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
    for line in range(0, size, CACHE_LINE):
        ahead = out.let(f"getelementptr i8, ptr {address}, i64 {PREFETCH_BYTES + line}")
        out.do(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1)")


def _store(out: Writer, outputs: list[tuple[Port, str, str]], alignment: int) -> None:
    """Store the outputs. With `stream`, those of one element a lane bypass the caches.

    The driver sets `stream` only when those outputs are aligned.
    """
    stored = [(port, out.narrow(port, value), address) for port, value, address in outputs]
    label = out.fresh("store")
    out.do(f"br i1 %streaming, label %{label}.streamed, label %{label}.plain")
    for name in ("streamed", "plain"):
        out.label(f"{label}.{name}")
        for port, value, address in stored:
            count = out.lanes // port.group
            if name == "streamed" and port.group == 1:
                streaming.store(out, port.lane, count, value, address, alignment)
            else:
                out.do(f"store {out.vector(port.lane, count)} {value}, ptr {address}, align 1")
            if name == "plain" and target.streams_slowly():
                _prefetch(out, address, vector_bytes(port, out.lanes))
        out.do(f"br label %{label}.end")
    out.label(f"{label}.end")


def _close_loop(out: Writer, loop: str, counter: str, step: str, end: str, after: str) -> None:
    out.label(f"{loop}.end")
    out.do(f"{counter}.next = add nuw nsw i64 {counter}, {step}")
    more = out.let(f"icmp slt i64 {counter}.next, {end}")
    out.do(f"br i1 {more}, label %{loop}, label %{after}, !llvm.loop !1")


def _for_short_rows(body: list[str]) -> list[str]:
    """An entry that takes each row in one run, and unrolls rows of two or three vectors."""
    lines = [f"define internal void @rows({_SIGNATURE}) alwaysinline nounwind {{", *body, "}"]
    lines += [_ENTRY, "switch i64 %vectors, label %any [i64 2, label %two i64 3, label %three]"]
    for label, count in (("two", "2"), ("three", "3"), ("any", "%vectors")):
        arguments = _SIGNATURE.replace("%vectors", count).replace("%run", count)
        lines += [f"{label}:", f"call void @rows({arguments})", "ret void"]
    return [*lines, "}"]


def kernel_source(program: Program, lanes: int, steps: tuple[int, ...], short_tails: bool) -> str:
    listing, ports, out = program.listing(target.features()), program.ports, Writer(lanes)
    reads = {step.attr: step for step in listing.walk() if step.op == "input"}
    splats = {i for i, step in enumerate(steps) if step == 0}
    spans = [vector_bytes(port, lanes) * step for port, step in zip(ports, steps, strict=True)]

    out.label("entry")
    starts = [_word(out, "ptr", "%addresses", i) for i in range(len(ports))]
    strides = [_word(out, "i64", "%strides", i) for i in range(len(ports))]
    out.do(f"%streaming = icmp ne i64 {0 if short_tails else '%stream'}, 0")
    if short_tails:
        end = out.let(f"mul i64 {out.let('sub i64 %vectors, 1')}, {lanes}")
        out.do(f"%final = sub i64 {end}, %stream")
    out.do("br label %turn")

    out.label("turn")
    out.do("%first = phi i64 [0, %entry], [%first.next, %turn.end]")
    out.do("%limit = add i64 %first, %run")
    out.do("%cut = icmp slt i64 %vectors, %limit")
    out.do("%last = select i1 %cut, i64 %vectors, i64 %limit")
    out.do("br label %row")

    out.label("row")
    out.do("%r = phi i64 [0, %turn], [%r.next, %row.end]")
    rows = [
        out.let(f"getelementptr i8, ptr {start}, i64 {out.let(f'mul i64 %r, {stride}')}")
        for start, stride in zip(starts, strides, strict=True)
    ]
    for i in sorted(splats & reads.keys()):
        out.load(reads[i].name, ports[i], rows[i], splat=True)
    out.do("br label %body")

    out.label("body")
    out.do("%i = phi i64 [%first, %row], [%i.next, %body.end]")
    index, unit = "%i", 1
    if short_tails:
        out.declarations["declare i64 @llvm.smin.i64(i64, i64)"] = None
        column = out.let(f"mul i64 %i, {lanes}")
        index, unit = out.let(f"call i64 @llvm.smin.i64(i64 {column}, i64 %final)"), lanes
    places = [
        out.let(f"getelementptr [{span // unit} x i8], ptr {row}, i64 {index}")
        for span, row in zip(spans, rows, strict=True)
    ]
    streamed = [reads[i] for i in sorted(reads.keys() - splats)]

    def place_of(port: int) -> str:
        """The address, in this port, of the lanes that the writer is set to."""
        if not out.first:
            return places[port]
        return vectors.at(out, places[port], vector_bytes(ports[port], out.first))

    def load(step: Instruction) -> None:
        i, place = step.attr, place_of(step.attr)
        if steps[i] > 1:
            channels.load(out, listing, step, place, steps[i])
        else:
            out.load(step.name, ports[i], place, splat=False)
        _prefetch(out, place, vector_bytes(ports[i], out.lanes) * steps[i])

    def compute(instructions: Sequence[Instruction]) -> None:
        out.run(instructions)
        outputs = []
        for i, result in enumerate(listing.results, program.inputs):
            if ports[i].role == "struct":
                structs.store(out, ports[i], result, place_of(i))
            else:
                outputs.append((ports[i], out.get(result), place_of(i)))
        _store(out, outputs, streaming.alignment_of(program))

    if structs.runs_in_slices(program):
        for instructions in structs.in_slices(out, ports, streamed, listing.instructions, load):
            compute(instructions)
    else:
        for step in streamed:
            load(step)
        compute(listing.instructions)
    out.do("br label %body.end")

    _close_loop(out, "body", "%i", "1", "%last", "row.end")
    _close_loop(out, "row", "%r", "1", "%rows", "turn.end")
    _close_loop(out, "turn", "%first", "%run", "%vectors", "done")
    out.label("done")
    out.do("ret void")
    if short_tails:
        functions, unrolling = _for_short_rows(out.lines), "runtime.disable"
    else:
        functions, unrolling = [_ENTRY, *out.lines, "}"], "disable"
    metadata = ["!0 = !{i32 1}", f'!1 = distinct !{{!1, !{{!"llvm.loop.unroll.{unrolling}"}}}}']
    return "\n".join([*functions, *out.declarations, *metadata])
