"""The calls that `fastops check` makes.

A group is a function that yields batches, and the cases of a batch are fused into one kernel. To
add a group, write that function in a module here, with `case` and `sample`, and list it below.
"""

from collections.abc import Callable, Iterator

from fastops._cli.check_cases import casts, operators, quantization, reductions, statistics
from fastops._cli.check_cases.cases import Batch, Case, host_arrays, run_batch

__all__ = ["GROUPS", "Batch", "Case", "host_arrays", "run_batch"]

GROUPS: dict[str, Callable[[], Iterator[Batch]]] = {
    "casts": casts.casts,
    "roundings": casts.roundings,
    "operators": operators.operators,
    "transcendentals": operators.transcendentals,
    "quantization": quantization.quantization,
    "blocks": quantization.block_formats,
    "reductions": reductions.reductions,
    "statistics": statistics.statistics,
    "layouts": casts.layouts,
}
