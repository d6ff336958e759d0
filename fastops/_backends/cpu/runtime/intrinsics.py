"""What the runtime needs that Python lacks: raw memory, atomics and C calls."""

from functools import partial
from typing import Any

from llvmlite import ir

from fastops._backends.cpu import jit
from fastops._backends.cpu.runtime.records import CACHE_LINE
from fastops._backends.cpu.runtime.translator import WORD, Intrinsic, stack_cell, word_at
from fastops._backends.cpu.target import architecture

_I1, _I8, _I32 = ir.IntType(1), ir.IntType(8), ir.IntType(32)
_X86 = architecture() == "x86_64"
_ARM = jit.target().is_arm

_define: Any = Intrinsic  # so that a type checker lets the runtime call one


def _pointer(builder: Any, address: Any, element: Any) -> Any:
    return builder.inttoptr(address, element.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), args)


def c_function(name: str) -> Any:
    """A function of CPython's, with words for its arguments and result."""
    return _define(lambda builder, *args: _call(builder, name, WORD, *args))


def _call_address(builder: Any, address: Any, *args: Any, result: Any = WORD) -> Any:
    signature = ir.FunctionType(result, [WORD] * len(args))
    value = builder.call(_pointer(builder, address, signature), args)
    return value if result is WORD else None


def copier(bits: int) -> Any:
    """Copy one element of any alignment."""

    def emit(builder: Any, target: Any, source: Any) -> None:
        element = ir.IntType(bits)
        value = builder.load(_pointer(builder, source, element), align=1)
        builder.store(value, _pointer(builder, target, element), align=1)

    return _define(emit)


def _copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    target, source = _pointer(builder, target, _I8), _pointer(builder, source, _I8)
    _call(builder, "llvm.memcpy.p0.p0.i64", ir.VoidType(), target, source, count, _I1(0))


def _zero_bytes(builder: Any, target: Any, count: Any) -> None:
    target = _pointer(builder, target, _I8)
    _call(builder, "llvm.memset.p0.i64", ir.VoidType(), target, _I8(0), count, _I1(0))


def _on_stack(builder: Any, count: Any) -> Any:
    memory = builder.alloca(_I8, count)
    memory.align = CACHE_LINE
    return builder.ptrtoint(memory, WORD)


def _pause(builder: Any) -> None:
    if _X86:
        _call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif _ARM:  # most cores ignore `yield`, but a barrier does make them wait
        _call(builder, "llvm.aarch64.isb", ir.VoidType(), _I32(15))


def _drain_stores(builder: Any) -> None:
    if _X86:
        _call(builder, "llvm.x86.sse.sfence", ir.VoidType())


def _swap_float_mode(builder: Any, mode: Any) -> Any:
    """Set the thread's control register for floats, and return what it held."""
    if _ARM:
        previous = _call(builder, "llvm.aarch64.get.fpcr", WORD)
        _call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)
        return previous
    if not _X86:
        return None
    cell = stack_cell(builder, _I32)
    address = builder.bitcast(cell, _I8.as_pointer())
    _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), address)
    previous = builder.zext(builder.load(cell), WORD)
    builder.store(builder.trunc(mode, _I32), cell)
    _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)
    return previous


words = _define(lambda builder, address: address)  # says that a number is about to be indexed
read_int = _define(lambda b, address: b.sext(b.load(_pointer(b, address, _I32)), WORD))
call = _define(partial(_call_address, result=ir.VoidType()))
call_for_word = _define(_call_address)
# `a // b` for a power of two. A few real divisions take as long as a small kernel.
over = _define(lambda builder, a, b: builder.ashr(a, builder.cttz(b, _I1(1))))
product_overflows = _define(
    lambda b, x, y: b.zext(b.extract_value(b.smul_with_overflow(x, y), 1), WORD)
)
copy_bytes = _define(_copy_bytes)
zero_bytes = _define(_zero_bytes)
on_stack = _define(_on_stack)  # freed when the calling function returns
pause = _define(_pause)
drain_stores = _define(_drain_stores)  # non-temporal stores are not ordered by atomics
swap_float_mode = _define(_swap_float_mode)

# Each takes a record's address and a field's index.
atomic_read = _define(lambda b, at, i: b.load_atomic(word_at(b, at, i), "seq_cst", 8))
atomic_swap = _define(lambda b, at, i, x: b.atomic_rmw("xchg", word_at(b, at, i), x, "seq_cst"))
atomic_add = _define(lambda b, at, i, x: b.atomic_rmw("add", word_at(b, at, i), x, "seq_cst"))
