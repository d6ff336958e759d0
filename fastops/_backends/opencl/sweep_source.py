"""Writes a sweep's parts as C functions, for the skeletons cl/scan.cl and cl/window.cl."""

from collections.abc import Sequence

from fastops._backends.opencl.devices import Device
from fastops._backends.opencl.emit import Body, c_type
from fastops._backends.opencl.geometry import Rows, Variant
from fastops._backends.opencl.source import read_cl, takes_buffer, whole_source
from fastops._backends.opencl.sweep_geometry import LEVELS_OF_HUGE_ROWS, struct_bytes
from fastops._ir.program import Program
from fastops._ir.sweeps import BLOCK, MOST_REACH, Given, Sweep
from fastops._ir.values import Lane

_MOST_UNROLLED = 300  # instructions; sixteen copies of more would take long to compile
_AT = "ARRAYS, uint row, Index index"


def _struct(name: str, lanes: Sequence[Lane]) -> str:
    fields = " ".join(f"{c_type(lane)} part{i};" for i, lane in enumerate(lanes))
    return f"typedef struct {{ {fields} }} {name};"


def _fields(name: str, lanes: Sequence[Lane]) -> list[str]:
    return [f"{name}.part{i}" for i in range(len(lanes))]


class _Functions:
    def __init__(self, sweep: Sweep, device: Device, variant: Variant) -> None:
        self._sweep, self._device, self._variant = sweep, device, variant

    def _offset(self, port: int) -> str:
        base, mode = f"layout->base[{port}]", self._variant.addressings[port].mode
        if mode in ("value", "splat"):
            return base
        step = self._sweep.ports[port].lane.size if mode == "row" else f"layout->steps[{port}]"
        return f"{base} + offset_of(layout, {port}, row, 1) + (long)index * {step}"

    def _element(self, port: int) -> str:
        own = self._sweep.ports[port]
        if not takes_buffer(own, self._variant.addressings[port]):
            return f"({c_type(own.lane)})({self._offset(port)})"
        return f"ONE({c_type(own.lane)}, data{port} + {self._offset(port)})"

    def _body(self, part: Program, given: Sequence[str]) -> tuple[list[str], list[str]]:
        """The statements of a part, and the expressions of its results."""
        body = Body(self._device, self._variant.width, 1, set(range(part.inputs)), part.ports)
        listing = part.listing(self._device.features)
        for i in sorted({step.attr for step in listing.walk() if step.op == "input"}):
            source, kind = part.sources[i], c_type(part.ports[i].lane)
            if part.ports[i].role == "table":
                body.lines.append(f"global uchar *in{i}_0 = data{source} + layout->base[{source}];")
            else:
                x = given[source.place] if isinstance(source, Given) else self._element(source)
                body.lines.append(f"const V({kind}) in{i}_0 = (V({kind}))({x});")
        body.write(listing.instructions)
        return body.lines, [f"({body.name(result, 0)}).s0" for result in listing.results]

    def function(self, head: str, part: Program, given: Sequence[str] = ()) -> str:
        """`head` starts with the struct that the function returns, or with void for the outputs."""
        lines, results = self._body(part, given)
        returned = head.split()[0]
        if returned == "void":
            outputs = enumerate(results, self._sweep.inputs)
            lines += [f"{self._element(port)} = {result};" for port, result in outputs]
        else:
            lines += f"const {returned} made = {{{', '.join(results)}}};", "return made;"
        return "\n    ".join([f"static inline {head}\n{{", *lines]) + "\n}"


def _functions(sweep: Sweep, device: Device, variant: Variant) -> list[str]:
    function, lanes = _Functions(sweep, device, variant).function, sweep.state_lanes
    a, b, results = _fields("a", lanes), _fields("b", lanes), sweep.result_lanes
    found = [
        _struct("State", lanes),
        "typedef State Terms;" if sweep.is_tree else _struct("Terms", sweep.term_lanes),
        _struct("Results", results),
        function("State empty(void)", sweep.empty),
        function("State merge(State a, State b)", sweep.merge, a + b),
        function("Results finish(ARRAYS, State a)", sweep.finish, a),
        function(f"Terms terms_at({_AT})", sweep.before),
        function(f"void write_at({_AT}, Results a)", sweep.after, _fields("a", results)),
    ]
    if sweep.carries:
        found.append(function(f"State carried_at({_AT})", sweep.carried))
    if not sweep.is_tree:
        terms = _fields("b", sweep.term_lanes)
        found.append(function("State add_terms(State a, Terms b)", sweep.add, a + terms))
        found.append(function("Terms padding(void)", sweep.padding))
    return found


def sweep_source(sweep: Sweep, device: Device, variant: Variant, rows: Rows) -> str:
    steps = sum(1 for _ in sweep.listing(device.features).walk())
    macros: dict[str, int | str] = {
        "ACROSS": int(rows.across),
        "TEAM": rows.team,
        "TEAM_BITS": rows.team.bit_length() - 1,
        "LEVELS": rows.depth,
        "Index": "long" if rows.depth == LEVELS_OF_HUGE_ROWS else "int",
        "RUN": sweep.run,
        "TOTALS": int(not sweep.writes_each),
        "ORDERED": int(sweep.ordered),
        "CARRIES": int(sweep.carries),
        "UNROLLED": int(not device.is_cpu and steps <= _MOST_UNROLLED),
    }
    if sweep.kind == "window":
        gap = f"(Index)layout->base[{sweep.gap}]" if sweep.carries else 0
        macros |= {"MOST_REACH": MOST_REACH, "REACH": f"layout->base[{sweep.reach}]", "GAP": gap}
    pairs = enumerate(zip(sweep.ports, variant.addressings, strict=True))
    return whole_source(
        "sweep.cl",
        sweep,
        device,
        variant,
        macros,
        arguments=", ".join(f"data{i}" for i, pair in pairs if takes_buffer(*pair)),
        functions="\n\n".join(_functions(sweep, device, variant)),
        kernel=read_cl("scan.cl" if sweep.is_tree else "window.cl"),
    )


def sweep_private_bytes(sweep: Sweep, rows: Rows) -> int:
    """An upper bound on the bytes of a work-item's arrays of states and results."""
    state, results = struct_bytes(sweep.state_lanes), struct_bytes(sweep.result_lanes)
    return (rows.depth + BLOCK + 8) * state + BLOCK * results
