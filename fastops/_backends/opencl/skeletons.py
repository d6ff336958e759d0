"""Chooses among the skeletons in cl/, which map elements, reduce rows or sweep along them."""

from collections.abc import Mapping

from fastops._backends.opencl import (
    geometry,
    row_geometry,
    row_source,
    source,
    sweep_geometry,
    sweep_source,
)
from fastops._backends.opencl.devices import Device
from fastops._backends.opencl.geometry import Geometry, Tuning, Variant
from fastops._ir.loop import Loop
from fastops._ir.program import Program
from fastops._ir.sweeps import Sweep


def default_tuning(loop: Loop, device: Device) -> Tuning:
    if isinstance(loop.program, Sweep):
        return sweep_geometry.default_sweep_tuning(loop, loop.program, device)
    if loop.program.reductions:
        return row_geometry.default_row_tuning(loop, device)
    return geometry.default_tuning(loop, device)


def lay_out(
    loop: Loop, device: Device, tuning: Tuning, starts: Mapping[int, int | None], stream: bool
) -> Geometry:
    if isinstance(loop.program, Sweep):
        return sweep_geometry.lay_out_sweep(loop, loop.program, device, tuning, starts)
    if loop.program.reductions:
        return row_geometry.lay_out_rows(loop, device, tuning, starts)
    return geometry.lay_out(loop, device, tuning, starts, stream)


def kernel_source(program: Program, device: Device, variant: Variant) -> str:
    if isinstance(program, Sweep) and variant.rows:
        return sweep_source.sweep_source(program, device, variant, variant.rows)
    if variant.rows:
        return row_source.row_source(program, device, variant, variant.rows)
    return source.kernel_source(program, device, variant)


def private_bytes(program: Program, device: Device, variant: Variant) -> int:
    """An upper bound on the bytes of a work-item's arrays."""
    size = source.private_bytes(program, device, variant)
    if isinstance(program, Sweep) and variant.rows:
        return size + sweep_source.sweep_private_bytes(program, variant.rows)
    if variant.rows:  # Each pass has its own arrays, and each reduction has a stack.
        stack = (variant.rows.depth + variant.parts) * 8 * variant.width
        return (len(program.reductions) + 1) * (size + stack)
    return size
