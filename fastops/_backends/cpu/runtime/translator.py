"""Translates the runtime's Python functions to LLVM IR.

numba's front end takes two seconds over them, which a first call would wait for. It infers types
and prepares for exceptions, but here every value is a 64-bit integer and nothing can raise.

Arithmetic is Python's, except that it wraps, that division by zero gives zero, and that shifts must
be by 0 to 63. `x[i]` is the word at the address `x + 8 * i`. Global names are read when translated.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar, cast

from llvmlite import ir

_Function = TypeVar("_Function", bound=Callable[..., Any])

WORD = ir.IntType(64)
_ZERO, _ONE = WORD(0), WORD(1)


class Intrinsic(NamedTuple):
    """A built-in for compiled code. `emit(builder, *words)` gives a word, or None for zero."""

    emit: Callable[..., Any]


_attributes: dict[Callable[..., Any], str] = {}


def compiled(function: _Function) -> _Function:
    """Mark a function for translation. Its loops are short, and not worth the time to unroll."""
    _attributes[function] = "optsize"
    return function


def unrolled(function: _Function) -> _Function:
    """`compiled`, for a function whose loops, or its callees' loops, run over elements."""
    # Inlined, the function would be optimised for size, as its caller is.
    _attributes[function] = "noinline"
    return function


def _truth(builder: Any, word: Any) -> Any:
    return builder.icmp_signed("!=", word, _ZERO)


def _choose(comparison: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed(comparison, a, b), a, b)


def _divmod(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    # The instruction can trap on a divisor of 0 or -1. For both, `a * b` is the wanted quotient.
    trivial = builder.icmp_unsigned("<=", builder.add(b, _ONE), _ONE)
    divisor = builder.select(trivial, _ONE, b)
    quotient = builder.select(trivial, builder.mul(a, b), builder.sdiv(a, divisor))
    remainder = builder.srem(a, divisor)
    opposite = builder.icmp_signed("<", builder.xor(remainder, b), _ZERO)
    floors = builder.and_(_truth(builder, remainder), opposite)
    return (
        builder.select(floors, builder.sub(quotient, _ONE), quotient),
        builder.select(floors, builder.add(remainder, b), remainder),
    )


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: ir.IRBuilder.add,
    ast.Sub: ir.IRBuilder.sub,
    ast.Mult: ir.IRBuilder.mul,
    ast.FloorDiv: lambda builder, a, b: _divmod(builder, a, b)[0],
    ast.Mod: lambda builder, a, b: _divmod(builder, a, b)[1],
    ast.LShift: ir.IRBuilder.shl,
    ast.RShift: ir.IRBuilder.ashr,
    ast.BitAnd: ir.IRBuilder.and_,
    ast.BitOr: ir.IRBuilder.or_,
    ast.USub: ir.IRBuilder.neg,
    ast.Not: lambda builder, a: builder.zext(builder.not_(_truth(builder, a)), WORD),
}
_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_BUILT_INS = {
    "int": Intrinsic(lambda builder, a: a),
    "bool": Intrinsic(lambda builder, a: builder.zext(_truth(builder, a), WORD)),
    "min": Intrinsic(partial(_choose, "<")),
    "max": Intrinsic(partial(_choose, ">")),
}


class _Translator:
    """Writes one function's body. Variables live on the stack until LLVM optimises them."""

    def __init__(self, function: Callable[..., Any], definition: ir.Function) -> None:
        self._function = function
        self._builder = ir.IRBuilder(definition.append_basic_block())
        self._variables = {name: self._cell() for name in function.__code__.co_varnames}
        self._continuations: list[ir.Block] = []
        for argument, cell in zip(definition.args, self._variables.values(), strict=False):
            self._builder.store(argument, cell)

    def write(self) -> None:
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(self._function))).body
        self._run([*cast(ast.FunctionDef, tree).body, ast.Return(None)])

    def _unsupported(self, node: ast.AST) -> NotImplementedError:
        name = self._function.__name__
        return NotImplementedError(f"cannot compile `{ast.unparse(node)}` in {name}")

    def _cell(self) -> Any:
        return stack_cell(self._builder, WORD)

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if not self._builder.block.is_terminated:
                self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        builder = self._builder
        match node:
            case ast.Expr(ast.Constant(str())):  # a docstring
                pass
            case ast.Expr(value):
                self._value(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                self._assign(targets, [self._value(value) for value in values])
            case ast.Assign(targets, value):
                self._assign(targets, [self._value(value)] * len(targets))
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign([target], [self._value(value)])
            case ast.AugAssign(target, op, value) if type(op) in _OPERATORS:
                place = self._place(target)
                result = _OPERATORS[type(op)](builder, builder.load(place), self._value(value))
                builder.store(result, place)
            case ast.If(test, body, otherwise):
                with builder.if_else(self._test(test)) as sides:
                    for side, statements in zip(sides, (body, otherwise), strict=True):
                        with side:
                            self._run(statements)
            case ast.While(test, body, []):
                self._loop(partial(self._test, test), partial(self._run, body))
            case ast.For(target, ast.Call(ast.Name("range"), bounds, []), body, []):
                self._count(target, bounds, body)
            case ast.Continue():
                builder.branch(self._continuations[-1])
            case ast.Return(result):
                builder.ret(self._value(result) if result else _ZERO)
            case _:
                raise self._unsupported(node)

    def _assign(self, targets: list[ast.expr], values: list[Any]) -> None:
        for target, value in zip(targets, values, strict=True):
            self._builder.store(value, self._place(target))

    def _loop(self, test: Callable[[], Any], body: Callable[[], None]) -> None:
        builder = self._builder
        start = builder.append_basic_block()
        builder.branch(start)
        builder.position_at_end(start)
        self._continuations.append(start)
        with builder.if_then(test()):
            body()
            self._run([ast.Continue()])
        self._continuations.pop()

    def _count(self, target: ast.expr, bounds: list[ast.expr], body: list[ast.stmt]) -> None:
        builder, counter = self._builder, self._cell()
        step = self._constant(bounds[2]) if len(bounds) == 3 else 1
        if step <= 0:
            raise self._unsupported(bounds[2])
        start, stop = [_ZERO, *map(self._value, bounds[:2])][-2:]
        builder.store(start, counter)

        def turn() -> None:
            index = builder.load(counter)
            self._assign([target], [index])
            builder.store(builder.add(index, WORD(step)), counter)
            self._run(body)

        self._loop(lambda: builder.icmp_signed("<", builder.load(counter), stop), turn)

    def _place(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self._variables[name]
            case ast.Subscript(address, index):
                return word_at(self._builder, self._value(address), self._value(index))
        raise self._unsupported(node)

    def _constant(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if name not in self._variables:
                return self._function.__globals__.get(name, _BUILT_INS.get(name))
            case ast.Attribute(owner, name):
                return getattr(self._constant(owner), name)
        raise self._unsupported(node)

    def _test(self, node: ast.expr) -> Any:
        return _truth(self._builder, self._value(node))

    def _value(self, node: ast.expr) -> Any:
        builder = self._builder
        match node:
            case ast.Name(name) if name in self._variables:
                return builder.load(self._place(node))
            case ast.Subscript():
                return builder.load(self._place(node))
            case ast.UnaryOp(op, a) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](builder, self._value(a))
            case ast.BinOp(a, op, b) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](builder, self._value(a), self._value(b))
            case ast.Compare(a, [op], [b]) if type(op) in _COMPARISONS:
                holds = builder.icmp_signed(_COMPARISONS[type(op)], self._value(a), self._value(b))
                return builder.zext(holds, WORD)
            case ast.Compare(a, [left, right], [ast.Name() as b, c]):
                both: list[ast.expr] = [ast.Compare(a, [left], [b]), ast.Compare(b, [right], [c])]
                return self._value(ast.BoolOp(ast.And(), both))
            case ast.BoolOp(op, [first, *others]):
                return reduce(partial(self._short_circuit, op), others, self._value(first))
            case ast.IfExp(test, a, b):
                return self._either(
                    self._test(test), lambda: self._value(a), lambda: self._value(b)
                )
            case ast.Call(name, arguments, []):
                callee, words = self._constant(name), [self._value(x) for x in arguments]
                if isinstance(callee, Intrinsic):
                    return callee.emit(builder, *words) or _ZERO
                if callee in _attributes:
                    return builder.call(_definition(builder.module, callee), words)
        if not isinstance(number := self._constant(node), int):
            raise self._unsupported(node)
        return WORD(int(number))

    def _short_circuit(self, op: ast.boolop, left: Any, right: ast.expr) -> Any:
        sides = (lambda: left, lambda: self._value(right))
        truth = _truth(self._builder, left)
        return self._either(truth, *(sides if isinstance(op, ast.Or) else reversed(sides)))

    def _either(self, condition: Any, *values: Callable[[], Any]) -> Any:
        """Evaluate only the first of two values if the condition holds, else only the second."""
        result = self._cell()
        with self._builder.if_else(condition) as sides:
            for side, value in zip(sides, values, strict=True):
                with side:
                    self._builder.store(value(), result)
        return self._builder.load(result)


def stack_cell(builder: Any, kind: ir.Type) -> Any:
    """Room for one value, which a loop does not allocate anew at each turn."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


def word_at(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, WORD.as_pointer()), [index])


def _define(module: ir.Module, function: Callable[..., Any], name: str) -> ir.Function:
    signature = ir.FunctionType(WORD, [WORD] * function.__code__.co_argcount)
    definition = ir.Function(module, signature, name)
    definition.attributes.add(_attributes[function])
    _Translator(function, definition).write()
    return definition


def _definition(module: ir.Module, function: Callable[..., Any]) -> ir.Function:
    name = f"{function.__module__}.{function.__qualname__}"
    if name not in module.globals:
        _define(module, function, name).linkage = "internal"
    return module.globals[name]


def translate(exports: Mapping[str, Callable[..., Any]]) -> str:
    """LLVM source that has these functions under these symbols, and all that they call."""
    module = ir.Module()
    for symbol, function in exports.items():
        _define(module, function, symbol)
    return str(module)
