"""A plan is checked and compiled once, then runs on any arrays that fit it."""

import numpy as np
import pytest

import fastops
from fastops import Spec
from tests.oracle import arrays, samples
from tests.support import Layout, assert_matches, assert_same_bits, kinds, refused

A, B = np.random.default_rng(0).random((2, 9, 70), np.float32)
MATRIX, ROW = Spec((9, 70), np.float32), Spec((70,), np.float32)


def test_a_spec_is_a_value():
    spec = Spec([2, 3], "bfloat16")
    assert (spec.shape, spec.dtype) == ((2, 3), np.dtype(fastops.bfloat16))
    assert spec == Spec((2, 3), fastops.bfloat16)
    assert len({spec, Spec((2, 3), "bfloat16"), Spec((3, 2), "bfloat16")}) == 2


def test_a_bad_spec():
    with refused(ValueError, "-1"):
        Spec((-1, 3), np.float32)
    with refused(TypeError, "complex64"):
        Spec((3,), np.complex64)


def test_a_spec_cannot_be_run():
    with refused(TypeError, "Spec"):
        fastops.subtract(MATRIX, A)


def test_a_plan_shows_what_it_will_do(backend):
    plan = fastops.plan(fastops.subtract, MATRIX, ROW, backend=backend)
    assert isinstance(plan, fastops.Plan)
    assert (plan.results, plan.backend) == ((MATRIX,), backend)
    assert plan.reason.strip()
    assert ("kernel" if backend == "opencl" else "fsub") in plan.source


def test_a_small_plan_chooses_the_cpu():
    plan = fastops.plan(fastops.subtract, MATRIX, ROW, backend="auto")
    assert plan.backend == "cpu"
    assert plan.reason.strip()


def test_a_plan_compiles_when_it_is_made(backend):
    # No other test builds this kernel.
    fused = fastops.fuse(lambda a, b: abs(a - b) * 1.0625 - b)
    with fastops.profile() as making:
        plan = fastops.plan(fused, MATRIX, ROW, backend=backend)
    with fastops.profile() as running:
        for a, row in [(A, B[0]), (B, A[1])]:
            assert_same_bits(plan(a, row), abs(a - row) * 1.0625 - row)
    assert "kernel" not in kinds(making)
    assert "compile" not in kinds(running)
    assert [event.backend for event in running.events if event.kind == "kernel"] == [backend] * 2


def test_options_and_numbers_are_fixed_in_the_plan(backend):
    options = {"saturate": True, "rounding": "ceil"}
    plan = fastops.plan(fastops.cast, Spec((500,), "f4"), np.float16, **options, backend=backend)
    x = samples.mixed("float32", 500)
    assert_matches(plan(x), arrays.cast(x, np.float16, **options))
    plans = [fastops.plan(fastops.subtract, number, A, backend=backend) for number in (1.5, 2.5)]
    assert_same_bits(np.stack([plan(B) for plan in plans]), np.stack([1.5 - B, 2.5 - B]))


def test_each_run_has_a_result_of_its_own(backend):
    plan = fastops.plan(fastops.subtract, A, B, backend=backend)
    assert_same_bits(np.stack([plan(A, B), plan(B, A)]), np.stack([A - B, B - A]))


def test_several_results_and_out(backend):
    fused = fastops.fuse(lambda a, b: (a - b, a > b))
    plan = fastops.plan(fused, MATRIX, MATRIX, backend=backend)
    assert plan.results == (MATRIX, Spec((9, 70), bool))
    out = np.empty_like(A), np.empty(A.shape, bool)
    assert all(got is given for got, given in zip(plan(A, B, out=out), out, strict=True))
    assert_same_bits(out[0], A - B)
    assert_same_bits(out[1], A > B)


def test_out_may_overlap_the_operands(backend):
    a = np.ones(100_000, np.float32)
    spec = Spec((len(a) - 1,), np.float32)
    plan = fastops.plan(fastops.add, spec, spec, backend=backend)
    plan(a[1:], a[:-1], out=np.empty_like(a[1:]))
    plan(a[1:], a[:-1], out=a[1:])
    assert (a[1:] == 2).all()


@pytest.mark.parametrize(
    "layout",
    [Layout((1, 0), (1, 1)), Layout((0, 1), (1, -1)), Layout((0, 1), (1, 1), 0, 1, swapped=True)],
    ids=["transposed", "reversed", "swapped"],
)
def test_another_layout_is_never_misread(layout, backend):
    plan = fastops.plan(fastops.subtract, MATRIX, MATRIX, backend=backend)
    plan(A, B)
    assert_same_bits(plan(layout.place(A), B), A - B)


def test_arrays_that_do_not_fit_leave_the_plan_usable(backend):
    plan = fastops.plan(fastops.subtract, MATRIX, ROW, backend=backend)
    out = plan(A, B[0])
    for builtin, words, operands in [
        (ValueError, ["(8, 70)", "(9, 70)"], (A[1:], B[0])),
        (ValueError, ["(9, 70)", "(70,)"], (A, B)),
        (TypeError, ["int32", "float32"], (A.view(np.int32), B[0])),
        (TypeError, ["mask"], (np.ma.array(A), B[0])),
        (TypeError, ["2"], (A,)),
        (TypeError, ["2"], (A, B[0], B[0])),
    ]:
        with refused(builtin, *words):
            plan(*operands, out=out)
        assert_same_bits(out, A - B[0])
    with refused(ValueError, "(70, 9)"):
        plan(A, B[0], out=np.empty((70, 9), np.float32))
    assert_same_bits(plan(B, A[0]), B - A[0])


def test_planning_allocates_no_array():
    huge = Spec((2**20, 2**20), np.float32)
    assert fastops.plan(fastops.subtract, huge, huge, backend="cpu").results == (huge,)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_0d_and_empty_plans(shape, backend):
    spec, x = Spec(shape, np.float32), np.ones(shape, np.float32)
    assert_same_bits(fastops.plan(fastops.subtract, spec, spec, backend=backend)(x, x), x - x)


def test_a_plan_keeps_its_back_end_when_the_setting_changes(backend):
    with fastops.config(backend=backend):
        plan = fastops.plan(fastops.subtract, A, B)
    other = "cpu" if backend == "opencl" else "opencl"
    with fastops.config(backend=other), fastops.profile() as profile:
        plan(A, B)
    assert {event.backend for event in profile.events} == {backend}


def test_a_bad_call_is_refused_when_planned():
    with refused(ValueError, "subtract", "(9, 70)", "(9,)"):
        fastops.plan(fastops.subtract, MATRIX, Spec((9,), np.float32))
    with refused(TypeError, "fuse"):
        fastops.plan(lambda x: x, MATRIX)
