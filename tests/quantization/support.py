"""The granularities and types that the tests of affine quantization go through."""

from hypothesis import strategies as st

from tests.oracle.formats import FLOATS, INTEGERS

GRANULARITIES = [{}, {"axis": 0}, {"block_size": 32}, {"axis": 0, "block_size": 4}]


@st.composite
def granularities(draw, ndim):
    if ndim == 0:
        return {}
    axis = draw(st.sampled_from([*range(-ndim, ndim), None]))
    return {"axis": axis, "block_size": draw(st.sampled_from([16, None, 3, 32, 1, None, 200]))}


WHOLE = [fmt for fmt in INTEGERS if 2 <= fmt.bits <= 32]


FRACTIONAL = [fmt for fmt in FLOATS if fmt.signed and fmt.bits <= 16]
