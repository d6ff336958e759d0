"""`fastops inspect` and `fastops compare`."""

import json
import os

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from fastops import checkpoints
from tests.checkpoints.support import (
    assert_refused,
    decoded,
    load,
    relative_error,
    run,
    weights,
    write_folder,
    write_gguf,
)

X = weights(40, 256, dtype=np.float32)


def as_json(line):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(run(f"{line} --json").stdout, parse_constant=refuse)


@pytest.mark.parametrize(("scheme", "bits"), [("fp8", 8.125), ("mxfp4", 4.25), ("nvfp4", 4.503)])
def test_a_quantized_layer_counts_as_one_weight(scheme, bits):
    save_file({"fc.weight": X, "fc.bias": X[:, 0].copy()}, "a.safetensors")
    run(f"quantize a.safetensors b.safetensors --scheme {scheme}")
    summary = as_json("inspect b.safetensors")
    tensors = {tensor["name"]: tensor for tensor in summary["tensors"]}
    assert tensors.keys() == {"fc.weight", "fc.bias"}
    layer, stored = tensors["fc.weight"], load("b.safetensors")
    assert (layer["shape"], layer["type"]) == ([40, 256], scheme)
    assert layer["bits_per_weight"] == pytest.approx(bits, abs=1e-3)
    assert layer["parts"].keys() == stored.keys() - {"fc.bias"}
    assert (summary["weights"], summary["bytes"]) == (40 * 257, os.path.getsize("b.safetensors"))
    assert f"fc.weight  40 x 256  {scheme}" in run("inspect b.safetensors").stdout

    values, comparison = (
        decoded(stored, "fc.weight", scheme),
        as_json("compare a.safetensors b.safetensors"),
    )
    (difference,) = (tensor for tensor in comparison["tensors"] if tensor["different"])
    assert (difference["type_a"], difference["type_b"]) == ("float32", scheme)
    assert difference["error"] == pytest.approx(relative_error(values, X), rel=1e-4)
    assert difference["max_error"] == pytest.approx(abs(values - X).max(), rel=1e-4)
    assert not comparison["equal"] and 0 < comparison["error"] < difference["error"]


def test_gguf_files():
    type = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quants.quantize(X, type)
    write_gguf("a.gguf", {"w": X})
    write_gguf("b.gguf", {"w": (blocks, type)})
    summary = checkpoints.inspect("b.gguf")
    assert (summary.architecture, summary.container) == ("llama", "gguf")
    assert (summary.tensors[0].type, summary.bits_per_weight) == ("q4_0", 4.5)
    expected = relative_error(gguf.quants.dequantize(blocks, type), X)
    assert checkpoints.compare("a.gguf", "b.gguf").error == pytest.approx(expected)


def test_an_unknown_layout_is_listed_but_not_compared():
    tensors = {"l.W_q": np.ones((4, 64), np.uint8), "l.scale": X}
    write_folder("in", tensors, quantization_config={"quant_method": "hqq"})
    summary = checkpoints.inspect("in")
    assert {tensor.name for tensor in summary.tensors} == tensors.keys()
    assert summary.weights is None and "hqq" in summary.warnings[0]
    assert "l.W_q" in str(summary)
    assert_refused("compare in in", "hqq")


def test_odd_values_and_unpaired_tensors():
    nan, inf = np.nan, np.inf
    a = {"special": np.float32([nan, inf, 1, 3e38, 0.0]), "zeros": np.zeros(3, np.float16)}
    b = {"special": np.float64([nan, inf, nan, np.float32(3e38), -0.0]), "zeros": np.ones(3, "f2")}
    a |= {"ids": np.array([2**60]), "shaped": X, "mine": X, "z": np.complex64([3j])}
    b |= {"ids": np.array([2**60 + 1]), "shaped": X[:2], "yours": X, "z": np.complex64([6j])}
    same = {"empty": np.zeros((0, 2), np.float32), "flag": np.array(True)}
    save_file(a | same, "a.safetensors")
    save_file(b | same, "b.safetensors")
    result = as_json("compare a.safetensors b.safetensors")
    found = {t["name"]: (t["error"], t["different"], t["not_finite"]) for t in result["tensors"]}
    assert found == {
        **dict.fromkeys(same, (0, 0, 0)),
        **{"special": (0, 1, 1), "zeros": (None, 3, 0), "ids": (0, 1, 0), "z": (1, 1, 0)},
    }
    unpaired = [result[key] for key in ("only_in_a", "only_in_b", "other_shape")]
    assert unpaired == [["mine"], ["yours"], ["shaped"]]
    assert "NaN or inf in one alone: special" in run("compare a.safetensors b.safetensors").stdout
    assert as_json("compare a.safetensors a.safetensors")["equal"]
    assert as_json("inspect a.safetensors")["weights"] == 2 * X.size + 11


def test_npy_files_in_any_order():
    np.save("a.npy", np.asfortranarray(X.astype(">f4")))
    save_file({"w": X}, "b.safetensors")
    save_file({"other": X}, "c.safetensors")
    assert checkpoints.compare("a.npy", "b.safetensors").equal
    assert checkpoints.inspect("a.npy").bits_per_weight == 32
    assert_refused("compare b.safetensors c.safetensors", "no tensor in common")


def test_a_bare_model_is_paired_with_one_under_a_prefix():
    write_folder("a", {"wte.weight": X})
    write_folder("b", {"transformer.wte.weight": X, "lm_head.weight": X})
    for comparison in (checkpoints.compare("a", "b"), checkpoints.compare("b", "a")):
        assert [tensor.name for tensor in comparison.tensors] == ["transformer.wte.weight"]


def test_stacked_experts_are_paired_with_single_ones():
    up, down = weights(2, 8, 6), weights(2, 6, 4)
    write_folder("a", {"mlp.experts.gate_up_proj": up, "mlp.experts.down_proj": down})
    parts = {"gate": up[:, :4], "up": up[:, 4:], "down": down}
    single = {f"mlp.experts.{i}.{k}_proj.weight": x[i] for k, x in parts.items() for i in (0, 1)}
    write_folder("b", single, shards=2)
    assert checkpoints.compare("a", "b").equal and checkpoints.compare("b", "a").equal
