"""The CPU back end: LLVM vector kernels, run by compiled loops and a thread pool."""

from fastops import _interrupts

with _interrupts.deferred():
    import llvmlite.binding  # noqa: F401 - so that Ctrl-C cannot leave it half imported
