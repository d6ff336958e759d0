"""NVFP4's tensor scale: the one that the caller gives, or else one from the largest element."""

import numpy as np

from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.layout import View
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import FastopsValueError
from fastops._formats.scalars import FLOAT32
from fastops._lowering.blocks import nvfp4
from fastops._lowering.blocks.programs import float32_copier
from fastops._lowering.casts import cast
from fastops._ops.group_reductions import reaches
from fastops._ops.grouping import Grouping
from fastops._trace.trace import Traced, combine


def _from_largest(x: Traced) -> Traced:
    (largest,) = reaches(x, Grouping(None), symmetric=True)
    narrowed = cast(largest.value, largest.format, FLOAT32, saturate=True)
    return combine(FLOAT32, nvfp4.tensor_scale(narrowed), largest)


_FROM_LARGEST = Elementwise("quantize_blocks", _from_largest)


def choose_tensor_scale(schedule: Schedule, x: View, result: View) -> None:
    _FROM_LARGEST.add_step(schedule, [x], (), [result])


def copy_tensor_scale(schedule: Schedule, position: int, result: View) -> None:
    """Take the tensor scale from the call's argument at `position`."""
    given = schedule.array(position)
    if given.shape not in ((), (1,)):
        raise FastopsValueError(f"tensor_scale must be one number, not of shape {given.shape}")
    least = nvfp4.LEAST_TENSOR_SCALE

    def check(args: Arguments) -> None:
        number = args[position]
        if isinstance(number, np.ndarray) and not least <= number.item() <= FLOAT32.max:
            raise FastopsValueError(
                f"tensor_scale must be finite and positive, from {least:.2g} up, not {number}"
            )

    schedule.checks.append(check)
    schedule.map(float32_copier(given.dtype), (), [given._replace(shape=(), strides=()), result])
