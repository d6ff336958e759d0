"""What stands in for importance where none was measured: the magnitude of each weight.

Clipping a block's largest weights gives the least squared error, but a model depends on them
the most. In int4, MXFP4 and IQ4_NL, sparing them keeps it closer to the original.
"""

from typing import Any

import numpy as np

import fastops
from fastops.checkpoints._containers.tensor import Array

# Added to each magnitude, which is relative to its block's largest, so small weights count too.
_FLOOR = 1 / 6


@fastops.fuse
def _importance(blocks: Any) -> Any:
    magnitudes = abs(fastops.cast(blocks, np.float32))
    # A block of zeros, or one that is not finite, gives NaN, which importance may not hold.
    return fastops.nan_to_num(magnitudes / magnitudes.max(-1, keepdims=True)) + _FLOOR


def weighted_by_magnitude(x: Array, block: int) -> tuple[Array, Array]:
    """`x` and its importance, both flat, since importance runs along the last axis alone."""
    return x.reshape(-1), _importance(x.reshape(-1, block)).reshape(-1)
