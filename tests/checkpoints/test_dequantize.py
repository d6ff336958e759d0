"""`fastops dequantize`, on layouts packed here by NumPy. The makers' own files are in loaders/."""

import json
import os

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from fastops import checkpoints
from tests.checkpoints.support import (
    BF16,
    FP4,
    FP8,
    INDEX,
    assert_refused,
    load,
    load_gguf,
    read_json,
    run,
    weights,
    write_folder,
    write_gguf,
    write_json,
)
from tests.support import assert_same_bits

N, K, GROUP = 136, 128, 32
RANDOM = np.random.default_rng(0)
NIBBLES, ZEROS = RANDOM.integers(16, size=(N, K)), RANDOM.integers(16, size=(N, K // GROUP))
BYTES = (NIBBLES[:, ::2] | (NIBBLES[:, 1::2] << 4)).astype(np.uint8)
CODES = (50 * RANDOM.standard_normal((N, K))).astype(FP8)
SCALES = weights(N, K // GROUP, dtype=np.float16)  # half of them are negative
SHUFFLED = RANDOM.permutation(np.arange(K, dtype=np.int32) // GROUP)
IN_ORDER = np.sort(SHUFFLED)


def f32(x):
    return np.asarray(x, np.float32)


def words(x, bits=4, order=None):
    """Packed along the last axis; element j of a word takes the place `order[j]`."""
    shifts = bits * np.array(order or range(32 // bits))
    return (x.reshape(len(x), -1, len(shifts)) << shifts).sum(-1).astype(np.uint32).view(np.int32)


def affine(codes=NIBBLES, zeros=ZEROS, groups=IN_ORDER):
    return f32(codes - zeros[:, groups]) * f32(SCALES)[:, groups]


def text(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def deepseek():
    tensors = {"weight": CODES[:130], "weight_scale_inv": f32([[1], [2]])}
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    return tensors, config, f32(CODES[:130]) * f32([[1]] * 128 + [[2]] * 2)


def stacked_tiles():
    codes, scales = CODES[:128].reshape(2, 64, K), f32([1e-3, 1e3]).reshape(2, 1, 1)
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    return {"weight": codes, "weight_scale_inv": scales}, config, f32(codes) * scales


def per_tensor(name):
    return {"weight": CODES, name: f32(0.01), "input_scale": f32(1)}, None, f32(CODES) * f32(0.01)


def modelopt():
    scales = np.abs(CODES[:, : K // 16])
    tensors = {"weight": BYTES, "weight_scale": scales, "weight_scale_2": f32(0.003)}
    values = FP4[NIBBLES] * (f32(scales) * f32(0.003)).repeat(16, 1)
    return tensors | {"input_scale": f32(1)}, {"quant_method": "modelopt"}, values


def gpt_oss():
    exponents = (ZEROS + 115).astype(np.uint8).reshape(2, N // 2, -1)
    tensors = {"weight_blocks": BYTES.reshape(2, N // 2, -1, 16), "weight_scales": exponents}
    values = FP4[NIBBLES].reshape(2, N // 2, K) * np.exp2(f32(exponents) - 127).repeat(32, -1)
    return tensors, {"quant_method": "mxfp4"}, values.swapaxes(1, 2)


def gptq(bits=4, format="gptq", groups=IN_ORDER):
    codes, zeros = NIBBLES * 17 % 2**bits, ZEROS * 17 % 2**bits
    stored = (zeros - (format == "gptq")) % 2**bits
    tensors = {"qweight": words(codes, bits).T, "qzeros": words(stored.T, bits)}
    config = {"quant_method": "gptq", "checkpoint_format": format, "bits": bits}
    return tensors | {"scales": SCALES.T, "g_idx": groups}, config, affine(codes, zeros, groups)


def awq():
    order = [0, 4, 1, 5, 2, 6, 3, 7]
    tensors = {"qweight": words(NIBBLES.T, 4, order), "qzeros": words(ZEROS.T, 4, order)}
    return tensors | {"scales": SCALES.T}, {"quant_method": "awq", "version": "GEMM"}, affine()


def packed(groups=IN_ORDER):
    tensors = {"weight_packed": words(NIBBLES), "weight_zero_point": words(ZEROS.T).T}
    tensors |= {"weight_scale": SCALES, "weight_shape": np.array([N, K]), "weight_g_idx": groups}
    return tensors, {"quant_method": "compressed-tensors"}, affine(groups=groups)


LAYOUTS = {
    "DeepSeek": deepseek(),
    "stacked experts": stacked_tiles(),
    "diffusers": per_tensor("weight_scale"),
    "ComfyUI": per_tensor("scale_weight"),
    "ModelOpt": modelopt(),
    "gpt-oss": gpt_oss(),
    "GPTQ": gptq(),
    "GPTQ, 8 bits": gptq(8),
    "GPTQ, version 2": gptq(format="gptq_v2"),
    "GPTQ, reordered": gptq(groups=SHUFFLED),
    "AWQ": awq(),
    "asymmetric int4": packed(),
    "reordered int4": packed(SHUFFLED),
}


def write_layer(tensors, config):
    tensors = {f"a.{name}": x for name, x in tensors.items()} | {"a.bias": f32([1.001])}
    write_folder("in", tensors, shards=2, **{"quantization_config": config} if config else {})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout(layout):
    tensors, config, expected = LAYOUTS[layout]
    write_layer(tensors, config)
    write_json("in/hf_quant_config.json", {})
    assert "1 dequantized to bfloat16, 1 copied" in run("dequantize in out").stdout
    result = load("out")
    assert result.keys() == read_json(f"out/{INDEX}")["weight_map"].keys() == {"a.weight", "a.bias"}
    assert_same_bits(result["a.weight"], expected.astype(BF16))
    assert_same_bits(result["a.bias"], f32([1.001]))
    assert read_json("out/config.json") == {"model_type": "llama", "dtype": "bfloat16"}
    assert not os.path.exists("out/hf_quant_config.json")


def test_one_file_to_float32():
    tensors, _, expected = per_tensor("scale_weight")
    save_file(tensors | {"scaled_fp8": np.zeros(0, FP8)}, "in.safetensors")
    checkpoints.dequantize("in.safetensors", "out.safetensors", np.float32)
    (result,) = load("out.safetensors").values()
    assert_same_bits(result, expected)


@pytest.mark.parametrize(
    ("layout", "part", "words"),
    [
        ("DeepSeek", "weight_scale_inv", "lacks the scale of a.weight"),
        ("DeepSeek", "weight", "a.weight_scale_inv"),
        ("ModelOpt", "weight_scale_2", "lacks a.weight_scale_2"),
        ("gpt-oss", "weight_scales", "lacks a.weight_scales"),
        ("GPTQ", "scales", "lacks a.scales"),
        ("AWQ", "qzeros", "lacks a.qzeros"),
        ("asymmetric int4", "weight_scale", "lacks a.weight_scale"),
    ],
)
def test_a_missing_part_is_named(layout, part, words):
    tensors, config, _ = LAYOUTS[layout]
    write_layer({name: x for name, x in tensors.items() if name != part}, config)
    assert_refused("dequantize in out", words)


@pytest.mark.parametrize(
    ("layout", "tensors", "config", "words"),
    [
        ("DeepSeek", {}, {"quant_method": "hqq"}, "hqq"),
        ("DeepSeek", {}, {"weight_block_size": None}, "weight_block_size"),
        ("DeepSeek", {}, {"weight_block_size": [64, 64]}, "weight_block_size"),
        ("DeepSeek", {"weight_scale_inv": f32([[1], [np.nan]])}, {}, "a.weight"),
        ("GPTQ", {}, {"checkpoint_format": "marlin"}, "marlin"),
        ("GPTQ", {"g_idx": SHUFFLED + 1}, {}, "g_idx"),
        ("AWQ", {}, {"version": "gemv"}, "gemv"),
        ("AWQ", {}, {"quant_method": "gptq", "version": None}, "a.qweight"),
        ("asymmetric int4", {}, {"transform_config": {"config_groups": {}}}, "rotated"),
        ("asymmetric int4", {"weight_scale": SCALES[:8]}, {}, "a.weight_scale"),
        ("ModelOpt", {"pre_quant_scale": f32([1] * K)}, {}, "pre_quant_scale"),
        ("ModelOpt", {"comfy_quant": text({"format": "nvfp4"})}, {}, "ComfyUI's nvfp4"),
    ],
)
def test_what_is_not_understood_is_refused(layout, tensors, config, words):
    write_layer(LAYOUTS[layout][0] | tensors, LAYOUTS[layout][1] | config)
    assert_refused("dequantize in out", words)


def test_a_float_model_is_refused():
    write_layer({"weight": weights(4, 4)}, None)
    assert_refused("dequantize in out", "no layer", "convert")


def test_gguf_equals_the_gguf_package():
    kinds, tensors = gguf.GGMLQuantizationType, {"norm": weights(5, dtype=np.float32)}
    for type in (kinds.Q4_0, kinds.Q4_K, kinds.MXFP4, kinds.IQ2_XS):  # the last has no kernel
        block, size = gguf.GGML_QUANT_SIZES[type]
        data = RANDOM.integers(64, size=(2, 20, 256 // block * size), dtype=np.uint8)
        tensors[type.name] = data, type
    tensors["vector"] = tensors["Q4_0"][0][0, 0], kinds.Q4_0
    write_gguf("in.gguf", tensors, {"general.file_type": 2, "quantize.imatrix.chunks_count": 8})
    run("dequantize in.gguf out.gguf --to float32")
    (_, expected, before), (types, values, metadata) = load_gguf("in.gguf"), load_gguf("out.gguf")
    assert set(types.values()) == {"F32"}
    for name, x in expected.items():
        assert_same_bits(np.asarray(values[name]), np.asarray(x))
    assert metadata["general.file_type"] == 0 and "quantize.imatrix.chunks_count" not in metadata
    assert metadata["tokenizer.ggml.tokens"] == before["tokenizer.ggml.tokens"]
