"""Every shape of kernel on Oclgrind, a simulator that reports invalid accesses and data races.

The tests start this module as a program under `oclgrind`.
"""

import sys
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import fastops
from fastops._backends.opencl import kernels, tuner
from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._ir.values import I32, look_up
from fastops._trace.trace import combine
from tests.opencl.oclgrind import check, simulate
from tests.opencl.support import altered

pytestmark = pytest.mark.oclgrind

X = np.random.default_rng(0).standard_normal((5, 96), np.float32)
CODES = (X * 50).astype(np.int32).astype(np.uint8)


@pytest.mark.parametrize("name", ["elementwise", "groups", "structs"])
def test_nothing_is_reported(name):
    assert simulate(name, __name__) == ""


def test_a_faulty_kernel_is_reported():
    report = simulate("faulty", __name__)
    assert "Invalid write" in report and "data race" in report


def _look_up(table, index):
    return combine(table.format, look_up(table.table(), index.value.to(I32)), index)


def from_table(table, index, backend):
    return call(Elementwise("look_up", _look_up), (table, index), (), None, backend)


def into_gaps(x, backend):
    out = np.zeros((x.shape[0], 2 * x.shape[1]), x.dtype)
    fastops.negative(x, out=out[:, ::-2], backend=backend)
    return out


def in_place(x, backend):
    x = x.copy()
    return fastops.add(x, x, out=x, backend=backend)


def every_access():
    mixed = fastops.fuse(lambda x, row, column, gain: (x * row + column * gain, x > 0))
    check(fastops.negative, X.ravel()[:477])  # dense, with a tail
    for columns in (96, 37, 3):  # whole vectors, padded rows, short rows
        check(mixed, X[:, :columns], X[0, :columns], X[:, :1], 0.5)
    check(into_gaps, X[::-1, :37].T)
    check(in_place, X.ravel()[:477])


def elementwise():
    with mock.patch.object(kernels, "kernel_source", wraps=kernels.kernel_source) as sources:
        with altered():
            every_access()
            unaligned = np.ndarray((5, 37), np.float32, CODES & 63, 1, (75, 2))
            check(fastops.negative, unaligned)
            check(fastops.cast, X[:, :37], fastops.bfloat16, rounding="stochastic", seed=1)
            check(fastops.cast, X.ravel()[:477], np.float16)
            check(from_table, np.arange(256, dtype=np.int16), np.append(CODES, np.uint8(255)))
        with altered(is_cpu=True, max_parameter_bytes=64):  # loose vectors; layout in a buffer
            every_access()
        default = tuner.default_tuning
        several = mock.patch.object(
            tuner, "default_tuning", lambda *args: default(*args)._replace(items=4, local=8)
        )
        with altered(), several:
            every_access()
    variants = [built.args[2] for built in sources.call_args_list]
    addressings = {addressing for variant in variants for addressing in variant.addressings}
    assert {addressing.mode for addressing in addressings} == {
        "value",
        "dense",
        "row",
        "splat",
        "lanes",
    }
    assert {addressing.aligned for addressing in addressings} == {False, True}
    for field in ("parts", "padded", "misaligned", "by_value"):
        assert len({getattr(variant, field) for variant in variants}) > 1, field


def packed(x, backend):
    data = fastops.pack(x, backend=backend)
    return data, fastops.unpack(data, x.dtype, x.shape, backend=backend)


def in_blocks(x, format, backend):
    blocks = fastops.quantize_blocks(x, format, backend=backend)
    return *blocks._arrays(), fastops.dequantize_blocks(blocks, backend=backend)


def groups():
    with altered():
        for dtype in (fastops.int4, fastops.uint1):
            check(packed, CODES.ravel()[:477].astype(dtype))
        for format in ("mxfp8_e4m3", "mxfp4", "nvfp4"):
            check(in_blocks, X[:, :45].copy(), format)
        check(in_blocks, X, "mxfp4")
        check(fastops.choose_scale, X[:, :45].copy(), np.int8, axis=1, symmetric=False)
        check(fastops.choose_scale, np.tile(X.ravel()[:477], 9), np.int8)
        check(fastops.quantize, X[:, :45].copy(), np.int8, 1 + X[:, :5] ** 2, block_size=10)


def structs():
    with altered():
        check(in_blocks, X[:3, 1:33], "q5_0")  # an odd number of blocks, with gaps between them
        check(in_blocks, X.ravel()[:256], "q3_k")


def faulty():
    d = fastops.to_device(X)
    source = "kernel void faulty(global int *x) { x[0] = x[-1] = get_global_id(0); }"
    cl.Program(d.context, source).build().faulty(d.queue, (2,), (1,), d.base_data).wait()


if __name__ == "__main__":
    {"elementwise": elementwise, "groups": groups, "structs": structs, "faulty": faulty}[
        sys.argv[1]
    ]()
    print(fastops.devices()[0].name)
