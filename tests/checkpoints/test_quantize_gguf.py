"""`fastops quantize` of .gguf files, read back by the gguf package."""

import struct

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from fastops import checkpoints
from tests.checkpoints.support import (
    EXPERTS,
    UP,
    assert_refused,
    load_gguf,
    relative_error,
    run,
    weights,
    write_gguf,
    write_imatrix,
)

# The most error that normal values may have, and llama.cpp's name for the file.
FORMATS = {"q8_0": (0.006, "Q8_0"), "q4_0": (0.085, "Q4_0"), "q4_1": (0.08, "Q4_1")}
FORMATS |= {"q5_0": (0.043, "Q5_0"), "q5_1": (0.039, "Q5_1"), "q2_k": (0.3, "Q2_K")}
FORMATS |= {"q3_k": (0.155, "Q3_K_S"), "q4_k": (0.073, "Q4_K_S"), "q5_k": (0.037, "Q5_K_S")}
FORMATS |= {"q6_k": (0.018, "Q6_K"), "iq4_nl": (0.078, "IQ4_NL"), "iq4_xs": (0.079, "IQ4_XS")}
FORMATS |= {"gguf_mxfp4": (0.116, "MXFP4_MOE")}


@pytest.mark.parametrize("scheme", FORMATS)
def test_a_format(scheme):
    tensors = {UP: weights(40, 256), EXPERTS: weights(2, 20, 256)}
    left = {"blk.0.ffn_norm.weight": weights(256, dtype=np.float32)}
    left["blk.0.ffn_gate_inp.weight"] = weights(2, 256, dtype=np.float32)
    write_gguf("in.gguf", tensors | left)
    report = checkpoints.quantize("in.gguf", "out.gguf", scheme)
    types, values, metadata = load_gguf("out.gguf")
    bound, file_type = FORMATS[scheme]
    for row, (name, x) in zip(report.tensors, tensors.items(), strict=False):
        assert types[name] == scheme.removeprefix("gguf_").upper()
        assert row.error == pytest.approx(relative_error(values[name], x), rel=1e-3)
        assert row.error < bound
    assert all(np.array_equal(values[name], x) for name, x in left.items())
    assert metadata["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{file_type}"]
    assert metadata["general.quantization_version"] == 2
    assert metadata["tokenizer.ggml.tokens"] == ["a", "", "größe", "語"]


def test_rows_that_do_not_fit():
    write_gguf("in.gguf", {"odd.weight": weights(32, 48), UP: weights(4, 96)})
    output = run("quantize in.gguf out.gguf --scheme q8_0").stdout
    assert "Left as bfloat16 (rows of 48 are no multiple of 32): odd.weight" in output
    assert load_gguf("out.gguf")[0] == {"odd.weight": "BF16", UP: "Q8_0"}
    output = run("quantize in.gguf out.gguf --scheme Q4_K_M --force").stdout
    assert f"Stored as q5_0 (rows of 96 are no multiple of 256): {UP}" in output
    assert_refused("quantize out.gguf again.gguf --scheme q4_0", "already quantized")
    assert_refused("quantize in.gguf again.gguf --scheme nvfp4", "nvfp4", "q4_k_m")


def test_a_mix():
    layers = [f"blk.{i}.{part}" for i in range(16) for part in ("attn_q", "attn_v", "ffn_down")]
    names = [f"{name}.weight" for name in sorted(["token_embd", "output", *layers])]
    write_gguf("in.gguf", dict.fromkeys(names, weights(2, 256)), {"llama.block_count": 16})
    run("quantize in.gguf out.gguf --scheme q4_k_m --set blk.3.attn_q=q8_0 --keep blk.4.attn_q")
    expected = dict.fromkeys(names, "Q4_K") | {"output.weight": "Q6_K"}
    for i in (0, 1, 4, 7, 10, 13, 14, 15):
        expected |= {f"blk.{i}.attn_v.weight": "Q6_K", f"blk.{i}.ffn_down.weight": "Q6_K"}
    expected |= {"blk.3.attn_q.weight": "Q8_0", "blk.4.attn_q.weight": "BF16"}
    assert load_gguf("out.gguf")[0] == expected


def write_old_imatrix(path, vectors):
    with open(path, "wb") as file:
        file.write(struct.pack("<i", len(vectors)))
        for name, x in vectors.items():
            file.write(struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 8, x.size))
            file.write(x.tobytes())


@pytest.mark.parametrize("write", [write_imatrix, write_old_imatrix])
def test_each_expert_has_its_own_importance(write):
    x = np.stack([weights(20, 256)] * 3)
    vectors = np.float32([np.where(np.arange(256) % 16 == i, 100, 1) for i in range(3)])
    vectors[2] = 0  # the text never reached this one
    write_gguf("in.gguf", {EXPERTS: x})
    write("imatrix.dat", {EXPERTS: vectors})
    run("quantize in.gguf plain.gguf --scheme q4_k")
    run("quantize in.gguf out.gguf --scheme q4_k --importance imatrix.dat")
    plain, values = (load_gguf(path)[1][EXPERTS] for path in ("plain.gguf", "out.gguf"))
    errors = ((values - x.astype(np.float32)) ** 2).sum(1) @ vectors.T  # by expert, then vector
    assert errors[0, 0] < 0.8 * errors[1, 0] and errors[1, 1] < 0.8 * errors[0, 1]
    assert np.array_equal(values[2], plain[2])


def test_importance_under_the_names_of_transformers():
    vector = np.arange(256, dtype=np.float32) ** 4
    write_gguf("in.gguf", {UP: weights(20, 256)})
    write_imatrix("imatrix.gguf", {UP: vector[None]})
    save_file({"model.layers.0.mlp.up_proj.weight": vector}, "importance.safetensors")
    run("quantize in.gguf a.gguf --scheme q4_k --importance imatrix.gguf")
    run("quantize in.gguf b.gguf --scheme q4_k --importance importance.safetensors")
    assert np.array_equal(load_gguf("a.gguf")[1][UP], load_gguf("b.gguf")[1][UP])
    assert_refused("quantize in.gguf imatrix.gguf --scheme q4_k --importance imatrix.gguf --force")
    with open("text.txt", "w") as file:
        file.write("This is the text, not its importance.")
    assert_refused("quantize in.gguf c.gguf --scheme q4_k --importance text.txt", "neither")


@pytest.mark.parametrize("scheme", ["q8_0", "q4_k"])
def test_nan_is_refused(scheme):
    x = weights(4, 256)
    x[3, 7] = np.nan
    write_gguf("in.gguf", {UP: x})
    assert_refused(f"quantize in.gguf out.gguf --scheme {scheme}", UP, "NaN")
