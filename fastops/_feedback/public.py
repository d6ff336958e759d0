"""`quantize_with_feedback`, and the checks of its arguments."""

import math
from numbers import Real
from typing import Any

import numpy as np

from fastops._dispatch import operands
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._feedback.grids import Array, BlockGrid, Grid, NumberGrid, Rounded
from fastops._feedback.refinement import Refiner
from fastops._feedback.rounding import Feedback
from fastops._formats.blocks import BLOCK_FORMATS
from fastops._formats.scalars import FORMATS, format_of
from fastops._ops.blocks import quantize_blocks
from fastops._ops.casts import cast
from fastops._ops.quantization import quantize
from fastops._settings import Backend, whole_number

_NUMBER_FORMATS = [name for name, x in FORMATS.items() if 2 <= x.bits <= 8 and x.min < 0]
# Feedback adds many errors to a weight, and the sum has to stay within float32.
_LARGEST_WITH_FEEDBACK = 2.0**110


def _matrix(name: str, given: Any) -> Array:
    array = operands.adopt(given)
    if not isinstance(array, np.ndarray):
        raise FastopsTypeError(f"{name} must be an array on the host, not {type(given).__name__}")
    if array.ndim != 2 or not array.size:
        raise FastopsValueError(
            f"{name} must be a matrix with elements, not of shape {array.shape}"
        )
    matrix: Array = array if array.dtype == np.float32 else cast(array, np.float32)
    if not np.isfinite(matrix).all():
        raise FastopsValueError(f"{name} must be finite in float32, but holds NaN or inf")
    return matrix


def _check_moments(moments: Array, width: int) -> None:
    if moments.shape != (width, width):
        raise FastopsValueError(
            f"moments has shape {moments.shape}, but rows of {width} weights need"
            f" {(width, width)}: x.T @ x, where each row of x is one input of the layer"
        )
    squares = np.diagonal(moments)
    # Two products find a missing triangle without a transposed copy of the matrix.
    ramp = np.linspace(1 / width, 2 / width, width, dtype=np.float32)
    if squares.min() < 0 or abs(moments @ ramp - ramp @ moments).max() > 1e-3 * squares.mean():
        raise FastopsValueError(
            "moments must be symmetric with no negative diagonal, as x.T @ x is"
        )


def _grid(
    weight: Array, format: Any, block_size: Any, scale_dtype: Any, backend: Backend | None
) -> NumberGrid | BlockGrid:
    if isinstance(format, str) and format in BLOCK_FORMATS:
        if block_size is not None or scale_dtype is not None:
            raise FastopsValueError(f"{format} has its own scales: drop block_size and scale_dtype")
        outer = None
        if format == "nvfp4":
            outer = quantize_blocks(weight, format, backend=backend).tensor_scale
        return BlockGrid(format, outer, backend)
    try:
        name = format_of(format).name
    except FastopsTypeError:
        name = ""
    if name not in _NUMBER_FORMATS:
        raise FastopsValueError(
            "format must be a format of quantize_blocks, or a signed type of 2 to 8 bits such as"
            f" int4, not {format!r}"
        )
    block = 0 if block_size is None else whole_number("block_size", block_size, 1)
    return NumberGrid(name, block, scale_dtype, backend)


def _rounded(weight: Array, moments: Array, grid: Grid, damping: float, sweeps: int) -> Rounded:
    """Round with feedback, with more damping if float error has left the moments indefinite."""
    if max(weight.max(), -weight.min()) > _LARGEST_WITH_FEEDBACK:
        moments, sweeps = np.diag(moments.diagonal()), 0
    for amount in (damping, damping + 0.01, damping + 0.1, damping + 1):
        try:
            feedback = Feedback(moments, amount, grid.block, grid.together)
            rounded = feedback.round(weight, grid)
            if sweeps:
                Refiner(feedback).improve(weight, rounded, grid, sweeps)
            return rounded
        except np.linalg.LinAlgError:
            continue
    raise FastopsValueError("moments is far from positive semidefinite, which x.T @ x always is")


def quantize_with_feedback(
    weight: Any,
    moments: Any,
    format: Any,
    *,
    block_size: int | None = None,
    scale_dtype: Any = None,
    damping: float = 0.1,
    sweeps: int = 0,
    backend: Backend | None = None,
) -> Any:
    """Quantize a linear layer's weight for the least error in the layer's outputs.

    As in GPTQ, the weights of a row make up for each other's rounding errors. The scales are
    searched too. The result is a `BlockQuantized` for a block format. For a scalar type it is
    `(codes, scale)`, which `dequantize` takes with the same `block_size`, or else with `axis=0`.

    Both back ends give the same bits. The matrix products are NumPy's, so the result may differ
    between machines and with the number of NumPy's threads.

    Parameters
    ----------
    weight
        A finite matrix on the host, outputs by inputs. Its rows must be whole blocks. If a
        magnitude exceeds 2**110, feedback could overflow, so only the scales are searched.
    moments
        `x.T @ x` or any multiple of it, where each row of `x` is one input of the layer. It may be
        singular.
    format
        A format of `quantize_blocks`, or a signed type of 2 to 8 bits such as `int4`.
    block_size
        For a scalar type, how many weights of a row share a scale. By default, all of them.
    scale_dtype
        For a scalar type, the float type of the scale. By default float32.
    damping
        How far to distrust the correlations in `moments`, relative to its diagonal. Use more where
        `x` has few rows. A large value turns the feedback off, which leaves only a search for
        scales like the one that `quantize_blocks` makes with `importance`.
    sweeps
        How often all weights are rounded again, each for the errors of all the others. 12 sweeps
        take 6 to 11% off the error of a real layer, and fewer than 6 gain little. A sweep costs
        one product of the weight with a matrix of the size of `moments`. No row ends worse.
    backend
        "cpu", "opencl" or "auto". None takes the one set by `config`.
    """
    with naming("quantize_with_feedback"):
        weight, moments = _matrix("weight", weight), _matrix("moments", moments)
        _check_moments(moments, width := weight.shape[1])
        if not isinstance(damping, Real) or not 0 <= float(damping) < math.inf:
            raise FastopsValueError(
                f"damping must be a finite number of 0 or more, not {damping!r}"
            )
        sweeps = whole_number("sweeps", sweeps, 0)
        grid = _grid(weight, format, block_size, scale_dtype, backend)
        if grid.block and width % grid.block:
            raise FastopsValueError(
                f"rows of {width} weights are no multiple of the block of {grid.block}; pad them,"
                " or choose a format with smaller blocks"
            )
        values, scales = _rounded(weight, moments, grid, min(float(damping), 1e9), sweeps)
        if isinstance(grid, BlockGrid):
            return grid.pack(values, scales)
        scale = scales if grid.block else scales[:, 0]
        return quantize(values, grid.format, scale, backend=backend, **grid.grouping), scale
