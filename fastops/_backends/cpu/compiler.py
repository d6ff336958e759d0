"""Makes object code with numba. The code must run in a process that has not imported numba.

This is the only place that touches the private parts of numba's compiler.
"""

from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastops import _forks

# Another thread may have been compiling the user's own functions.
_forks.free_after_fork(global_compiler_lock._lock)


def describe_target() -> tuple[str, str, str]:
    """The triple, the CPU's name and its features, after numba's own settings."""
    with global_compiler_lock:
        triple, cpu, flags = cpu_target.target_context.codegen().magic_tuple()
    return triple, cpu, flags


def _run(pipeline: tuple[Any, Any], code: Any) -> None:
    passes, builder = pipeline
    passes.run(code, builder)
    # llvmlite never frees a pass manager by itself, and each that has run holds some 90 KB.
    NewPassManager._dispose(passes)
    passes.detach()


def from_ir(source: str, simplify_first: bool) -> bytes:
    """Compile as numba's code libraries do, but without loading the code for good.

    `simplify_first` first optimises each function alone, which takes a fifth of the time.
    """
    module = llvm.parse_assembly(source)
    with global_compiler_lock:
        codegen = cpu_target.target_context.codegen()
        module.triple, module.data_layout = llvm.get_process_triple(), str(codegen.target_data)
        module.verify()
        for function in module.functions:
            if simplify_first and not function.is_declaration:
                _run(codegen._function_pass_manager(), function)
        _run(codegen._module_pass_manager(), module)
        return bytes(codegen._tm.emit_object(module))
