"""Both emitters implement every row of the table of primitives, and the lowering keeps to it."""

import re

import numpy as np
import pytest

from fastops._dispatch.dispatcher import call
from fastops._dispatch.operation import Operation
from fastops._ir.primitives import FEATURES, LANEWISE
from fastops._ir.program import Port, Program, read
from fastops._ir.values import F32, LANES, MASK, U8, U64, const, either, primitive
from tests.support import ROOT, assert_same_bits

NVIDIA = ("ptx", "fp8")
ONE_EMITTER = (*NVIDIA, "to_int")  # the tests of casts check these against the oracle
# Whole numbers, so that each is exact in every lane, and no quotient or shift is undefined.
A, B = np.random.default_rng(0).integers(1, 100, (2, 200), np.uint8)


def every_use():
    """Each primitive that both emitters write, on 32-bit lanes of each kind that it takes."""
    for op, row in LANEWISE.items():
        for name in row.operands.split() if row.feature not in ONE_EMITTER else ():
            yield op, MASK if name == "b" else LANES.get(name) or LANES[f"{name}32"]


def applied(op, lane):
    a, b = (read(Port(U8), i).to(lane) for i in range(2))
    x = primitive(op, *(a, b, a)[: LANEWISE[op].arity])
    x = (x if x.lane == MASK else x.view(x.lane.unsigned)).to(U64)
    return either(LANEWISE[op].feature, x, const(0, U64)) if LANEWISE[op].feature else x


class EveryPrimitive(Operation):
    def build(self, schedule, options):
        digest = const(0, U64)
        for op, lane in every_use():
            digest = digest * 1_000_003 + applied(op, lane)
        program = Program(self.name, [(digest, Port(U64))])
        result = schedule.result(np.dtype(np.uint64), A.shape)
        schedule.map(program, A.shape, [*map(schedule.array, program.sources), result])


@pytest.mark.opencl
def test_both_emitters_write_every_primitive_and_agree():
    operation = EveryPrimitive("every_primitive")
    on_cpu, on_device = (call(operation, (A, B), (), None, to) for to in ("cpu", "opencl"))
    assert len(set(on_cpu)) == len(set(zip(A, B, strict=True)))
    assert_same_bits(on_device, on_cpu, A, B)


def test_nvidias_primitives_are_defined_in_its_helper_file():
    defined = re.findall(r"^\s*[A-Z_]+\((\w+),", (ROOT / "cl" / "nvidia.cl").read_text(), re.M)
    assert {op for op, row in LANEWISE.items() if row.feature in NVIDIA} <= set(defined)


def test_every_primitive_names_a_known_feature():
    assert {row.feature for row in LANEWISE.values()} <= {"", *FEATURES}


def test_mistakes_in_a_lowering_are_refused():
    x = read(Port(F32), 0)
    with pytest.raises(TypeError, match="hlaf"):
        either("hlaf", x, x)
    with pytest.raises(TypeError, match="shl"):
        x << x
    with pytest.raises(TypeError, match="round"):
        Program("bare", [(primitive("rint", x), Port(F32))]).listing(frozenset())
