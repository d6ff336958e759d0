"""The sweeps' skeletons as a GPU runs them, with teams that share rows through local memory.

One test starts this module as a program under `oclgrind`.
"""

from unittest import mock

import pyopencl as cl
import pytest

import fastops
from fastops._backends.opencl import sweep_source
from fastops._dispatch import sweeps
from tests.opencl import oclgrind
from tests.opencl.support import altered
from tests.reductions.support import spread
from tests.statistics.support import check, with_gaps


def has_teams(function, *args):
    return "#define TEAM 1\n" not in fastops.plan(function, *args, backend="opencl").source


@pytest.mark.opencl
def test_teams_give_the_oracles_bits(monkeypatch):
    if fastops.to_device(0).queue.device.type & cl.device_type.CPU:
        # PoCL takes minutes to compile unrolled loops between barriers.
        monkeypatch.setattr(sweep_source, "_MOST_UNROLLED", 0)
    x = with_gaps(150_001)
    with altered(is_cpu=False, is_pocl_cpu=False):
        assert has_teams(fastops.move_mean, x, 5)
        check("nancumsum", x, backend="opencl")
        check("cummax", spread((3, 5000)), 1, backend="opencl")
        check("move_mean", x, 5, backend="opencl")
        check("move_std", x[:5000], 100, 2, backend="opencl")


@pytest.mark.oclgrind
def test_nothing_is_reported():
    assert oclgrind.simulate("", module=__name__) == ""


def every_skeleton():
    long, across = with_gaps((2, 601)), with_gaps((70, 17))
    with altered(is_cpu=False), mock.patch.multiple(sweeps, _RUN=512, _LEAST_SHARED=0):
        assert has_teams(fastops.nancumsum, long, 1)
        oclgrind.check(fastops.nancumsum, with_gaps(2100))
        oclgrind.check(fastops.cummax, long, 1)
        oclgrind.check(fastops.nanprod, long, 1)
        oclgrind.check(fastops.move_mean, long, 5, 2)
        oclgrind.check(fastops.move_max, long, 70, 1)
        oclgrind.check(fastops.nancumsum, across, 0)
        oclgrind.check(fastops.move_std, across, 66, 2, 0)


if __name__ == "__main__":
    every_skeleton()
    print(fastops.devices()[0].name)
