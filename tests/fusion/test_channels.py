"""Indexing, assignment and stacking inside a fused function."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import fastops
from tests.fusion.support import RGB, X, Y, assert_alike, check, strict
from tests.support import assert_same_bits, kinds, refused

MATRIX = np.float32([[1, 2, 0], [0.5, 0, 4], [-1, 8, 0.25]])


def to_grey(rgb):
    return (
        rgb[..., 0] * np.float32(0.3) + rgb[..., 1] * np.float32(0.6) + rgb[..., 2] // 9
    ).astype(np.uint8)


def to_opponent(rgb):
    scaled = rgb.astype(np.float32) / 255
    r, g, b = scaled[..., 0], scaled[..., 1], scaled[..., 2]
    return np.clip(np.stack([r + g + b, r - g, b > g], axis=-1) * MATRIX[0], 0, 1)


def fills_channels(rgb):
    out = np.empty((*rgb.shape[:-1], 4), np.int16)
    out[..., :3] = rgb[..., ::-1]
    out[..., 3] = 255
    green = out[..., 1]
    out[..., 1] -= out[..., 0]
    out *= 2
    return out, green


@pytest.mark.parametrize("function", [to_grey, to_opponent])
def test_channels_take_one_kernel(function, backend):
    check(function, RGB, backend=backend, kernels=1)


def test_assignment_to_channels(backend):
    check(fills_channels, RGB, backend=backend, kernels=2)


def test_joining_in_other_ways():
    def function(x, y):
        planes = np.array([x, y, x > y])
        first, second, _ = planes * 2
        return (
            *(np.concatenate([x, y[:2] * 2])[1:] + 1, np.dstack([x, y]), np.hstack([x, y])),
            *(np.vstack([x[0], y]), first - second, planes[::-2, 0], np.squeeze(x[:1, None])),
            *(np.expand_dims(x, (0, -1)), np.column_stack([x[0], Y[1]])),
        )

    check(function, X, Y)


def test_transposes():
    def function(rgb, row):
        r, g, b = np.moveaxis(rgb + row[:3], -1, 0)
        planes = np.array([r + g, b]).T
        planes.T[1] *= 2
        return (
            planes,
            (rgb * row[:3]).transpose(1, 2, 0),
            rgb.swapaxes(0, -1)[1],
            np.rollaxis(rgb, 2),
        )

    check(function, RGB, X[0])


def test_mixing_channels_by_a_product():
    check(lambda x: (x @ MATRIX, np.dot(x, MATRIX[1]), x[..., [2, 0]]), RGB)


def test_a_small_matrix_on_the_left(backend):
    def function(x, planes, stacked):
        columns = x[..., None]
        mixed = np.matmul(MATRIX, columns).squeeze(-1)
        return mixed, MATRIX[:2] @ planes, MATRIX[1] @ planes, stacked @ columns

    stacked = RGB[..., None, :] // np.array([[3], [5]], np.uint8)
    check(function, RGB, RGB[0].T, stacked, backend=backend)
    for function in (lambda x: np.dot(MATRIX, x[..., None]), lambda x: x[0].T @ x[0]):
        with refused(TypeError, "matri"):
            strict(function)(RGB)


def test_a_product_of_selected_pixels_names_the_mask():
    with refused(TypeError, "x[mask]"):
        strict(lambda x: x[x[..., 0] > 9] @ MATRIX)(RGB)


def test_a_stencil(backend):
    def smooth(u):
        v = u.copy()
        v[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        return v

    check(smooth, X, backend=backend)


def test_out_may_be_the_array_that_is_rearranged(backend):
    for function in [lambda x: x[::-1] + x, lambda x: np.concatenate([x[1:], x[:1]])]:
        x = np.arange(30_000, dtype=np.float32)
        expected = function(x)
        assert_same_bits(fastops.fuse(function)(x, out=x, backend=backend), expected)


def test_stochastic_rounding_of_a_stack_has_the_unfused_bits():
    def function(x, y):
        both = np.stack([x, y], -1)
        return fastops.cast(both, fastops.bfloat16, rounding="stochastic", seed=1)

    check(function, X, Y)
    check(lambda x: function(x, x)[1], X)


def test_the_values_of_an_indexed_scale_are_checked():
    fused = fastops.fuse(lambda x, scales: fastops.quantize(x, np.int8, scales[0], axis=0))
    scales = np.stack([np.abs(Y[:, 0]), np.zeros(9, np.float32)])
    assert_same_bits(fused(X, scales), fastops.quantize(X, np.int8, scales[0], axis=0))
    with refused(ValueError, "scale"):
        fused(X, scales[::-1])


def test_plans_specs_and_dask():
    fused, expected = fastops.fuse(to_opponent), to_opponent(RGB)
    planned = fastops.plan(fused, fastops.Spec(RGB.shape, RGB.dtype))
    assert planned.results == (fastops.Spec(RGB.shape, np.float32),)
    assert_same_bits(planned(np.asfortranarray(RGB)), expected)
    lazy = da.from_array(RGB, (4, 20, 2))
    assert fastops.validate(fused, lazy)
    assert_same_bits(fused(lazy).compute(), expected)
    assert_same_bits(fastops.fuse(lambda x: x[1:] - x[:-1])(lazy).compute(), np.diff(RGB, axis=0))


@pytest.mark.opencl
def test_device_arrays():
    result = fastops.fuse(to_opponent)(fastops.to_device(RGB)[1:])
    assert_same_bits(fastops.to_host(result), to_opponent(RGB[1:]))


def test_new_lengths_compile_nothing():
    fused = fastops.fuse(lambda x: x[2:] - x[:-2])
    fused(X.ravel())
    with fastops.profile() as profile:
        for length in (600, 100, 3, 2, 1, 0):
            x = X.ravel()[:length]
            assert_same_bits(fused(x), x[2:] - x[:-2])
    assert "compile" not in kinds(profile)


def index_of(data, shape):
    return data.draw(basic_indices(shape, allow_newaxis=True, max_dims=4))


@settings(max_examples=60)
@given(st.data())
def test_any_basic_index_of_broadcast_and_joined_values(data):
    shape = data.draw(array_shapes(max_dims=3, max_side=4))
    thin = tuple(n if data.draw(st.booleans()) else 1 for n in shape)[
        data.draw(st.integers(0, 1)) :
    ]
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x, y = (np.arange(np.prod(s), dtype=np.int32).reshape(s) for s in (shape, thin))
    joined = np.concatenate([x, x], axis)
    first, second, third = (index_of(data, s) for s in (shape, joined.shape, shape))

    def function(x, y):
        z = x - y
        read = z[first].copy(), np.concatenate([z, x], axis)[second]
        z[third] = x[third]
        return *read, z

    assert_alike(fastops.fuse(function)(x, y, backend="cpu"), function(x, y))
