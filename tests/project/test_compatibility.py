"""What the releases offered still works, and the data that they stored still opens.

The pickles in data/ were written by those releases, and must never be regenerated.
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
from tests.support import assert_same_bits

DATA = Path(__file__).parents[1] / "data"
INTERFACE = json.loads((DATA / "interface-v1.json").read_text())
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
            # All that may be added is a keyword with a default, or a default.
            new = [p.partition("=")[0] if p.partition("=")[0] in old else p for p in new]
            assert [p for p in new if p in old or not (p[0] == "*" and "=" in p)] == old, name


def test_every_command_and_option_remains():
    for name, old in INTERFACE["commands"].items():
        new = [word for p in main.commands[name].params for word in p.opts + p.secondary_opts]
        assert set(old) <= set(new), name


@pytest.mark.parametrize("file", ["blocks-mx-nvfp4-v1.pickle", "blocks-gguf-nf4-v1.pickle"])
def test_pickled_blocks_open(file):
    stored = pickle.loads((DATA / file).read_bytes())
    assert len(stored) == 3
    for format, (blocks, decoded) in stored.items():
        assert (blocks.format, blocks.shape) == (format, decoded.shape)
        assert_same_bits(fastops.dequantize_blocks(blocks), decoded)


def test_public_names_pickle_without_a_private_path():
    ours = [getattr(fastops, name) for name in fastops.__all__ if name != "tosa"]
    examples = [fastops.Spec((2, 3), np.int8), fastops.Status("why"), fastops.FastopsError("why")]
    for item in [*ours, *examples, fastops.quantize_blocks(np.ones(32), "mxfp4")]:
        assert b"fastops._" not in pickle.dumps(item), item
    assert [pickle.loads(pickle.dumps(item)) for item in ours] == ours
