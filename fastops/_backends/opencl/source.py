"""Puts a program's body, loads and stores into the skeleton in cl/."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template

from fastops._backends.opencl import structs
from fastops._backends.opencl.devices import Device
from fastops._backends.opencl.emit import Body, c_type
from fastops._backends.opencl.geometry import Addressing, Variant, whole_blocks
from fastops._ir.program import Instruction, Port, Program


@cache
def _read(name: str) -> str:
    installed = files("fastops") / "_cl"
    folder = installed if installed.is_dir() else Path(__file__).parents[3] / "cl"
    return (folder / name).read_text(encoding="utf-8")


def takes_buffer(port: Port, addressing: Addressing) -> bool:
    return addressing.mode != "value" and port.role != "counter"


class Operand:
    """The C that moves one part of one port."""

    def __init__(self, index: int, port: Port, variant: Variant, part: int, device: Device) -> None:
        self.index, self.port, self.addressing = index, port, variant.addressings[index]
        self.width, self.part, self.device = variant.width, part, device
        self._crosses_rows, self._misaligned = variant.crosses_rows, variant.misaligned
        self.kind = "" if port.role == "struct" else c_type(port.lane)
        self.start = f"data{index} + layout->base[{index}]"
        self.position, self.count = f"position[{part}]", f"count[{part}]"
        # The elements in memory of one vector.
        self.elements = variant.width // port.group if port.role == "packed" else variant.width

    def _offset(self, position: str) -> str:
        if self.addressing.mode in ("dense", "stream"):
            return f"({position}) * {self.port.lane.size}"
        return f"offset_of(layout, {self.index}, {position}, {self.port.group})"

    def _mode(self, whole: bool) -> str:
        """A vector that is not whole may cross the end of a row, where the variant allows that."""
        mode = self.addressing.mode
        if self._crosses_rows and not whole and mode in ("row", "splat", "strided"):
            return "lanes"
        return mode

    def _move_at_once(self, verb: str, vector: str, place: str) -> str | None:
        """Moves a whole contiguous vector, if the device has a better way than lane by lane."""
        size, shape = self.elements * self.port.lane.size, f"{self.kind}, {self.elements}"
        own, words = f"{self.kind}{self.elements}", f"uint{size // 4}" if size > 4 else "uint"
        if self.addressing.mode == "stream":
            return f"STREAM({shape}, {vector}, {place});"
        if self.addressing.aligned:
            unit = own if self.port.lane.size >= 4 or size < 4 else words
            if verb == "GATHER":
                return f"{vector} = as_{own}(ALIGNED({unit}, {place}));"
            return f"ALIGNED({unit}, {place}) = as_{unit}({vector});"
        if self.device.is_cpu:
            memory = f"LOOSE({shape}, {place})"
            move = f"{vector} = {memory};" if verb == "GATHER" else f"{memory} = {vector};"
            return f"{move} FETCH_AHEAD({place}, {size})"
        if self._misaligned or self.device.shares_memory or size < 4:
            return None
        if verb == "GATHER" and self.port.lane.size < 4:
            return f"LOAD_WORDS({shape}, {vector}, {place})"
        if verb == "SCATTER" and self.device.exchanges and size <= 32:
            return f"STORE_WITH_NEIGHBOUR({shape}, {words}, {vector}, {place})"
        return None

    def _move(self, verb: str, vector: str, whole: bool) -> str:
        """GATHER into, or SCATTER from, a vector of the port's elements."""
        mode, group = self._mode(whole), self.port.group
        place = f"{self.start} + {self._offset(self.position)}"
        if mode == "lanes":
            place = f"{self.start} + {self._offset(f'{self.position} + i * {group}')}"
        elif mode == "strided":
            place += f" + i * layout->strides[{self.index}][RANK - 1]"
        elif whole and (move := self._move_at_once(verb, vector, place)):
            return move
        else:
            place += f" + i * {self.port.lane.size}"
        count = self.elements if whole else f"({self.count} + {group - 1}) / {group}"
        return f"{verb}({self.kind}, {self.elements}, {vector}, {place}, {count})"

    def declaration(self) -> str:
        name = f"in{self.index}_{self.part}"
        if self.port.role == "table":
            return f"global uchar *{name} = {self.start};"
        if self.port.role == "struct":
            count, group = -(-self.width // self.port.group), self.port.group
            found = f"FIND_STRUCTS({name}, {self.start}, {self.index}, {self.part}, {group})"
            return f"global uchar *{name}[{count}]; {found}"
        return f"V({self.kind}) {name};"

    def load(self, whole: bool) -> str:
        name, base = f"in{self.index}_{self.part}", f"layout->base[{self.index}]"
        if self.port.role in ("table", "struct"):
            return ""
        if self.port.role == "counter":
            return f"COUNT({name}, {base} + {self._offset(f'{self.position} + i')})"
        if self.addressing.mode == "value":
            return f"{name} = (V({self.kind}))(({self.kind}){base});"
        if self._mode(whole) == "splat":
            element = f"ONE({self.kind}, {self.start} + {self._offset(self.position)})"
            guarded = element if whole else f"({self.kind})({self.count} ? {element} : 0)"
            return f"{name} = (V({self.kind}))({guarded});"
        if self.port.role != "packed":
            return self._move("GATHER", name, whole)
        count = self.elements
        steps = [f"uchar{count} x{count};", self._move("GATHER", f"x{count}", whole)]
        for bits in (4, 2, 1)[: self.port.group.bit_length() - 1]:
            steps.append(
                f"uchar{2 * count} x{2 * count}; SPLIT_FIELDS(x{2 * count}, x{count}, {bits});"
            )
            count *= 2
        return f"{{ {' '.join(steps)} {name} = x{count}; }}"

    def store(self, body: Body, result: Instruction, whole: bool) -> str:
        group, value = self.port.group, body.name(result, self.part)
        if self.port.role == "struct":
            fields = [
                (body.name(x, self.part), c_type(x.lane), x.lane.size, offsets)
                for x, offsets in zip(result.args, result.attr, strict=True)
            ]
            address = f"{self.start} + {self._offset(f'{self.position} + i')}"
            return structs.store(self.port, address, fields, self.part)
        if self.port.role == "packed" and self.elements >= 4 and not self.device.is_cpu:
            # A GPU has only words, and multiplies and adds them on units that are idle here.
            words, count = f"TO(uint, {value})", self.width
            steps = []
            while count > self.elements // 4:
                factor = 1 << (8 // group * self.width // count)
                steps.append(f"uint{count} w{count} = {words};")
                words, count = f"w{count}.even + w{count}.odd * {factor}u", count // 2
            steps.append(f"uchar{self.elements} x = as_uchar{self.elements}({words});")
            return f"{{ {' '.join(steps)} {self._move('SCATTER', 'x', whole)} }}"
        if self.port.role == "packed":
            count = self.width
            steps = [f"uchar{count} x{count} = {value};"]
            for bits in (1, 2, 4)[4 - group.bit_length() :]:
                steps.append(f"uchar{count // 2} x{count // 2} = JOIN_FIELDS(x{count}, {bits});")
                count //= 2
            return f"{{ {' '.join(steps)} {self._move('SCATTER', f'x{count}', whole)} }}"
        if group == 1:
            return self._move("SCATTER", value, whole)
        element = f"ONE({self.kind}, {self.start} + {self._offset(self.position)})"
        return f"if ({self.count} && {self.position} % {group} == 0) {element} = {value}.s0;"


def private_bytes(program: Program, device: Device, variant: Variant) -> int:
    """At most the size of a work-item's `LANES` arrays, each of which starts on a cache line."""
    sizes = []
    for port, addressing in zip(program.ports, variant.addressings, strict=True):
        size = 8 if port.role == "struct" else port.lane.size  # a struct stays where it is
        sizes += [size] * (2 if addressing.mode in ("strided", "lanes") else 1)
    for step in program.listing(device.features).walk():
        if step.op in ("fmod", "look_up"):
            sizes += [step.lane.size] * 2
        elif step.op in ("field", "array", "struct"):
            sizes += [4] * len(step.args)
    return variant.parts * sum(max(size * variant.width, 64) for size in sizes)


def kernel_source(program: Program, device: Device, variant: Variant) -> str:
    listing = program.listing(device.features)
    body = Body(device, variant.width, variant.parts, variant.uniform_ports, program.ports)
    body.write(listing.instructions)
    parts = range(variant.parts)
    read = sorted(step.attr for step in listing.walk() if step.op == "input")
    inputs = [
        Operand(i, program.ports[i], variant, part, device)
        for part in parts
        for i in dict.fromkeys(read)
    ]
    outputs = [
        (Operand(i, program.ports[i], variant, part, device), result)
        for part in parts
        for i, result in enumerate(listing.results, program.inputs)
    ]
    macros: dict[str, int | str] = {
        "SIDE_BY_SIDE": int(whole_blocks(program, device)),
        "EXCHANGES": int(program.block > 1 and device.exchanges),
        "CROSSES_ROWS": int(variant.crosses_rows),
    }
    if variant.tile:
        macros |= {"TILE_ROWS": variant.tile.rows, "TILE_VECTORS": variant.tile.vectors}
    first, _ = outputs[0]
    if first.addressing.mode == "stream":
        macros |= {"STREAMED_START": first.start, "STREAMED_SIZE": first.port.lane.size}
    inner = "\n        ".join
    return whole_source(
        "map.cl",
        program,
        device,
        variant,
        macros,
        declarations="\n    ".join(operand.declaration() for operand in inputs),
        whole_loads=inner(operand.load(True) for operand in inputs),
        partial_loads=inner(operand.load(False) for operand in inputs),
        body="\n    ".join(body.lines),
        whole_stores=inner(operand.store(body, value, True) for operand, value in outputs),
        partial_stores=inner(operand.store(body, value, False) for operand, value in outputs),
    )


def whole_source(
    skeleton: str,
    program: Program,
    device: Device,
    variant: Variant,
    own_macros: Mapping[str, int | str],
    **gaps: str,
) -> str:
    """A skeleton with its gaps filled, after the macros and helpers that it needs."""
    pairs = enumerate(zip(program.ports, variant.addressings, strict=True))
    parameters = ", ".join(f"global uchar *data{i}" for i, pair in pairs if takes_buffer(*pair))
    macros = {
        "WIDTH": variant.width,
        "PARTS": variant.parts,
        "RANK": variant.rank,
        "PORTS": len(program.ports),
        "PADDED": int(variant.padded),
        "MISALIGNED": int(variant.misaligned),
        "LAYOUT_BY_VALUE": int(variant.by_value),
        "LAYOUT_SPACE": "private" if variant.by_value else "global",
        **({"CPU_DEVICE": 1} if device.is_pocl_cpu else {}),
        **own_macros,
    }
    ops = {step.op for step in program.listing(device.features).walk()}
    helpers = ["vectors.cl", "access.cl"]
    if variant.tile:
        helpers.append("tiles.cl")
    if "ptx" in device.features:
        helpers.append("nvidia.cl")
    if not device.is_cpu:
        helpers.append("unaligned.cl")
    if ops & {"field", "exchange"}:
        helpers.append("structs.cl")
    if "fmod" in ops:
        helpers.append("fmod.cl")
    defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    filled = Template(_read(skeleton)).substitute(gaps, parameters=parameters)
    return "\n".join([defines, *map(_read, helpers), filled])
