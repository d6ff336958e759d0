"""Without importance, int4, MXFP4 and IQ4_NL spare the largest weight of each block."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import fastops
from fastops import checkpoints
from tests.checkpoints.support import (
    UP,
    Q,
    assert_refused,
    decoded,
    load,
    load_gguf,
    relative_error,
    weights,
    write_folder,
    write_gguf,
    write_imatrix,
)
from tests.support import assert_same_bits

pytestmark = pytest.mark.parametrize("scheme", ["int4", "mxfp4", "iq4_nl"])


def restored(x, scheme, importance=None):
    if scheme != "iq4_nl":
        save_file({Q: x}, "in.safetensors")
        options = {"importance": importance, "group_size": 32 if scheme == "int4" else None}
        checkpoints.quantize("in.safetensors", "out.safetensors", scheme, force=True, **options)
        return decoded(load("out.safetensors"), Q, scheme)
    write_gguf("in.gguf", {UP: x})
    checkpoints.quantize("in.gguf", "out.gguf", scheme, force=True, importance=importance)
    return load_gguf("out.gguf")[1][UP]


def test_the_largest_weights_are_nearer_than_under_even_importance(scheme):
    x = weights(64, 256)
    write_imatrix("even", {UP if scheme == "iq4_nl" else Q: np.ones((1, 256), np.float32)})
    spared, even = restored(x, scheme), restored(x, scheme, "even")
    magnitudes = abs(x.astype(np.float32)).reshape(-1, 32)
    top = (magnitudes == magnitudes.max(1, keepdims=True)).reshape(x.shape)
    share = 0.99 if scheme == "mxfp4" else 0.8  # a power of two leaves little to choose
    assert relative_error(spared[top], x[top]) < share * relative_error(even[top], x[top])
    assert relative_error(spared, x) < 1.03 * relative_error(even, x)


def test_a_row_depends_on_neither_its_neighbours_nor_the_back_end(scheme, backend):
    x = weights(40, 256)
    with fastops.config(backend="cpu"):
        expected = restored(x, scheme)
    x[0], x[1] = 0, 12288
    with fastops.config(backend=backend):
        found = restored(x, scheme)
    assert_same_bits(found[2:], expected[2:])
    assert not found[0].any() and np.allclose(found[1], 12288, rtol=0.01)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_is_named_as_the_cause(scheme, value):
    x = weights(4, 64)
    x[1, 5] = value
    write_folder("in", {Q: x})
    write_gguf("in.gguf", {UP: x})
    files = "in.gguf out.gguf" if scheme == "iq4_nl" else "in out"
    assert_refused(f"quantize {files} --scheme {scheme}", "NaN or inf")
