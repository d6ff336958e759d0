"""The OpenCL C that loads and stores a program's ports, for the skeletons that map and reduce."""

from fastops._backends.opencl import structs
from fastops._backends.opencl.devices import Device
from fastops._backends.opencl.emit import Body, c_type, word_type
from fastops._backends.opencl.geometry import Variant
from fastops._ir.program import Instruction, Port


class Operand:
    """The C that moves one part of one port."""

    # Whether a short vector is loaded as words too, rather than lane by lane.
    loads_short_words = False

    def __init__(self, index: int, port: Port, variant: Variant, part: int, device: Device) -> None:
        self.index, self.port, self.addressing = index, port, variant.addressings[index]
        self.width, self.part, self.device = variant.width, part, device
        self._crosses_rows = variant.crosses_rows
        self.kind = "" if port.role == "struct" else c_type(port.lane)
        self.start = f"data{index} + layout->base[{index}]"
        self.position, self.count = f"position[{part}]", f"count[{part}]"
        # The elements in memory of one vector.
        self.elements = variant.width // port.group if port.role == "packed" else variant.width
        self.name = f"in{index}_{part}"
        # Memory that is shared with the host may start within a word.
        self._has_words = not (device.is_cpu or device.shares_memory or variant.misaligned)
        # Bytes are not loaded as words, since NVIDIA's compiler has given them a wrong sign that
        # way.
        narrow = port.role == "array" and port.lane.size == 2
        contiguous = self.addressing.mode in ("dense", "row")
        self.as_words = self._has_words and narrow and contiguous

    def _offset(self, position: str) -> str:
        if self.addressing.mode in ("dense", "stream"):
            return f"({position}) * {self.port.lane.size}"
        return f"offset_of(layout, {self.index}, {position}, {self.port.group})"

    def _mode(self, whole: bool) -> str:
        """The addressing mode for one vector. One that may cross a row's end goes lane by lane."""
        mode = self.addressing.mode
        if self._crosses_rows and not whole and mode in ("row", "splat", "strided"):
            return "lanes"
        return mode

    def _move_at_once(self, verb: str, vector: str, place: str) -> str | None:
        """Moves a whole contiguous vector, if the device has a better way than lane by lane."""
        size, shape = self.elements * self.port.lane.size, f"{self.kind}, {self.elements}"
        own, words = f"{self.kind}{self.elements}", word_type(size)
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
        if verb == "SCATTER" and self._has_words and self.device.exchanges and 4 <= size <= 32:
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
        name = self.name
        if self.as_words:
            return f"DECLARE_WORDS({self.kind}, {name})"
        if self.port.role == "table":
            return f"global uchar *{name} = {self.start};"
        if self.port.role == "struct":
            count, group = -(-self.width // self.port.group), self.port.group
            found = f"FIND_STRUCTS({name}, {self.start}, {self.index}, {self.part}, {group})"
            return f"global uchar *{name}[{count}]; {found}"
        return f"V({self.kind}) {name};"

    def _load_words(self, whole: bool) -> str:
        kind, name = self.kind, self.name
        if not (whole or self.loads_short_words):
            gather = self._move("GATHER", "some", whole)
            return f"{{ V({kind}) some; {gather} KEEP_AS_WORDS({kind}, {name}, some) }}"
        place = f"{self.start} + {self._offset(self.position)}"
        if whole and self.addressing.aligned:
            chunk = word_type(min(self.width * self.port.lane.size, 16))
            return f"LOAD_ALIGNED_WORDS({kind}, {name}, {chunk}, {place})"
        count = "WIDTH" if whole else self.count
        return f"LOAD_WORDS({kind}, {name}, {place}, {count})"

    def unpacking(self) -> str:
        """What must follow the loads of all inputs, before this input can be used."""
        return f"UNPACK_WORDS({self.kind}, {self.name})" if self.as_words else ""

    def load(self, whole: bool) -> str:
        name, base = self.name, f"layout->base[{self.index}]"
        if self.as_words:
            return self._load_words(whole)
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
            # A GPU has only 32-bit registers, and its units for multiply-add are otherwise idle
            # here.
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
