"""Affine quantization, packing and the block formats."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import fastops
from fastops._cli.check_cases.cases import LENGTH, Batch, case, sample
from fastops._formats.blocks import BLOCK_FORMATS, PlanarFormat


def quantization() -> Iterator[Batch]:
    x = sample("float32")
    yield [
        *(case("quantize", x, dtype, 0.37, 3) for dtype in ("uint4", "int8", "uint8", "int32")),
        *(case("quantize", x, dtype, 0.37) for dtype in ("float4_e2m1fn", "float8_e4m3fn")),
        *(case("dequantize", sample(dtype), 0.37) for dtype in ("int8", "int32", "float8_e5m2")),
        case("requantize", sample("int8"), "uint8", 0.37, -3, 0.61, 128),
    ]
    # Rows that end in a short block. The first ones hold the edge cases.
    rows = np.random.default_rng(0).standard_normal((300, 203), np.float32)
    rows.flat[:4096] = x[:4096]
    finite = rows[100:]
    yield [case("choose_scale", rows, "int8", axis=0)]
    yield [case("choose_scale", rows, "int4", block_size=32, scale_rule="search")]
    groupings: list[dict[str, Any]] = [{"axis": 0}, {"axis": 1, "block_size": 32}]
    for grouping in groupings:
        scale, _ = fastops.choose_scale(finite, "int8", **grouping, backend="cpu")
        yield [case("quantize", finite, "int8", scale, **grouping)]
    yield [case("pack", sample("int4"))]
    yield [case("unpack", sample("uint8"), "int4", 2 * LENGTH)]


def block_formats() -> Iterator[Batch]:
    rng = np.random.default_rng(0)
    rows, importance = rng.standard_normal((45, 768), np.float32), rng.random(768, np.float32)
    rows.flat[:4096] = sample("float32")[:4096]  # the edge cases
    for name in sorted(BLOCK_FORMATS, key=lambda name: name != "q4_k"):
        if name in ("iq3_s", "iq3_xxs", "iq2_s", "iq2_xs"):
            continue  # a driver takes seconds to compile each, and "iq2_xxs" has the same codec
        # One huge value would set the scale of a whole NVFP4 tensor.
        x = rows[6:] if name == "nvfp4" else rows
        if isinstance(BLOCK_FORMATS[name], PlanarFormat):
            x = x[:, :203]  # these rows may end in a short block
        yield [case("quantize_blocks", x, name)]
        if name in ("q4_k", "q4_0", "nvfp4", "mxfp4"):
            weights = importance[: x.shape[1]]
            yield [case("quantize_blocks", x, name, importance=weights)]
        if name in ("q4_k", "q6_k", "q5_0", "iq4_xs", "nf4", "nvfp4", "mxfp4"):
            yield [case("dequantize_blocks", fastops.quantize_blocks(x, name, backend="cpu"))]
