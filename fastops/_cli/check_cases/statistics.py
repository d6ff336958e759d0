"""Cases of NaN-skipping reductions, scans and moving windows, on each kind of row."""

from collections.abc import Iterator

import numpy as np

from fastops._cli.check_cases.cases import Batch, case


def statistics() -> Iterator[Batch]:
    random = np.random.default_rng(0)
    numbers = np.ldexp(random.uniform(-1, 1, 150_000), random.integers(-6, 6, 150_000))
    numbers[::101] = np.nan
    x = numbers.astype(np.float32)
    rows, columns = x[:30_030].reshape(6, 5005), x[:30_000].reshape(300, 100)
    yield [case(name, rows, 1) for name in ("nanstd", "nanmax", "nanargmin", "count_nonzero")]
    yield [case("nancumsum", x), case("nancumsum", columns, 0), case("nanprod", 1 + rows / 64, 1)]
    yield [case("cummax", np.nan_to_num(rows), 1)]
    yield [
        case("move_mean", rows, 5),
        case("move_std", rows, 100, 2),
        case("move_max", columns, 20, 3, 0),
    ]
