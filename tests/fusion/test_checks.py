"""A fused function may check an array's values, and still may not branch on them."""

import numpy as np
import pytest

import fastops
from tests.fusion.support import X, check
from tests.support import assert_matches, refused

UNIT = abs(X) / abs(X).max()


def _any(x):
    if np.any(x < 0):
        raise ValueError("negative")
    return x * 2


def _either(x):
    if x.min() < 0 or x.max() > 1:
        raise ValueError(f"from {x.min()} to {x.max():.2f}, {float(x[0, 0])}, {x.min()!r}")
    return x * 2


def _both(x):
    if np.any(x < 0) and not np.all(x < 0) and x.ndim:
        raise ValueError(f"mixed signs in {x}")
    return x * 2


def _chained(x):
    if not 0 <= x.min() <= 1:
        raise ValueError("least")
    if -np.inf < x.min() < 0:
        raise ValueError("unreached")
    return x * 2


def _asserts(x):
    assert (x >= 0).all(), "negative"
    return x * 2


def _returns_first(x):
    valid = np.isfinite(np.sqrt(x)).all()
    if valid:
        return x * 2
    message = "no root"
    raise ValueError(message, (x < 0).sum().item())


def _validate(x):
    if x.size and x.min() < 0 and x.max() > 0:
        raise ValueError("negative")


def _calls(x):
    _validate(x)
    return x * 2


def _loops(x):
    for row in x[:2]:
        if row.min() < 0 and row.max() > 0:
            raise ValueError("negative")
    return x * 2


def _mixes(x, strict=True):
    if not (x.ndim and (x.max() < 99 or (x.min() > 0 and strict))):
        raise ValueError("unreached")
    if x.any() and (float(x.min()) < 0 or (x > 99).any().item()) and strict:
        raise ValueError(f"{x[x < -9]} at {np.where(x < -9)}, {x[0, :2].tolist()}")
    return x * 2


def _carries(x):
    if x.min() < 0:
        raise ValueError("%x" % (x < 0).sum(), round(x.min(), 2), x.max())  # noqa: UP031
    return x * 2


CHECKING = [
    _mixes,
    _carries,
    _any,
    _either,
    _both,
    _chained,
    _asserts,
    _returns_first,
    _calls,
    _loops,
]


@pytest.mark.parametrize("function", CHECKING)
def test_a_check_passes_or_raises_the_functions_own_error(function, backend):
    check(function, UNIT, backend=backend)
    with pytest.raises((ValueError, AssertionError)) as plain, np.errstate(invalid="ignore"):
        function(X)
    out = X.copy()
    with pytest.raises(plain.type) as fused:
        fastops.fuse(function)(out, out=out, backend=backend)
    assert fused.type is plain.type
    assert fused.type is AssertionError or fused.value.args == plain.value.args
    assert_matches(out, X)


def _scales(x):
    if x.max() > 1:
        x = x / 255
    if x.ndim > 2:
        raise ValueError("axes")
    return x


def _updates(x):
    if np.any(x < 0):
        np.negative(x, out=x)
    if np.any(x < 0):
        raise ValueError("negative")
    return x


def _checks_within(x):
    if x.max() > 1:
        if x.ndim > 2:
            raise ValueError("axes")
        return x / 255
    return x


def _repeats(x):
    while x.max() > 1:
        x = x / 2
    return x


def _ambiguous(x):
    if x < 0:
        raise ValueError("negative")
    return x


@pytest.mark.parametrize(
    "function",
    [
        _scales,
        _updates,
        _checks_within,
        _repeats,
        _ambiguous,
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * max(x.max(), 1),
        lambda x: x * bool(x.any()),
    ],
)
def test_a_branch_is_refused(function):
    with refused(TypeError, "branch", "np.where"):
        fastops.fuse(function)(X)


def test_a_branch_before_many_others_is_refused_too():
    lines = ["def function(x, a=0):", "    if x.max() > 1: x = x / 255"]
    lines += [f"    if a == {i} and a: x = x + 1" for i in range(60)]
    exec("\n".join([*lines, "    return x"]), names := {})
    with refused(TypeError, "branch"):
        fastops.fuse(names["function"])(X)


def test_a_check_sees_captured_arrays_as_they_were_and_later_steps_as_they_are():
    def function(x):
        gain[:] = 2
        y = x * gain
        gain[:] = -3
        if y.min() < 0:
            raise ValueError("negative")
        return y + x * gain

    gain = np.ones(70, np.float32)
    check(function, UNIT)


def test_the_result_does_not_compute_a_check_again():
    fused = fastops.fuse(_any)
    fused(UNIT)
    with fastops.profile() as checked:
        fused(UNIT)
    with fastops.profile() as apart:
        fastops.fuse(lambda x: np.any(x < 0))(UNIT), fastops.fuse(lambda x: x * 2)(UNIT)
    traffic = [[x.bytes for x in run.events if x.kind == "kernel"] for run in (checked, apart)]
    assert traffic[0] == traffic[1] != []


@pytest.mark.opencl
def test_a_check_of_a_device_array():
    fused = fastops.fuse(_either)
    assert_matches(fastops.to_host(fused(fastops.to_device(UNIT))), UNIT * 2)
    with pytest.raises(ValueError, match=f"from {X.min()} to"):
        fused(fastops.to_device(X))


def test_a_check_that_cannot_be_made_is_refused():
    def rounds(x):
        return _any(fastops.cast(x, np.float16, rounding="stochastic"))

    def names_its_input(x):
        raise KeyError(f"{x}")

    with refused(TypeError, "plan", "outside"):
        fastops.plan(fastops.fuse(_any), UNIT)
    assert "outside" in fastops.validate(fastops.fuse(_any), UNIT).reason
    with refused(TypeError, "stochastic"):
        fastops.fuse(rounds)(UNIT)
    with pytest.raises(KeyError, match="without values"):
        fastops.plan(fastops.fuse(names_its_input), UNIT)
