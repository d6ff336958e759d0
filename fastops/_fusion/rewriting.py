"""Copies of Python code in which hooks see each operation on an object. All bytecode is here.

NumPy lets another type take over its ufuncs and most functions, but not `np.asarray(x)`,
`np.float32(x)` or `table[x]`. Nor would anything tell the recorder of a write to a real array, or
of what the function reads from outside. So a fused function runs as a copy of its code, in which
`f(a)` is `(call + f)(a)`, `a * b` is `multiply + (a, b)`, and so on. A hook is called through an
operator because that takes the same three instructions in every Python.

The copy shares the original's globals, closure and line numbers. It is made from bytecode, since a
function need not have source text.
"""

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

# Whether this Python's instructions are known. An unknown instruction might bypass the hooks.
IS_KNOWN = sys.implementation.name == "cpython" and sys.version_info < (3, 16)

_CALLS = ("KW_NAMES", "PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX")
# Beneath its arguments, a call has two places on the stack. From 3.13 the callee takes the lower.
_CALLEE_IS_LOWER = sys.version_info >= (3, 13)

_BINARY = {
    **{"ADD": "add", "SUBTRACT": "sub", "MULTIPLY": "mul", "TRUE_DIVIDE": "truediv"},
    **{"FLOOR_DIVIDE": "floordiv", "REMAINDER": "mod", "POWER": "pow", "MATRIX_MULTIPLY": "matmul"},
    **{"AND": "and", "OR": "or", "XOR": "xor", "LSHIFT": "lshift", "RSHIFT": "rshift"},
    "SUBSCR": "getitem",
}
_UNARY = {"UNARY_NEGATIVE": "neg", "UNARY_POSITIVE": "pos", "UNARY_INVERT": "invert"}
# For each instruction that reads an object: the hook that sees the object first, and the object's
# depth in the stack.
_LOOKS = {
    **dict.fromkeys(["TO_BOOL", "UNARY_NOT"], ("tested", 1)),
    **dict.fromkeys(["GET_ITER", "UNPACK_SEQUENCE"], ("iterated", 1)),
    **dict.fromkeys(["UNPACK_EX", "LIST_EXTEND", "SET_UPDATE"], ("iterated", 1)),
    **dict.fromkeys(
        ["FORMAT_SIMPLE", "CONVERT_VALUE", "SET_ADD", "GET_YIELD_FROM_ITER"], ("shown", 1)
    ),
    **dict.fromkeys(["DICT_MERGE", "DICT_UPDATE"], ("opened", 1)),
    "FORMAT_WITH_SPEC": ("shown", 2),
    "BEFORE_WITH": ("entered", 1),
}
# A shortcut could not repeat what these instructions do, or check what they read.
_EFFECTS = {"STORE_GLOBAL", "DELETE_GLOBAL", "DELETE_ATTR", "IMPORT_FROM", "IMPORT_STAR"}
_EFFECTS |= {"LOAD_SUPER_ATTR", "LOAD_BUILD_CLASS", "LOAD_NAME", "MATCH_CLASS", "MATCH_KEYS"}

_Step = tuple[Any, ...]
_Hooks = Callable[[str, Any], object]  # gives the hook of a kind, for a name or a function


class Rewritten(NamedTuple):
    """A function's new code, and facts about it together with the functions that it defines."""

    code: CodeType
    globals: tuple[str, ...]  # the names that it may read
    stored_globals: tuple[str, ...]
    stored_cells: tuple[int, ...]  # the places in its closure that it may assign to
    floats: tuple[float, ...]  # the floats among its constants
    has_effects: bool


def _walk(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk(constant)


def _floats(constants: Any) -> Iterator[float]:
    for constant in constants:
        if type(constant) is float:
            yield constant
        elif type(constant) in (tuple, frozenset):
            yield from _floats(constant)


def rewrite(code: CodeType, hooks: _Hooks, mark: object) -> Rewritten:
    """Copy `code` with hooks. `mark` becomes the last constant of the copy, and of the functions
    that it defines.
    """
    steps = [step for part in _walk(code) for step in dis.get_instructions(part)]

    def names(*opnames: str) -> tuple[str, ...]:
        return tuple({step.argval: None for step in steps if step.opname in opnames})

    stored = names("STORE_DEREF", "DELETE_DEREF")
    cells = tuple(i for i, name in enumerate(code.co_freevars) if name in stored)
    copy = _copy(code, hooks, mark)
    floats = tuple(x for part in _walk(copy) for x in _floats(part.co_consts))
    has_effects = bool(cells) or any(step.opname in _EFFECTS for step in steps)
    return Rewritten(copy, names("LOAD_GLOBAL"), names("STORE_GLOBAL"), cells, floats, has_effects)


def _copy(code: CodeType, hooks: _Hooks, mark: object) -> CodeType:
    from bytecode import Bytecode, Instr  # this library is slow to import

    listing = Bytecode.from_code(code)
    items = list(listing)
    listing.clear()
    for place, item in enumerate(items):
        if not isinstance(item, Instr):
            listing.append(item)
        elif item.name == "LOAD_CONST" and isinstance(item.arg, CodeType):
            listing.append(Instr(item.name, _copy(item.arg, hooks, mark), location=item.location))
        else:
            steps = _replacement(items, place, hooks)
            listing.extend(Instr(*step, location=item.location) for step in steps)
    copy: CodeType = listing.to_code()
    return copy.replace(co_consts=(*copy.co_consts, mark))


def _through(hook: object, depth: int = 1) -> list[_Step]:
    """Put `hook + x` in place of the `x` that lies this deep in the stack."""
    from bytecode import BinaryOp

    swap: list[_Step] = [("SWAP", depth)] if depth > 1 else []
    return [*swap, ("LOAD_CONST", hook), ("SWAP", 2), ("BINARY_OP", BinaryOp.ADD), *swap]


def _operator_name(name: str, arg: Any) -> tuple[str, int] | None:
    """The function of `operator` that an instruction stands for, and its number of operands."""
    from bytecode import BinaryOp

    if name == "BINARY_OP":
        own = BinaryOp(arg).name
        plain = own.removeprefix("INPLACE_")
        return _BINARY[plain] if own == plain else f"i{_BINARY[plain]}", 2
    if name == "COMPARE_OP":
        return arg.name[:2].lower(), 2
    if name == "CALL_INTRINSIC_1":
        name = arg.name.removeprefix("INTRINSIC_")
    if name in _UNARY:
        return _UNARY[name], 1
    return ("getitem", 2) if name in ("BINARY_SUBSCR", "BINARY_SLICE") else None


def _replacement(items: list[Any], place: int, hooks: _Hooks) -> Iterator[_Step]:
    name, arg = items[place].name, items[place].arg
    if name in ("BINARY_SLICE", "STORE_SLICE"):
        yield "BUILD_SLICE", 2
    if found := _operator_name(name, arg):
        yield "BUILD_TUPLE", found[1]
        yield from _through(hooks("operator", getattr(operator, f"__{found[0]}__")))
        if name == "COMPARE_OP" and arg.name.endswith("CAST"):
            yield from [*_through(hooks("tested", None)), ("TO_BOOL",)]
    elif name in ("IS_OP", "CONTAINS_OP"):
        yield from [("BUILD_TUPLE", 2), *_through(hooks("is" if name == "IS_OP" else "in", None))]
        if arg:
            yield ("UNARY_NOT",)
    elif name in ("STORE_SUBSCR", "STORE_SLICE"):
        yield from [("BUILD_TUPLE", 3), *_through(hooks("store item", None)), ("POP_TOP",)]
    elif name == "DELETE_SUBSCR":
        yield from [("BUILD_TUPLE", 2), *_through(hooks("delete item", None)), ("POP_TOP",)]
    elif name == "STORE_ATTR":
        yield from [("BUILD_TUPLE", 2), *_through(hooks("store attribute", arg)), ("POP_TOP",)]
    elif name in ("LOAD_ATTR", "LOAD_METHOD"):
        is_method, attribute = arg if isinstance(arg, tuple) else (name == "LOAD_METHOD", arg)
        yield from _through(hooks("attribute", attribute))
        if is_method:  # as a bound method, it takes the same place as any other callee
            yield from [("PUSH_NULL",)] if _CALLEE_IS_LOWER else [("PUSH_NULL",), ("SWAP", 2)]
    else:
        yield from _before(items, place, hooks)
        yield name, arg


def _before(items: list[Any], place: int, hooks: _Hooks) -> list[_Step]:
    """The hook call to insert before an instruction that is kept."""
    name, arg = items[place].name, items[place].arg
    if _starts_call(items, place):
        return _through(hooks("call", None), _depth_of_callee(items, place))
    if name == "GET_ITER" and type(arg) is int and arg:  # `yield from`, since 3.15
        return _through(hooks("shown", None))
    if name in _LOOKS and not (name == "UNARY_NOT" and _CALLEE_IS_LOWER):
        kind, depth = _LOOKS[name]
        return _through(hooks(kind, None), depth)
    if name == "FORMAT_VALUE":
        return _through(hooks("shown", None), 2 if arg & 4 else 1)
    # From 3.13, `TO_BOOL` comes before each of these.
    if ("_IF_TRUE" in name or "_IF_FALSE" in name) and not _CALLEE_IS_LOWER:
        return _through(hooks("tested", None))
    following = items[place + 1] if name == "COPY" else None
    if getattr(following, "name", "") == "LOAD_SPECIAL" and following.arg.name == "EXIT":  # type: ignore[union-attr]
        return _through(hooks("entered", None))
    return []


def _starts_call(items: list[Any], place: int) -> bool:
    """Whether a call's instructions start at `place`. A decorator's call does not count, since it
    has the decorated function in the callee's place.
    """
    names = (getattr(items[i], "name", "") for i in range(place, -1, -1))
    if next(names) not in _CALLS or next(names) in _CALLS[:2]:
        return False
    while getattr(items[place], "name", "") in ("PRECALL", "CALL") and items[place].arg == 0:
        place -= 1
    return getattr(items[place], "name", "") != "MAKE_FUNCTION"


def _depth_of_callee(items: list[Any], place: int) -> int:
    """The callee's depth in the stack, just before the instructions of the call at `place`."""
    popped = 1 - items[place].stack_effect()
    while items[place].name in _CALLS[:2]:
        place += 1
        popped -= items[place].stack_effect()
    return int(popped if _CALLEE_IS_LOWER else popped - 1)
