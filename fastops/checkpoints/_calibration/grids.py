"""Adapts each layout to the `Grid` interface, which rounding with error feedback uses."""

from typing import Any

import numpy as np

import fastops
from fastops._feedback.grids import BlockGrid, Grid
from fastops.checkpoints._containers.tensor import Array
from fastops.checkpoints._layouts.affine import Packed, Scaled
from fastops.checkpoints._layouts.blocks import GgufBlocks, Mx, Nvfp4
from fastops.checkpoints._layouts.layout import Arrays, ScaledLayout, WritableLayout


class GgufGrid(BlockGrid):
    def parts(self, values: Array, stored: Array) -> Arrays:
        return {"codes": self.pack(values, stored).data}


class ScaledGrid(Grid):
    """The grid of a layout whose scales are a tensor of their own."""

    def __init__(self, layout: ScaledLayout, constants: Arrays) -> None:
        self._layout, self._constants = layout, constants
        self.block = self.group = layout.block
        if isinstance(layout, Scaled):
            self.format, self.block, self.group = layout.codes.name, 0, layout.tile[1]
        elif isinstance(layout, Packed):
            self.format, self.block, self.group = layout.name, layout.group, layout.group
            self.has_free_scales = True
        else:
            self.format = "float8_e4m3fn" if layout.name == "mxfp8" else "float4_e2m1fn"
        self._height = 0

    def search(self, x: Array, importance: Array) -> Array:
        self._height = len(x)
        stored = self._layout.choose_scales(x, importance, self._constants)["scale"]
        return stored.reshape(len(stored), -1)

    def expand(self, stored: Array) -> tuple[Array, Array | None]:
        layout = self._layout
        if isinstance(layout, Nvfp4):
            return layout.joined_scale({"scale": stored, **self._constants}), None
        scale: Any = stored.view(fastops.float8_e8m0fnu) if isinstance(layout, Mx) else stored
        if isinstance(layout, Scaled):  # a tile's scale serves all its rows
            scale = scale.repeat(layout.tile[0], axis=0)[: self._height]
        return scale.astype(np.float32), None

    def parts(self, values: Array, stored: Array) -> Arrays:
        return self._layout.round(values, {"scale": stored}, self._constants)


def grid_of(layout: WritableLayout, constants: Arrays) -> GgufGrid | ScaledGrid:
    if isinstance(layout, GgufBlocks):
        return GgufGrid(layout.format)
    assert isinstance(layout, ScaledLayout)
    return ScaledGrid(layout, constants)
