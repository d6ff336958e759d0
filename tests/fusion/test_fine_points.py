"""NumPy's less-known rules for aliases, scalars and types, which a fused function follows too."""

import collections
import enum
import functools
from collections import defaultdict

import numpy as np
import pytest

import fastops
from tests.fusion.support import RGB, X, check

POINT = np.array(1.5, np.float32)
WIDE = np.float64(0.1)


def test_which_0_d_values_are_arrays_and_which_are_scalars():
    def function(x):
        masked = x.copy()
        masked[x < 0] = 0
        arrays = [np.asarray(x * 2), np.copy(x * 2), x.astype("f2"), np.where(x > 0, x, 0), masked]
        values = [*arrays, x * 2, (x * 2).copy(), (x * 2).astype("f2"), np.float32(x), x[()]]
        aliases = list(values)
        for i in range(len(values)):
            values[i] *= WIDE
        return values, aliases, [np.isscalar(value) for value in aliases]

    check(function, POINT)


@functools.singledispatch
def _sign(given):
    return -1


_sign.register(np.ndarray, lambda given: 1)


def test_every_way_to_ask_for_the_type():
    class Asks:
        def __init__(self, given):
            self.answer = isinstance(given, np.ndarray)

    def function(x):
        match x:
            case np.ndarray():
                x = x + 1
        return x * _sign(x), Asks(x).answer, isinstance(x[0, 0], np.float32), x.nbytes

    check(function, X)


def test_decorators_get_the_very_objects_that_they_decorate():
    def function(x):
        @staticmethod
        @functools.cache
        def gain(n: int):
            return n + 1

        assert gain.__func__.cache_info().currsize == 0
        assert gain.__func__.__wrapped__.__annotations__ == {"n": int}
        return x * gain(1)

    check(function, X)


def test_aliases_see_every_update():
    def function(x):
        y = x[:, :2] + 0
        alias = y.conj()
        y @= np.float32([[0, 1], [2, 0]])
        return alias, (x > 0).conj()

    check(function, X)


def test_a_view_of_masked_elements_is_an_alias_and_an_array_index_makes_a_copy():
    def function(x):
        chosen, y = x[x > 0], x.copy()
        bits = chosen.view(np.int32)
        bits += 1
        y[x > 0] = chosen
        row = y[np.array(1)]
        row += 1
        return y, row

    check(function, X)


def _sets_flat(x):
    x.flat = 0


def _writes_to_a_fortran_array(x):
    np.asfortranarray(x.T)[0] = 1


def _writes_to_a_reshaped_fortran_array(x):
    x.copy(order="F").reshape(-1)[0] = 1


@pytest.mark.parametrize(
    "function",
    [
        _sets_flat,
        _writes_to_a_fortran_array,
        _writes_to_a_reshaped_fortran_array,
        lambda x: x.tolist(),
        lambda x: (x, "label"),
        lambda x: x.item(0),
        lambda x: round(x.max()),
        lambda x: np.place(x, x > 0, [1, 2]),
        lambda x: x[..., []],
        lambda x: np.zeros(x.shape, like=x),
        lambda x: np.full(x.shape, 2.0, device="cpu"),
        lambda x: x.view(type=np.ndarray),
    ],
)
def test_rare_uses(function):
    check(function, X, strict=False)


def test_a_subclass_of_int_is_weak_only_in_fastops_own_functions():
    three = enum.IntEnum("Numbers", {"THREE": 3}).THREE
    check(lambda x: (x * three, x**three, np.where(x > 9, x, three), fastops.add(x, three)), RGB)


def test_conversions_come_before_joining_and_reducing():
    def function(x, big):
        total = np.zeros_like(x[0, 0], np.float64)
        np.sum(x[0].astype(np.float16) * 8, 0, out=total)
        filled = np.zeros_like(big, shape=2)
        filled[:] = [2**53 + 1, 0.5]
        return total, filled, np.maximum.reduce(x, dtype=np.int8), np.array([big[0], 0.5], np.int64)

    check(function, RGB, np.array([2**53 + 1]))


def test_lists_of_arrays_are_reduced_as_stacks():
    check(lambda x: (np.sum([x, x + 1], axis=0), np.maximum.reduce([x, -x, x // 2])), RGB)


def test_values_with_axes_of_length_one_are_assigned():
    def function(x):
        y = x.copy()
        y[0] = x[1:2]
        y[x > 3] = np.float32([7])
        return y

    check(function, X)


def test_extract_and_place():
    def function(x):
        y = np.zeros_like(x)
        np.place(y, x < -1, np.nan)
        np.place(y, 1 - (x < 0), np.sqrt(np.extract(1 - (x < 0), x)))
        return y

    check(function, X)


def test_a_reduction_assigned_to_a_channel():
    def function(rgb):
        planes = np.empty_like(rgb)
        planes[..., 0], planes[..., 1], planes[..., 2] = rgb.max(-1), rgb.min(-1), 0
        planes[planes > 200] = 1
        kept = rgb.max((0, 2), keepdims=True)
        return planes, kept[0, 2:, :1], kept[-1, :, 0], rgb.max(keepdims=True)[0, 0, 0]

    check(function, RGB)


def test_a_python_number_among_choices_takes_their_type():
    check(lambda x: (np.choose(x > 0, [x, 1]), np.choose(x > 0, [1, 2.5])), X)


def test_other_kinds_of_dict():
    check(lambda given: given["x"] + given["absent"], collections.defaultdict(lambda: 2, x=X))
    check(lambda x: collections.Counter(total=x), X)


def test_a_list_of_channels():
    check(lambda rgb, order: (rgb[:, :, [2, 0]], rgb[..., order]), RGB, [2, 1, 0])


def test_the_method_take_and_the_array_api():
    table = np.arange(256.0) ** 2
    check(
        lambda x: (
            table.take(x),
            np.ndarray.take(table, x),
            x.__array_namespace__().square(x),
            x.imag,
        ),
        RGB,
    )


def test_a_returned_defaultdict_keeps_its_factory():
    fused, x = fastops.fuse(lambda x: defaultdict(list, doubled=x * 2)), np.ones(3)
    for found in (fused(x), fused(x, out=(np.empty(3),)), fastops.plan(fused, x)(x)):
        assert (found["doubled"].tolist(), found["other"]) == ([2, 2, 2], [])
