"""Checks how a block's tensors are wired, and lowers its operators to steps in running order."""

import math
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from fastops._errors import FastopsValueError
from fastops._formats.scalars import INT64
from fastops.tosa._model import (
    Block,
    Computation,
    Declaration,
    Operator,
    TosaTensor,
    require,
    shown,
)
from fastops.tosa._operators import RULES
from fastops.tosa._schema import TYPE_FORMATS

_CONSTANTS = ("CONST", "CONST_SHAPE")
_ALIASES = ("IDENTITY", "RESHAPE")  # the same elements in the same order, so nothing to compute
SUPPORTED = frozenset([*RULES, *_CONSTANTS])
_MAX_RANK = 32
_MAX_BYTES = 1 << 36


class Lowered(NamedTuple):
    inputs: list[TosaTensor]
    steps: list[Computation]
    # Each output, and the tensor that holds its elements.
    outputs: list[tuple[TosaTensor, TosaTensor]]


def lower(block: Block) -> Lowered:
    declared: dict[str, Declaration] = {}
    for declaration in block.declarations:
        require(declaration.name not in declared, f"{shown(declaration.name)} is declared twice")
        declared[declaration.name] = declaration
    operators = _in_order(block, declared)
    tensors = {name: _tensor(declared[name]) for name in block.inputs}
    steps: list[Computation] = []
    holders: dict[TosaTensor, TosaTensor] = {}
    for operator in operators:
        (name,) = operator.outputs
        operands = [tensors[operand] for operand in operator.inputs]
        try:
            if operator.name in _CONSTANTS:
                require(not operands, "it takes no operands")
                tensors[name] = _constant(declared[name], operator.name == "CONST_SHAPE")
                continue
            step = _step(operator, _tensor(declared[name]), operands)
        except FastopsValueError as error:
            raise FastopsValueError(f"{operator.name} for {shown(name)}: {error}") from None
        reads = [read._replace(tensor=holders.get(read.tensor, read.tensor)) for read in step.reads]
        if operator.name in _ALIASES:
            # The bounds stay known, so that the operators that read it can check them.
            tensors[name] = replace(step.result, bounds=operands[0].bounds)
            holders[tensors[name]] = reads[0].tensor
        else:
            tensors[name] = step.result
            steps.append(step._replace(reads=reads))
    inputs = [tensors[name] for name in block.inputs]
    outputs = [tensors[name] for name in dict.fromkeys(block.outputs)]
    for tensor in (*inputs, *outputs):
        require(not tensor.is_shape, f"{tensor} is a shape, which cannot be an input or output")
    return Lowered(inputs, steps, [(x, holders.get(x, x)) for x in outputs])


def _in_order(block: Block, declared: dict[str, Declaration]) -> list[Operator]:
    """The operators, each after those that it reads from. This also checks that every name is given
    a value exactly once.
    """
    require(block.outputs, "the graph has no outputs")
    sources: dict[str, Operator | None] = {}

    def add(name: str, source: Operator | None) -> None:
        require(name in declared, f"{shown(name)} is used, but not declared")
        require(name not in sources, f"{shown(name)} is given a value twice")
        sources[name] = source

    for name in block.inputs:
        add(name, None)
    for operator in block.operators:
        count = len(operator.outputs)
        require(count == 1, f"{operator.name} has {count} results, but must have one")
        add(operator.outputs[0], operator)
    needs = {operator.outputs[0]: operator.inputs for operator in block.operators}
    for names in (block.outputs, *needs.values()):
        for name in names:
            if name not in sources:
                raise FastopsValueError(
                    f"{shown(name)} is used, but is no input and no operator's result"
                )
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise FastopsValueError(f"the graph has a cycle: {shown(error.args[1])}") from None
    # Depth first from the outputs, so that few values are alive at once.
    ordered: dict[str, Operator | None] = {}
    pending = [*needs, *reversed(block.outputs)]
    while pending:
        name = pending[-1]
        waits = () if name in ordered else needs.get(name, ())
        if missing := [operand for operand in waits if operand not in ordered]:
            pending += reversed(missing)
        else:
            ordered[pending.pop()] = sources[name]
    return [operator for operator in ordered.values() if operator]


def _tensor(declaration: Declaration) -> TosaTensor:
    name, kind, shape, _ = declaration
    is_shape = kind == "SHAPE"
    format = INT64 if is_shape else TYPE_FORMATS.get(kind)
    if format is None:
        raise FastopsValueError(
            f"{shown(name)} has the type {kind}; fastops runs {', '.join(TYPE_FORMATS)}"
        )
    if shape is None:
        raise FastopsValueError(f"{shown(name)} has no rank; all shapes must be static")
    tensor = TosaTensor(name, format, shape, is_shape=is_shape)
    if is_shape:
        require(len(shape) == 1 and 0 <= shape[0] <= _MAX_RANK, f"{tensor} has an absurd rank")
        return tensor
    require(len(shape) <= _MAX_RANK, f"{tensor} has more than {_MAX_RANK} axes")
    require(min(shape, default=1) >= 1, f"{tensor} must have static lengths of 1 or more")
    require(
        math.prod(shape) * format.dtype.itemsize <= _MAX_BYTES,
        f"{tensor} is larger than {_MAX_BYTES >> 30} GiB",
    )
    return tensor


def _constant(declaration: Declaration, is_shape: bool) -> TosaTensor:
    tensor, data = _tensor(declaration), declaration.data
    require(tensor.is_shape == is_shape, f"{tensor} must be a {'shape' if is_shape else 'tensor'}")
    size = tensor.size * tensor.format.dtype.itemsize
    # Writers pad to 8 bytes.
    require(size <= len(data) <= size + 8, f"{tensor} needs {size} bytes, but has {len(data)}")
    values = np.frombuffer(data, tensor.format.dtype, tensor.size).reshape(tensor.shape)
    bounds = None
    if tensor.size == 1:
        bounds = values.item(), values.item()
    elif tensor.size and not tensor.format.is_float:
        bounds = values.min().item(), values.max().item()
    return replace(tensor, constant=values, bounds=bounds)


def _step(operator: Operator, result: TosaTensor, operands: list[TosaTensor]) -> Computation:
    count, rule = RULES[operator.name]
    require(len(operands) == count, f"it takes {count} operands, not {len(operands)}")
    for place, tensor in enumerate([result, *operands]):
        if (operator.name, place) == ("RESHAPE", 2):
            require(
                tensor.is_shape and tensor.constant is not None,
                f"{tensor} must be the result of a CONST_SHAPE",
            )
        elif tensor.is_shape:
            raise FastopsValueError(f"{tensor} must be a tensor")
    return rule(result, *operands, **operator.attributes)
