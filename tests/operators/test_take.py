"""`take`: look-ups in any table, and indices that are out of range."""

import dask.array as da
import numpy as np
import pytest

import fastops
from tests.oracle import samples
from tests.support import assert_same_bits, kinds, refused, run_together

TABLE = np.arange(10, 20, dtype=np.float32)


def test_tables_and_indices_of_many_types(backend):
    pairs = [("uint8", "uint8"), ("float32", "int64"), ("bool", "int8"), ("float64", "uint64")]
    pairs += [("bfloat16", "uint32"), ("int4", "int16"), (">i2", "int32"), ("int64", "bool")]
    calls = []
    for seed, (entries, kind) in enumerate(pairs):
        table = samples.mixed(np.dtype(entries).name, 100, seed).astype(entries)
        indices = np.random.default_rng(seed).integers(-100 * ("u" not in kind), 100, (7, 45))
        calls.append((fastops.take, (table, indices.astype(kind)), {}))
    for (_, (table, indices), _), result in zip(calls, run_together(calls, backend), strict=True):
        assert_same_bits(result, np.take(table, indices).astype(table.dtype.name), indices)


@pytest.mark.parametrize("length", [1, 17, 255, 256, 300])
def test_byte_tables(length, backend):
    table = samples.random_codes("uint8", length)
    indices = (samples.random_codes("uint8", 5003, 1) % np.int16(length)).astype(np.uint8)
    assert_same_bits(fastops.take(table, indices, backend=backend), table[indices], indices)


def test_a_table_in_any_layout(backend):
    indices, wide = np.int8([0, -1, 3, 4]), np.arange(40, dtype=np.float32).reshape(5, 8)
    unaligned = np.frombuffer(b"\0" + TABLE.tobytes(), np.float32, offset=1)
    for table in [wide[:, 3], TABLE[::-1], np.broadcast_to(TABLE[2], 9), unaligned, wide[2, 1:]]:
        assert_same_bits(fastops.take(table, indices, backend=backend), table[indices])
    assert fastops.take([1.5, 2.5], -1, backend=backend) == 2.5


def test_out_may_be_the_table_or_the_indices():
    for place in (0, 1):
        operands = np.arange(5000)[::-1].copy(), np.roll(np.arange(5000), 7)
        expected = np.take(*operands)
        assert_same_bits(fastops.take(*operands, out=operands[place]), expected)


@pytest.mark.parametrize(
    ("dtype", "index"),
    [("uint8", 10), ("int8", -11), ("int64", 2**32), ("int64", -(2**63)), ("uint64", 2**64 - 1)],
)
def test_an_index_out_of_range_raises_and_out_is_untouched(dtype, index, backend):
    indices, out = np.zeros(1000, dtype), np.zeros(1000, np.float32)
    fastops.take(TABLE, indices, out=out, backend=backend)
    indices[777], out[:] = index, 0
    with refused(IndexError, "take", f"index {index} ", "length 10"):
        fastops.take(TABLE, indices, out=out, backend=backend)
    assert not out.any()


def test_the_check_follows_the_length_of_each_table():
    indices = np.uint8([3, 255])
    assert fastops.take(np.arange(256), indices).tolist() == [3, 255]
    with fastops.profile() as profile:
        fastops.take(np.arange(300), indices)
    assert kinds(profile) == ["kernel"]  # no uint8 can be out of range
    with refused(IndexError, "255"):
        fastops.take(np.arange(255), indices)


def test_computed_tables_and_indices(backend):
    @fastops.fuse
    def twice(table, x, step):
        return fastops.take(table * 2, fastops.cast(x * step, np.int32)) + 1

    x = np.linspace(0, 1, 100, dtype=np.float32)
    expected = (TABLE * 2)[(x * 9).astype(np.int32)] + 1
    assert_same_bits(twice(TABLE, x, 9, backend=backend), expected)
    with refused(IndexError, "take", "index 12"):
        twice(TABLE, x, 12, backend=backend)


@pytest.mark.opencl
def test_on_a_device_an_index_is_clamped():
    indices = fastops.to_device(np.int64([-11, -10, 9, 10, 2**40]))
    for table in (TABLE, fastops.to_device(TABLE)):
        assert fastops.to_host(fastops.take(table, indices)).tolist() == [10, 10, 19, 19, 19]


def test_lazy_indices():
    indices = np.arange(-10, 10)
    for table in (TABLE, TABLE[::-1]):
        assert_same_bits(fastops.take(table, da.from_array(indices, 7)).compute(), table[indices])


def test_refusals_and_empty_arrays():
    assert fastops.take(TABLE[:0], np.zeros((0, 3), int)).shape == (0, 3)
    with refused(IndexError, "take", "empty"):
        fastops.take(TABLE[:0], [0])
    with refused(TypeError, "take", "integers", "float64"):
        fastops.take(TABLE, [1.0])
    with refused(ValueError, "take", "one axis"):
        fastops.take(np.eye(3), [1])


def test_indexing_in_a_fused_function(backend):
    palette = samples.random_codes("uint8", (40, 3))

    def colour(x, shift):
        shades = TABLE[2:][np.stack([x % 8, x % 3], -1)][::-1, 3:13]
        steps = np.searchsorted(TABLE, x), np.interp(x, [10, 50, 200], [0, 1, 5])
        return palette[x >> shift], shades, np.take(TABLE, x, mode="wrap"), *steps

    x = samples.random_codes("uint8", (9, 50))
    for result, expected in zip(
        fastops.fuse(colour)(x, 3, backend=backend), colour(x, 3), strict=True
    ):
        assert_same_bits(result, expected)
    with pytest.raises(IndexError, match="size 40"):
        fastops.fuse(colour)(x, 2, backend=backend)
