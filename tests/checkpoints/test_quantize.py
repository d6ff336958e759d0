"""`fastops quantize` of folders and .safetensors files. The real loaders run in loaders/."""

import json
import re

import numpy as np
import pytest
import safetensors
from safetensors.numpy import save_file

import fastops
from fastops import checkpoints
from tests.checkpoints.support import (
    BF16,
    FP8,
    INDEX,
    K,
    Q,
    V,
    assert_refused,
    config_of,
    contents,
    decoded,
    is_matched,
    llama,
    load,
    read_json,
    relative_error,
    run,
    schemes_in,
    weights,
    write_folder,
    write_json,
)
from tests.support import assert_same_bits, refused

DOWN = "model.layers.0.mlp.down_proj.weight"
# The tensors of a (192, 256) weight, and the most error that normal values may have.
SCHEMES = {
    "fp8": ({"": (FP8, 192, 256), "_scale": (BF16, 192, 1)}, 0.028),
    "fp8_block": ({"": (FP8, 192, 256), "_scale": (BF16, 2, 2)}, 0.028),
    "int8": ({"_packed": ("i4", 192, 64), "_scale": (BF16, 192, 1), "_shape": ("i8", 2)}, 0.008),
    "int4": ({"_packed": ("i4", 192, 32), "_scale": (BF16, 192, 4), "_shape": ("i8", 2)}, 0.095),
    "mxfp8": ({"": (FP8, 192, 256), "_scale": ("u1", 192, 8)}, 0.028),
    "mxfp4": ({"_packed": ("u1", 192, 128), "_scale": ("u1", 192, 8)}, 0.114),
    "nvfp4": (
        {"_packed": ("u1", 192, 128), "_scale": (FP8, 192, 16), "_global_scale": ("f4", 1)},
        0.088,
    ),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_and_back(scheme):
    tensors, (parts, bound) = llama(), SCHEMES[scheme]
    write_folder("in", tensors, shards=3)
    report = json.loads(run(f"quantize in out --scheme {scheme} --for transformers --json").stdout)
    run("dequantize out back --to float32")
    stored, back = load("out"), load("back")
    found = {n.removeprefix(DOWN): (x.dtype, *x.shape) for n, x in stored.items() if DOWN in n}
    assert found == parts
    for row in report["tensors"]:
        name, x = row["name"], tensors[row["name"]]
        if "_proj" not in name:
            assert_same_bits(stored[name], x)
            assert row["reason"] and row["error"] is None
            continue
        values = decoded(stored, name, scheme)
        assert row["error"] == pytest.approx(relative_error(values, x), rel=1e-3)
        assert row["error"] < bound
        np.testing.assert_allclose(back[name], values, rtol=2e-7)
    size, index = sum(x.nbytes for x in stored.values()), read_json(f"out/{INDEX}")
    assert (index["weight_map"].keys(), index["metadata"]["total_size"]) == (stored.keys(), size)
    assert report["bits_per_weight"] == 8 * size / sum(x.size for x in tensors.values())
    assert "lm_head" in config_of("out")["ignore"]
    assert read_json("back/config.json") == read_json("in/config.json") | {"dtype": "float32"}


def test_the_table():
    write_folder("in", llama())
    lines = run("quantize in out --scheme int8 --set '*down_proj=mxfp4' --keep *.q_proj").stdout
    assert "Tensors: 6 quantized to int8, 4 copied" in lines
    assert f"Left as bfloat16 (--keep): {Q}\n" in lines
    assert "Left as bfloat16 (output head): lm_head.weight\n" in lines
    assert re.search(rf"relative\):\n +11\.\d\d%  mxfp4 +{DOWN}\n", lines)


def test_the_result_depends_on_neither_threads_nor_back_end(backend):
    write_folder("in", {Q: weights(70, 192)})
    with fastops.config(threads=1, backend="cpu"):
        checkpoints.quantize("in", "first", "mxfp4")
    with fastops.config(threads=4, backend=backend), fastops.profile() as profile:
        checkpoints.quantize("in", "second", "mxfp4")
    assert {event.backend for event in profile.events if event.kind == "kernel"} == {backend}
    files = {str(path): data for path, data in contents().items()}
    assert files["first/model.safetensors"] == files["second/model.safetensors"]


def test_fused_layers_share_a_global_scale_across_shards():
    x = np.linspace(-1, 1, 64 * 128).reshape(64, 128)
    amaxes = {Q: 6, K: 3, V: 1.5, DOWN: 3, "model.layers.0.self_attn.o_proj.weight": 0}
    write_folder("in", {name: (amax * x).astype(BF16) for name, amax in amaxes.items()}, shards=3)
    run("quantize in out --scheme nvfp4")
    stored = load("out")
    assert [stored[f"{name}_global_scale"].item() for name in amaxes] == [448, 448, 448, 896, 1]


def test_stacked_experts_have_their_own_tiles():
    x = (weights(2, 64, 128) * np.float32([1e-4, 1e4])[:, None, None]).astype(BF16)
    save_file({"experts.weight": x}, "in.safetensors")
    run("quantize in.safetensors out.safetensors --scheme fp8_block")
    values = decoded(load("out.safetensors"), "experts.weight", "fp8_block")
    assert max(map(relative_error, values, x)) < 0.03


def test_a_tile_of_zeros_leaves_small_weights_exact():
    x = np.hstack([np.zeros((128, 128), BF16), (weights(128, 128) * 1e-4).astype(BF16)])
    save_file({"a.weight": x}, "in.safetensors")
    run("quantize in.safetensors out.safetensors --scheme fp8_block")
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert "block_structure" in file.metadata()["quantization_config"]
    run("dequantize out.safetensors back.safetensors")
    assert relative_error(load("back.safetensors")["a.weight"], x) < 0.03


LEFT = [
    *("model.embed_tokens", "shared", "transformer.wpe", "embeddings.position_embeddings"),
    *("lm_head", "language_model.lm_head", "embed_out", "classifier", "model.tokens"),
    *("layers.0.mlp.gate", "layers.0.block_sparse_moe.gate", "layers.0.mlp.shared_expert_gate"),
    *("layers.0.mlp.router", "layers.0.q_norm", "model.visual.blocks.0.mlp.up_proj"),
]
QUANTIZED = [
    *(
        "layers.0.mlp.gate_proj",
        "layers.0.mlp.experts.3.up_proj",
        "layers.0.attention.output.dense",
    ),
    *("layers.0.block_sparse_moe.experts.0.w1", "layers.0.mlp.shared_expert.down_proj", "c_attn"),
]


def test_a_lone_files_layers_are_told_by_their_names():
    tensors = {f"{name}.weight": weights(8, 32) for name in LEFT + QUANTIZED}
    tensors["model.tokens.weight"] = weights(50, 32)
    save_file(tensors, "in.safetensors")
    write_json("config.json", {"text_config": {"vocab_size": 50}})
    schemes = schemes_in(checkpoints.quantize("in.safetensors", "out.safetensors", "fp8"))
    assert {name for name in schemes if schemes[name] == "fp8"} == set(QUANTIZED)
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        ignore = json.loads(file.metadata()["quantization_config"])["ignore"]
    assert {name for name in schemes if is_matched(name, ignore)} == set(LEFT)
    assert is_matched("model.renamed.layers.7.mlp.gate", ignore)


def test_overrides_reach_the_config_but_not_what_must_stay_float():
    write_folder("in", llama())
    overrides = {"*": "int8", "*.mlp.*": "int4", "typo": "fp8"}
    report = checkpoints.quantize("in", "out", "fp8", overrides=overrides, keep="*down_proj")
    assert report.warnings == ["--set 'typo' matches no tensor"]
    schemes, config = schemes_in(report), config_of("out")
    assert (schemes["lm_head"], schemes["model.embed_tokens"]) == ("int8", "bfloat16")
    main, other = config["config_groups"].values()
    assert (main["targets"][0], main["weights"]["num_bits"]) == ("Linear", 8)
    assert is_matched("lm_head", main["targets"])  # in vLLM it is no Linear
    int4 = {"model.layers.0.mlp.gate_proj", "model.layers.0.mlp.up_proj"}
    assert {name for name in schemes if is_matched(name, other["targets"])} == int4
    assert {name for name in schemes if schemes[name] == "int4"} == int4
    assert not is_matched("lm_head", config["ignore"])


def test_group_sizes():
    write_folder("in", llama())
    output = run("quantize in out --scheme int4 --group-size 128").stdout
    assert "1 quantized" in output and "rows of 192 are no multiple of 128" in output
    assert config_of("out")["config_groups"]["group_0"]["weights"]["group_size"] == 128
    assert_refused("quantize in other --scheme int4 --group-size 100", "no multiple of 100")
    assert_refused("quantize in other --scheme nvfp4 --group-size 32", "only int4")


def test_scales_have_the_models_type():
    write_folder("in", {Q: weights(8, 32)}, dtype="float16")
    run("quantize in out --scheme fp8")
    assert load("out")[f"{Q}_scale"].dtype == np.float16


def test_dynamic_activations():
    write_folder("in", {Q: weights(8, 32)})
    run("quantize in out --scheme fp8 --dynamic-activations")
    assert config_of("out")["config_groups"]["group_0"]["input_activations"]["dynamic"] is True
    assert_refused("quantize in other --scheme int4 --dynamic-activations", "fp8")


@pytest.mark.parametrize("scheme", ["int4", "nvfp4"])
def test_importance_lowers_the_weighted_error(scheme):
    x, vector = weights(64, 192), np.where(np.arange(192) % 16, 1, 100).astype(np.float32)
    write_folder("in", {Q: x, K: x})
    save_file({Q: vector}, "importance.safetensors")
    result = run(f"quantize in out --scheme {scheme} --importance importance.safetensors")
    assert f"no importance for {K}" in result.stderr
    errors = [
        ((decoded(load("out"), n, scheme) - x.astype("f4")) ** 2 @ vector).sum() for n in (Q, K)
    ]
    assert errors[0] < 0.85 * errors[1]


@pytest.mark.parametrize(
    ("vectors", "words"),
    [
        ({Q: np.ones(31)}, "another model"),
        ({Q: -np.ones(32)}, "negative"),
        ({Q: np.full(32, np.nan)}, "not finite"),
        ({"other": np.ones(32)}, "none of the weights"),
    ],
)
def test_bad_importance_is_refused(vectors, words):
    write_folder("in", {Q: weights(8, 32)})
    save_file(vectors, "importance.safetensors")
    assert_refused("quantize in out --scheme int4 --importance importance.safetensors", Q, words)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("name", "value"), [(K, np.nan), (K, np.inf), ("lm_head.weight", np.nan)])
def test_weights_that_are_not_finite_are_refused(scheme, name, value):
    tensors = llama()
    tensors[name][-1, -1] = value
    write_folder("in", tensors)
    assert_refused(f"quantize in out --scheme {scheme}", name, "NaN or inf")
    run(f"quantize in out --scheme {scheme} --keep {name}")


def test_what_cannot_be_quantized_is_refused():
    write_folder("in", {Q: weights(8, 32)})
    run("quantize in out --scheme fp8")
    assert_refused("quantize out again --scheme int4", "already quantized", "dequantize")
    assert_refused("quantize in again --scheme q4_k_m", "q4_k_m", "nvfp4")
    write_folder("gpt2", {"h.0.attn.c_attn.weight": weights(32, 96)}, model_type="gpt2")
    assert_refused("quantize gpt2 again --scheme fp8", "Conv1D")
    with refused(ValueError, "fp16", "fp8_block"):
        checkpoints.quantize("in", "again", "fp16")
