"""Where a graph is cut: NumPy's bits, in few kernels, with few temporaries."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fastops
from fastops._graph.graph import MAX_NODES, Graph
from tests.fusion.support import check, strict
from tests.oracle import reductions as oracle
from tests.reductions.support import kernels_run, schedule_of
from tests.support import assert_matches, assert_same_bits, refused

RNG = np.random.default_rng(0)
GRID = RNG.normal(size=(24, 40))


def programs_of(function, *args):
    return {loop.program for loop in schedule_of(strict(function), *args).loops}


def heat(u, steps):
    u = u.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])
    return u


def test_equal_slices_are_read_once(backend):
    x = np.arange(200) ** 6
    check(lambda x: np.diff(x, 6), x, backend=backend)
    (loop,) = schedule_of(strict(lambda x: x[1:][:-1] + x[:-1][1:] + x[1:-1]), x).loops
    assert loop.program.inputs == 1


def test_the_steps_of_a_stencil_share_their_kernels_and_temporaries(backend):
    check(heat, GRID, 30, backend=backend)
    assert len(programs_of(heat, GRID, 100)) == 2  # the inside, and a copy for the borders
    assert kernels_run(strict(heat), GRID, 100) == (500, 2)


def test_a_shrinking_stencil():
    def smooth(x):
        for _ in range(40):
            x = (x[1:] + x[:-1]) / 2
        return x

    check(smooth, GRID.ravel())
    loops, temporaries = kernels_run(strict(smooth), GRID.ravel())
    assert loops <= 40 and temporaries <= 2


@pytest.mark.parametrize("columns", [2, 64])
def test_updates_of_columns_need_no_temporary(columns, backend):
    def euler(x):
        u = x.copy()
        for _ in range(20):
            u[:, 0] += u[:, 1] * 0.1
            u[:, 1] -= u[:, 0] * 0.1
        return u

    x = RNG.normal(size=(64, columns)).astype(np.float32)
    check(euler, x, backend=backend)
    assert kernels_run(strict(euler), x)[1] == 0


def test_rolls_are_one_program_on_nine_cells(backend):
    def life(b):
        shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        n = sum(np.roll(np.roll(b, i, 0), j, 1) for i, j in shifts)
        return (n == 3) | ((b == 1) & (n == 2))

    board = RNG.integers(0, 2, (50, 70), np.uint8)
    check(life, board, backend=backend, kernels=9)
    assert len(programs_of(life, board)) == 1


def test_small_boxes_are_written_over_the_result(backend):
    def blank(x):
        y = x * 2
        for i in range(20):
            y[i : i + 2, 2 * i : 2 * i + 2] = 0
        return y

    check(blank, GRID, backend=backend, kernels=21)


def test_an_update_of_an_argument_writes_only_its_slice():
    def blank(x):
        x[3:5, 7:9] = 0

    x = GRID.copy()
    check(blank, x)
    assert [loop.size for loop in schedule_of(strict(blank), x).loops] == [4]


@pytest.mark.parametrize(("rows", "run"), [(2, (1, 0)), (4000, (2, 1))])
def test_a_costly_factor_is_stored_only_under_a_large_array(rows, run):
    def scaled(cube, w):
        return cube * (1 / w / (w + 1) / np.sqrt(w))

    args = RNG.random((rows, 200)), np.linspace(0.5, 1.5, 200)
    check(scaled, *args)
    assert kernels_run(strict(scaled), *args) == run
    assert kernels_run(strict(lambda cube, w: cube * (w + 1)), *args) == (1, 0)


def test_rounds_of_scaling_share_their_kernels():
    def scale(k, total=np.sum):
        for _ in range(20):
            k = k / total(k, 0)
            k = k / total(k, 1, keepdims=True)
        return k

    k = RNG.random((300, 300))
    assert_same_bits(strict(scale)(k), scale(k, fastops.sum))
    assert kernels_run(strict(scale), k)[0] <= 80  # the columns take two passes, in up to 3 loops
    assert len(programs_of(scale, k)) == 3


def test_a_long_chain_is_cut_into_equal_kernels():
    def chain(x):
        for _ in range(400):
            x = (x * 3 + 1) ^ 5
        return x

    x = np.arange(50)
    check(chain, x)
    assert len(programs_of(chain, x)) <= 2


def test_a_sum_of_many_arrays(backend):
    check(lambda *xs: sum(xs), *RNG.integers(0, 99, (150, 20)), backend=backend)


def test_the_limit_on_steps():
    graph = Graph()
    x = graph.operand(GRID)
    with refused(ValueError, "transpose", str(MAX_NODES), "steps"):
        for _ in range(MAX_NODES):
            x = graph.transpose(x, (1, 0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1).reshape(-1, 8)[:, None, 2:5],
        lambda x: (x.T + 1).reshape(-1)[5:77:3],
        lambda x: x.reshape(4, 6, 40).max(1).T[::2] + 1,
        lambda x: np.concatenate([x, x + 1]).max(0),
    ],
)
def test_any_result_can_be_viewed(function, backend):
    check(function, GRID, backend=backend)


def test_a_slice_of_random_rounding_sees_one_draw():
    def both(x):
        y = fastops.cast(x, np.float16, rounding="stochastic")
        return y, y[1:], np.roll(y, 1, 0)

    y, tail, rolled = strict(both)(GRID)
    assert_same_bits(tail, y[1:])
    assert_same_bits(rolled, np.roll(y, 1, 0))


@pytest.mark.parametrize("name", ["sum", "mean", "var", "max", "argmin"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_short_reductions_are_written_out_with_the_same_bits(name, dtype):
    x = (GRID * 30).astype(dtype)
    views = [
        (lambda x: sliding_window_view(x, 7, axis=1), -1),
        (lambda x: np.stack([x, x[::-1], x[:, ::-1]]), 0),
        (lambda x: x.reshape(8, 3, 20, 2), 3 if name == "argmin" else (1, 3)),
    ]

    def reduced(x, library=np):
        return [getattr(library, name)(view(x), axis) for view, axis in views]

    for got, want in zip(strict(reduced)(x), reduced(x, oracle), strict=True):
        assert_matches(got, want)
    assert not any(program.reductions for program in programs_of(reduced, x))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_a_costly_choice_is_skipped_where_no_lane_takes_it(share, backend):
    def solve(x, share, sin=np.sin):
        y, chosen = x / 3, x < share
        e = y[chosen]
        for _ in range(6):
            e = x[chosen] + 0.5 * sin(e)
        y[chosen] = e
        return y

    x = RNG.random(3000)
    assert_same_bits(strict(solve)(x, share, backend=backend), solve(x, share, fastops.sin))
    (program,) = programs_of(solve, x, share)
    assert len(program.listing(frozenset()).instructions) < 20


def test_a_new_length_is_not_planned_again(prepared):
    def function(x):
        y = np.concatenate([x * 2, np.roll(x, 1)]).reshape(2, -1)
        y[0, -1] = 0
        return y

    fused = strict(function)
    for length in range(130, 160):
        x = GRID.ravel()[:length]
        assert_same_bits(fused(x, backend="cpu"), function(x))
    assert len(prepared) <= 3


def test_written_operands_that_interleave():
    def swap(a, b):
        a[...], b[...] = b + 1, a * 2

    x, expected = np.arange(20), np.arange(20)
    swap(expected[::2], expected[1::2])
    fastops.fuse(swap)(x[::2], x[1::2])
    assert_same_bits(x, expected)


def test_a_number_is_assigned_at_any_length():
    def function(x):
        y = x * 2
        y[-3], y[1:4] = 0, 0.5
        return y

    fused = strict(function)
    for length in (50, 50, 50, 51, 200, 5, 3):
        x = GRID.ravel()[:length]
        assert_same_bits(fused(x), function(x))
    with pytest.raises(IndexError):
        fused(GRID.ravel()[:2])
