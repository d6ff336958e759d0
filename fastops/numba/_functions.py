"""Turns an operation on numbers of given types into a function that numba's code can call.

The operation is lowered as for arrays, and written as an LLVM function on scalars. LLVM inlines
that into the user's loop, and can then vectorize the loop as a whole. The function is in a library
of its own, where numba's `fastmath` does not rewrite it.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload
from numba.np.numpy_support import as_dtype

from fastops._backends.cpu.scalars import scalar_function
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operation import Options
from fastops._errors import FastopsError, FastopsTypeError, naming
from fastops._ir.program import Port, Program, inputs_of, read, substitute
from fastops._ir.values import const
from fastops._lowering.memory import store, stored_lane
from fastops._trace.trace import HostValue, Scalar, Trace, Traced
from fastops.numba._formats import constant_of

# Takes numba's type for each parameter, by name. Gives the operation and its options.
Resolver = Callable[[dict[str, Any]], tuple[Elementwise, Options]]


def _is_variable(kind: Any) -> bool:
    """Whether numba's type is that of a run-time number. An integer literal is not one: it counts
    as a Python number, and takes the other operand's type.
    """
    is_number = isinstance(kind, types.Integer | types.Float | types.Boolean)
    return is_number and not isinstance(kind, types.IntegerLiteral)


def _traced_operand(trace: Trace, position: int, kind: Any) -> Traced | Scalar | None:
    if _is_variable(kind):
        return trace.array(position, as_dtype(types.unliteral(kind)), 0)
    if isinstance(kind, types.Type) and not isinstance(
        kind, types.IntegerLiteral | types.Omitted | types.NoneType
    ):
        raise FastopsTypeError(
            f"inside numba an operand must be a real number, not {kind}; loop over an array"
        )
    number = constant_of("an operand", kind)
    if number is None:
        return None
    return Scalar(trace, float if isinstance(number, float) else int, literal=number)


def _program(result: Traced, numbers: Sequence[Any]) -> Program:
    """The program that computes `result`. Its host values depend only on literals, so they become
    constants.
    """
    value = store(result.value, result.format)
    inputs = {}
    for source, port in inputs_of(value):
        if isinstance(source.origin, HostValue):
            bits = source.origin.compute(numbers).view(f"u{port.lane.size}").item()
            inputs[source, port] = const(bits, port.lane)
        else:
            inputs[source, port] = read(port, source.origin)
    port = Port(stored_lane(result.format))
    return Program(result.trace.name, [(substitute(value, inputs), port)])


def _numba_type(result: Traced) -> Any:
    if not result.format.in_numpy or result.dtype == np.float16:
        raise FastopsTypeError(
            f"the result would be a {result.format}, which numba lacks; compute in np.float32, and"
            " use fastops.numba.encode"
        )
    return from_dtype(result.dtype)


@cache
def _library(codegen: Any, program: Program) -> tuple[Any, str]:
    """A library with the program as its one function, and that function's name."""
    text = scalar_function(program, "placeholder")
    symbol = f"fastops_{hashlib.blake2b(text.encode(), digest_size=12).hexdigest()}"
    module = llvm.parse_assembly(text.replace("@placeholder(", f"@{symbol}("))
    library = codegen.create_library(symbol)
    module.triple, module.data_layout = llvm.get_process_triple(), str(codegen.target_data)
    library.add_llvm_module(module)
    library.finalize()
    return library, symbol


def _call(context: Any, builder: Any, program: Program, bits: dict[int, Any], kind: Any) -> Any:
    library, symbol = _library(context.codegen(), program)
    context.add_linking_libs([library])
    *inputs, output = (ir.IntType(port.lane.bits) for port in program.ports)
    function = builder.module.globals.get(symbol) or ir.Function(
        builder.module, ir.FunctionType(output, inputs), symbol
    )
    raw = builder.call(function, [bits[position] for position in program.sources])
    if isinstance(kind, types.Boolean):
        return builder.trunc(raw, ir.IntType(1))
    return builder.bitcast(raw, context.get_value_type(kind))


@cache
def _compiled(operation: Elementwise, options: Options, kinds: tuple[Any, ...]) -> Any:
    """An intrinsic that takes a tuple of the operands that are variables."""
    trace = Trace(operation.name, len(kinds))
    operands = [_traced_operand(trace, i, kind) for i, kind in enumerate(kinds)]
    returned = operation.run_traced(trace, operands, options, None)
    results = returned if isinstance(returned, tuple) else (returned,)
    numbers = trace.derive([None] * len(kinds))
    for check in trace.value_checks:
        check(numbers)
    programs = [_program(result, numbers) for result in results]
    result_types = list(map(_numba_type, results))
    result_type = types.Tuple(result_types) if isinstance(returned, tuple) else result_types[0]
    positions = [i for i, kind in enumerate(kinds) if _is_variable(kind)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = {}
        for place, position in enumerate(positions):
            value, size = builder.extract_value(args[0], place), operands[position].dtype.itemsize  # type: ignore[union-attr]
            convert = (
                builder.zext if isinstance(kinds[position], types.Boolean) else builder.bitcast
            )
            bits[position] = convert(value, ir.IntType(8 * size))
        values = [
            _call(context, builder, program, bits, kind)
            for program, kind in zip(programs, result_types, strict=True)
        ]
        if isinstance(returned, tuple):
            return context.make_tuple(builder, result_type, values)
        return values[0]

    def typed(context: Any, variables: Any) -> Any:
        return result_type(variables), generate

    return intrinsic(typed)


def _function_like(signature: inspect.Signature, body: str, names: dict[str, Any]) -> Any:
    """Define a function with this signature from source text, since numba reads an overload's
    parameters from its code.
    """
    exec(f"def function{signature}:\n    return {body}", names)
    return names["function"]


def provide(function: Callable[..., Any], operands: Sequence[str], resolve: Resolver) -> None:
    """Let numba's code call `function`. `operands` names the parameters that are numbers."""
    signature = inspect.Signature(
        [
            parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD, annotation=parameter.empty)
            for parameter in inspect.signature(function).parameters.values()
        ]
    )

    def implementation(given: dict[str, Any]) -> Any:
        try:
            with naming(function.__name__):
                kinds = tuple(given[name] for name in operands)
                compiled = _compiled(*resolve(given), kinds)
        except FastopsError as error:
            raise TypingError(str(error)) from None
        variables = "".join(f"{name}, " for name in operands if _is_variable(given[name]))
        return _function_like(signature, f"compiled(({variables}))", {"compiled": compiled})

    typer = _function_like(signature, "choose(locals())", {"choose": implementation})
    overload(function, prefer_literal=True, jit_options={"forceinline": True})(typer)
