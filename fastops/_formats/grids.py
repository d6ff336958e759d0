"""The code books of the IQ2 and IQ3 formats, read from the `gguf` package that defines them."""

from functools import cache

import numpy as np
from numpy.typing import NDArray


@cache
def grid_of(name: str) -> NDArray[np.uint8]:
    """The magnitudes of each entry of a format's grid: one row of 4 or 8 for each index."""
    from gguf import quants

    definition = getattr(quants, name.upper())
    definition.init_grid()
    return np.array(definition.grid, np.uint8).reshape(definition.grid_shape)
