"""Cases of reductions. Float sums come first, as their bits depend on the order of adding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import fastops
from fastops._cli.check_cases.cases import Batch, Case, case, sample


@fastops.fuse
def _scaled_softmax(x: Any) -> Any:
    powers = fastops.exp(x - fastops.max(x, -1, keepdims=True))
    shares = powers / fastops.sum(powers, -1, keepdims=True)
    scale, _ = fastops.choose_scale(shares, "float8_e4m3fn", axis=0)
    return shares, fastops.quantize(shares, "float8_e4m3fn", scale, axis=0), scale


def reductions() -> Iterator[Batch]:
    random = np.random.default_rng(0)
    numbers = np.ldexp(random.uniform(-1, 1, 300_000), random.integers(-6, 6, 300_000))
    x = numbers.astype(np.float32)
    # Rows that one work-item, a warp and a work-group hold, longer ones, and rows side by side.
    shapes = [(1000, 3), (500, 100), (50, 4096), (9, 30_011)]
    matrices = [x[: rows * columns].reshape(rows, columns) for rows, columns in shapes]
    yield [
        *(case("sum", matrix, 1) for matrix in matrices),
        case("sum", matrices[1], 0),
        case("sum", x),
        case("var", numbers[:50_000].reshape(50, 1000), 1),
    ]
    for name in ("bfloat16", "int8", "int64"):
        rows = sample(name)[: 2**16].reshape(64, 1024)
        yield [case(each, rows, 1) for each in ("sum", "max", "argmin", "all")]
    rows = sample("float32")[: 2**16].reshape(128, 512)
    yield [case(each, rows, 0) for each in ("min", "argmax", "any")]
    yield [Case(_scaled_softmax, (matrices[2],), {})]
