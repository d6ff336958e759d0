"""Compares block-quantized data with the oracle's."""

import fastops
from tests.oracle import quantization as oracle
from tests.support import assert_same_bits


def assert_same_blocks(got, want):
    __tracebackhide__ = True
    assert isinstance(got, fastops.BlockQuantized)
    assert (got.shape, got.format) == (want.shape, want.format)
    if want.tensor_scale is None:
        assert got.tensor_scale is None
    else:
        assert_same_bits(fastops.to_host(got.tensor_scale), want.tensor_scale, note="tensor_scale")
    for name in ("scales", "data"):
        assert getattr(got, name).flags.c_contiguous
        assert_same_bits(fastops.to_host(getattr(got, name)), getattr(want, name), note=name)


def check(x, format, backend, rule="floor"):
    b = fastops.quantize_blocks(x, format, scale_rule=rule, backend=backend)
    assert_same_blocks(b, oracle.quantize_blocks(x, format, scale_rule=rule))
    return b
