"""From the bytes of a `.tosa` file to its main block. Field numbers follow Arm's `tosa.fbs`."""

from collections.abc import Callable, Collection
from typing import Any

from fastops._errors import FastopsValueError
from fastops.tosa import _schema
from fastops.tosa._flatbuffer import Buffer, Table
from fastops.tosa._model import Block, Declaration, Operator, require, shown


def _flag(table: Table, field: int) -> bool:
    return bool(table.number(field, "bool"))


def _nan_mode(table: Table, field: int) -> str | None:
    return _schema.NAN_MODES.get(table.number(field, "uint32"))


def _rounding_mode(table: Table, field: int) -> str | None:
    return _schema.ROUNDING_MODES.get(table.number(field, "uint32"))


# How to read each field of an operator's attributes, in the schema's order.
_ATTRIBUTES: dict[str, dict[str, Callable[[Table, int], Any]]] = {
    "ARITHMETIC_RIGHT_SHIFT": {"rounded": _flag},
    "CAST": {"input_unsigned": _flag},
    "CLAMP": {"min_val": Table.data, "max_val": Table.data, "nan_mode": _nan_mode},
    "MAXIMUM": {"nan_mode": _nan_mode},
    "MINIMUM": {"nan_mode": _nan_mode},
    "RESCALE": {
        "scale32": _flag,
        "rounding_mode": _rounding_mode,
        "per_channel": _flag,
        "input_unsigned": _flag,
        "output_unsigned": _flag,
    },
    "TRANSPOSE": {"perms": Table.integers},
}


def read(data: bytes, supported: Collection[str]) -> Block:
    require(data[4:8] == b"TOSA", "this is not a TOSA flatbuffer: it lacks the mark 'TOSA'")
    buffer = Buffer(data)
    graph = buffer.table(0)
    _check_version(graph)
    regions = list(graph.tables(1))
    blocks = [block for region in regions for block in region.tables(1)]
    for named in (*regions, *blocks):
        # The name is unused. Reading it detects a file that was cut short within a final name.
        named.string(0)
    require(blocks, "the file holds no graph")
    # Later blocks are the bodies of control flow. The error names their operators too.
    used = {_name_of(operator) for block in blocks for operator in block.tables(1)}
    if missing := sorted(used.difference(supported)):
        raise FastopsValueError(
            f"the graph uses {', '.join(missing[:100])}, which fastops does not run; it runs"
            " elementwise operators, RESHAPE and TRANSPOSE"
        )
    main = blocks[0]
    declarations = [_tensor(table, buffer) for table in main.tables(2)]
    declarations += map(_shape, main.tables(5))
    operators = list(map(_operator, main.tables(1)))
    return Block(declarations, operators, main.strings(3), main.strings(4))


def _check_version(graph: Table) -> None:
    table = graph.table(0)
    major, minor = (table.number(field, "int32", -1) if table else -1 for field in (0, 1))
    require(
        (major, minor) in _schema.VERSIONS,
        f"the file has TOSA version {major}.{minor}; only 1.0 and 1.1 can be read",
    )
    compatibility = graph.table(3)
    features = compatibility.number(1, "uint64") if compatibility else 0
    require(
        not features & ~_schema.KNOWN_FEATURES,
        f"the file needs features of a later serializer (bits {features:#x})",
    )


def _name_of(operator: Table) -> str:
    code = operator.number(0, "uint32")
    return _schema.OPERATORS.get(code, f"operator {code}")


def _tensor(table: Table, buffer: Buffer) -> Declaration:
    code = table.number(2, "uint32")
    kind = _schema.TYPES.get(code, str(code))
    if table.number(9, "uint32"):
        kind = f"block-scaled {kind}"
    if table.number(4, "bool"):
        kind = f"variable {kind}"
    # A large file keeps its constants after the flatbuffer.
    offset = table.number(7, "uint64")
    data = buffer.span(offset, table.number(8, "uint64")) if offset > 1 else table.data(3)
    shape = None if table.number(5, "bool") else table.integers(1)
    return Declaration(table.string(0), kind, shape, data)


def _shape(table: Table) -> Declaration:
    return Declaration(table.string(0), "SHAPE", (table.number(1, "uint32"),), table.data(2))


def _operator(table: Table) -> Operator:
    name, outputs = _name_of(table), table.strings(4)
    # The attribute union lists its members in the operators' order.
    matches = table.number(1, "uint8") == table.number(0, "uint32")
    fields, attributes = _ATTRIBUTES.get(name, {}), table.table(2) if matches else None
    if attributes is None:
        # CAST had no attributes in version 1.0.
        if fields and name != "CAST":
            raise FastopsValueError(f"{name} for {shown(list(outputs))} lacks its attributes")
        return Operator(name, table.strings(3), outputs, {})
    values = {key: get(attributes, field) for field, (key, get) in enumerate(fields.items())}
    return Operator(name, table.strings(3), outputs, values)
