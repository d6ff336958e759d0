"""Layouts around other layouts, for models whose float weight is not the quantized one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import fastops
from fastops.checkpoints._containers.tensor import Array, Shape
from fastops.checkpoints._layouts.layout import Arrays, Layout, Part, Rows, transposed


@dataclass(frozen=True)
class Conv1D(Layout):
    """A linear layer that stands for GPT-2's `Conv1D`, whose weight is inputs by outputs."""

    inner: Layout

    @property
    def name(self) -> str:
        return self.inner.name

    def band(self, shape: Shape) -> int:
        return shape[0]

    def parts(self, shape: Shape) -> dict[str, Part]:
        return {role: p._replace(band=0) for role, p in self.inner.parts(shape[::-1]).items()}

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        shape = rows.weight_shape[::-1]
        every_row, arrays = Rows(shape, 0, 0, shape[0]), dict(parts)
        for role, part in self.inner.parts(shape).items():
            if part.band:
                arrays[role] = parts[role].reshape(-1, part.span(every_row)[2])
        return transposed(self.inner.decode(arrays, every_row, dtype))


@dataclass(frozen=True)
class DividedInputs(Layout):
    """A layer whose inputs AWQ divides by a vector. The float weight takes over that division."""

    inner: Layout

    @property
    def name(self) -> str:
        return self.inner.name

    def band(self, shape: Shape) -> int:
        return self.inner.band(shape)

    def parts(self, shape: Shape) -> dict[str, Part]:
        return self.inner.parts(shape) | {"divisor": Part("", None, shape[-1:], band=0)}

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        wide = np.float64 if dtype == np.float64 else np.float32
        values = self.inner.decode(parts, rows, wide)
        divisor = fastops.cast(parts["divisor"], wide)
        result: Array = fastops.cast(fastops.divide(values, divisor), dtype)
        return result
