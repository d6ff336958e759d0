"""What the first release offered still works, and what it pickled still opens.

The files in data/ were written by that release, and must never be regenerated.
"""

import json
import pickle
from functools import reduce
from inspect import Parameter, signature
from pathlib import Path

import numpy as np
import pytest

import fastops
from fastops._cli import main
from tests.support import assert_same_bits, run_python

DATA = Path(__file__).parents[1] / "data"
INTERFACE = json.loads((DATA / "interface-v1.json").read_text())
PICKLE = DATA / "objects-v1.pickle"
X = np.float32([[1, -2, 3, 6] * 4])
MARKS = {
    Parameter.POSITIONAL_ONLY: "/",
    Parameter.POSITIONAL_OR_KEYWORD: "",
    Parameter.VAR_POSITIONAL: "...",
    Parameter.KEYWORD_ONLY: "*",
    Parameter.VAR_KEYWORD: "**",
}


def parameters(function):
    return [
        MARKS[p.kind] + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in signature(function).parameters.values()
    ]


def test_every_name_and_parameter_remains():
    for name, old in INTERFACE["names"].items():
        *path, last = name.split(".")
        owner = reduce(getattr, path, fastops)
        assert path or last in fastops.__all__
        assert hasattr(owner, last) or last in owner.__annotations__, name
        if old:
            new = parameters(getattr(owner, last))
            # All that may be added is a keyword with a default.
            assert [p for p in new if p in old or not (p[0] == "*" and "=" in p)] == old, name


def test_every_command_and_option_remains():
    for name, old in INTERFACE["commands"].items():
        new = [word for p in main.commands[name].params for word in p.opts + p.secondary_opts]
        assert set(old) <= set(new), name


@pytest.fixture(scope="module")
def pickled():
    return pickle.loads(PICKLE.read_bytes())


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8_e4m3", "nvfp4"])
def test_pickled_blocks(pickled, format):
    assert (pickled[format].format, pickled[format].shape) == (format, X.shape)
    assert_same_bits(fastops.dequantize_blocks(pickled[format]), pickled["decoded"][format])


def test_other_pickled_objects(pickled):
    assert pickled["spec"] == fastops.Spec((2, 3), fastops.bfloat16)
    assert not pickled["status"] and "broadcast" in pickled["status"].reason
    assert_same_bits(pickled["fused"](X), -X)
    assert_same_bits(pickled["graph"].run({"x": X})["y"], abs(X))
    assert isinstance(pickled["error"], fastops.FastopsError) and "300" in str(pickled["error"])
    assert pickled["functions"][:3] == [fastops.fuse, fastops.add, fastops.cast]


def test_a_pickled_fused_function_opens_before_fastops_is_imported():
    script = r"import pickle; print(pickle.loads(b'cfastops._ops.fusion\nFused\n.').__name__)"
    assert run_python("-c", script) == "Fused\n"
