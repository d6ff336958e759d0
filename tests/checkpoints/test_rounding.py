"""Choosing scales and rounding under them are separate steps of each layout."""

import numpy as np
import pytest

import fastops
from fastops.checkpoints._layouts.affine import Packed, Scaled
from fastops.checkpoints._layouts.blocks import Mx, Nvfp4
from fastops.checkpoints._layouts.layout import Rows

_FLOAT = np.dtype(np.float32)
LAYOUTS = [Scaled(np.dtype(fastops.float8_e4m3fn), (1, 0), _FLOAT), Packed(4, 32, _FLOAT)]
LAYOUTS += [Mx(4), Mx(8), Nvfp4()]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_rounding_keeps_the_scales_that_it_is_given(layout):
    x = np.random.default_rng(0).standard_normal((8, 64), np.float32)
    x[0] = 0
    constants = layout.constants(x.shape, lambda: float(abs(x).max()))
    scales = layout.choose_scales(x, None, constants)

    def stored(parts):
        return layout.decode({**parts, **constants}, Rows(x.shape, 0, 0, len(x)), np.float32)

    nearest = stored(layout.encode(x, None, constants))
    np.testing.assert_array_equal(stored(layout.round(x, scales, constants)), nearest)
    # Under the old scales, values far out of range are clamped.
    clamped = stored(layout.round(1e6 * x, scales, constants))
    assert abs(nearest).max() <= abs(clamped).max() < 100
