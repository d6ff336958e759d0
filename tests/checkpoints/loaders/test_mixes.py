"""Each mix gives every tensor the type that llama-quantize gives it."""

import re

import pytest

from tests.checkpoints.mixes import MIXES, MODELS, THEIR_DIGESTS, digest_of, our_types, write_model
from tests.checkpoints.smollm import llama

pytestmark = pytest.mark.loaders


def their_types(mix, importance=None):
    options = ("--imatrix", importance) if importance else ()
    mix = "q2_k" if mix == "q2_k_m" else mix
    output = llama("llama-quantize", "--dry-run", *options, "in.gguf", mix)
    output = re.sub(r"warning:.*\n", "", output)  # it may interrupt a tensor's line
    rows = re.findall(r"\] (\S+) +- \[.*-> +[\d.]+ MiB \((\w+)\)", output)
    return {name: type.lower() for name, type in rows}


@pytest.mark.parametrize("model", MODELS)
def test_tensor_for_tensor(model):
    write_model(MODELS[model])
    for mix in MIXES:
        for importance in (None, "imatrix.gguf"):
            assert our_types(mix, importance) == their_types(mix, importance), (mix, importance)
    assert digest_of(their_types) == THEIR_DIGESTS[model]
