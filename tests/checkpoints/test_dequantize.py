"""`fastops dequantize`, on layouts packed here by NumPy. The makers' own files are in loaders/."""

import json
import os
import zipfile
from hashlib import sha256
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

import fastops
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
from tests.support import ROOT, assert_same_bits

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


def gptqmodel(bits):
    """It subtracts 1 from each zero point of a word at once, so that a 0 borrows."""
    tensors, config, values = gptq(bits, "gptq_v2")
    ones = words(np.ones((1, 32 // bits), int), bits)
    config |= {"checkpoint_format": "gptq", "meta": {"quantizer": ["gptqmodel:5.0.0"]}}
    return tensors | {"qzeros": tensors["qzeros"] - ones}, config, values


def deepseek_v4(fp4):
    config = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    if not fp4:
        scale = f32([[0.25], [2]]).astype(fastops.float8_e8m0fnu)
        return (
            {"weight": CODES, "scale": scale},
            config,
            f32(CODES) * f32([[0.25]] * 128 + [[2]] * 8),
        )
    scale = np.exp2(f32(ZEROS) - 12)
    tensors = {"weight": BYTES.view(np.int8), "scale": scale.astype(fastops.float8_e8m0fnu)}
    return tensors, config | {"expert_dtype": "fp4"}, FP4[NIBBLES] * scale.repeat(32, 1)


def bnb_fp4(blocksize):
    levels = f32([0, 0.0625, 8, 12, 4, 6, 2, 3, 0, -0.0625, -8, -12, -4, -6, -2, -3]) / f32(12)
    codes = NIBBLES[:, :100].reshape(-1)  # blocks then cross rows, and the last is short
    absmax = f32(RANDOM.uniform(1, 2, -(-codes.size // blocksize)))
    state = {"quant_type": "fp4", "blocksize": blocksize, "shape": [N, 100]}
    tensors = {"weight": (codes[::2] << 4 | codes[1::2]).astype(np.uint8)[:, None]}
    tensors |= {"weight.absmax": absmax[None], "weight.quant_map": levels}
    tensors |= {"weight.quant_state.bitsandbytes__fp4": text(state)}
    values = levels[codes] * absmax.repeat(blocksize)[: codes.size]
    return tensors, {"quant_method": "bitsandbytes"}, values.reshape(N, 100)


def bnb_int8():
    codes, largest = (NIBBLES * 16 - 127).astype(np.int8), f32(abs(SCALES[:, 0]))
    tensors = {"weight": codes, "SCB": largest, "weight_format": np.array(0, np.uint8)}
    values = f32(codes) * largest[:, None] * f32(1 / 127)
    return tensors, {"quant_method": "bitsandbytes", "load_in_8bit": True}, values


def mxfp4_by_auto_round():
    tensors = {"weight_packed": BYTES, "weight_scale": (ZEROS + 115).astype(np.uint8)}
    values = FP4[NIBBLES] * np.exp2(f32(ZEROS) - 12).repeat(32, 1)
    return tensors, {"quant_method": "auto-round", "data_type": "mx_fp"}, values


LAYOUTS = {
    "GPTQModel": gptqmodel(4),
    "GPTQModel, 8 bits": gptqmodel(8),
    "DeepSeek-V4": deepseek_v4(fp4=False),
    "DeepSeek-V4's experts": deepseek_v4(fp4=True),
    "FP4": bnb_fp4(64),
    "FP4, long blocks": bnb_fp4(256),
    "LLM.int8": bnb_int8(),
    "auto-round": mxfp4_by_auto_round(),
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
        ("GPTQ", {}, {"rotation": "hadamard"}, "rotated"),
        ("GPTQ", {}, {"meta": {"rotation": "random"}}, "rotated"),
        ("GPTQ", {}, {"adapter": {"name": "lora"}}, "adapter"),
        ("GPTQ", {}, {"dynamic": {".*": {"a_new_trick": 1}}}, "a_new_trick"),
        ("GPTQ", {"lora_A.weight": weights(4, K)}, {}, "a.lora_A.weight"),
        ("auto-round", {}, {"spinquant_config": {"r4": True}}, "rotated"),
        ("auto-round", {}, {"data_type": "mx_int"}, "mx_int"),
        ("auto-round", {}, {"extra_config": {"a": {"data_type": "mx_int4"}}}, "mx_int4"),
        ("auto-round", {}, {"config_groups": {"g": {"weights": {"type": "int"}}}}, "int codes"),
        ("asymmetric int4", {}, {"config_groups": {"g": {"weights": {"book": 1}}}}, "book"),
        ("asymmetric int4", {}, {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse"),
        ("asymmetric int4", {"weight_book": weights(16)}, {}, "a.weight_book"),
        ("DeepSeek", {"output_scale": weights(N)}, {}, "a.output_scale"),
        ("DeepSeek-V4's experts", {}, {"expert_dtype": None}, "int8"),
        ("LLM.int8", {"weight_format": np.array(2, np.uint8)}, {}, "weight_format"),
        ("ModelOpt", {"pre_quant_scale": f32([1] * K)}, {}, "pre_quant_scale"),
        ("ModelOpt", {"comfy_quant": text({"format": "nvfp4"})}, {}, "ComfyUI's nvfp4"),
    ],
)
def test_what_is_not_understood_is_refused(layout, tensors, config, words):
    write_layer(LAYOUTS[layout][0] | tensors, LAYOUTS[layout][1] | config)
    assert_refused("dequantize in out", words)


def test_every_file_of_settings_is_read():
    write_layer(*LAYOUTS["GPTQ"][:2])
    write_json("in/quantize_config.json", {"bits": 4, "rotation": "hadamard"})
    assert_refused("dequantize in out", "rotated")
    write_json("in/quantize_config.json", {"bits": 4, "rotation": None, "is_marlin_format": False})
    run("dequantize in out")


def write_module(module, layout, others=(), **config):
    tensors, settings, values = LAYOUTS[layout]
    tensors = {f"{module}.{name}": x for name, x in tensors.items()} | dict(others)
    write_folder("in", tensors, quantization_config=settings, **config)
    return values


@pytest.mark.parametrize("layout", ["GPTQ", "AWQ", "FP4", "LLM.int8", "asymmetric int4"])
def test_conv1d_comes_back_as_inputs_by_outputs(layout):
    values = write_module("h.0.attn.c_attn", layout, model_type="gpt2")
    run("dequantize in out --to float32")
    assert_same_bits(load("out")["h.0.attn.c_attn.weight"], values.T)


def test_a_linear_layer_with_the_name_of_a_conv1d():
    values = write_module("h.0.attn.c_attn", "GPTQ", model_type="gpt_bigcode")
    run("dequantize in out --to float32")
    assert_same_bits(load("out")["h.0.attn.c_attn.weight"], values)


def test_awqs_divisor_is_folded_into_the_next_layer():
    divisor = RANDOM.uniform(0.5, 2, K).astype(np.float16)
    values = write_module("mlp.fc_out", "AWQ", {"mlp.act.scales": divisor})
    run("dequantize in out --to float32")
    (result,) = load("out").values()
    assert_same_bits(result, values / f32(divisor))


def test_a_divisor_without_its_layer_is_refused():
    write_module("attn.out", "AWQ", {"mlp.act.scales": np.ones(K, np.float16)})
    assert_refused("dequantize in out", "mlp.act.scales")


@pytest.mark.parametrize("layout", ["asymmetric int4", "DeepSeek"])
def test_learned_scales_are_kept(layout):
    learned = {name: weights(8) for name in ("block.output_scale", "block.attn_output_scale")}
    learned |= {"attn.k_scale": weights(8), "block.input_scale": weights(1)}
    write_module("a", layout, learned)
    run("dequantize in out")
    assert load("out").keys() == {"a.weight", *learned}


def test_the_result_has_the_file_name_that_loaders_look_for():
    write_module("a", "GPTQ")
    os.rename("in/model.safetensors", "in/gptq_model-4bit-128g.safetensors")
    run("dequantize in out")
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors"]


def test_llama_4s_experts_are_stacked_again():
    tensors = {
        f"ffn.experts.{i}.{leaf}_proj.weight": (NIBBLES[:K] + 16 * i + j).astype(np.int8)
        for i in range(2)
        for j, leaf in enumerate(("gate", "up", "down"))
    }
    scales = {f"{name}_scale": f32(1) for name in tensors}
    write_folder("in", tensors | scales, shards=2, model_type="llama4_text")
    run("dequantize in out --to float32")
    matrices, result = f32(list(tensors.values())).reshape(2, 3, K, K).swapaxes(2, 3), load("out")
    assert_same_bits(result.pop("ffn.experts.down_proj"), matrices[:, 2])
    assert_same_bits(result.pop("ffn.experts.gate_up_proj"), np.dstack(matrices.swapaxes(0, 1)[:2]))
    assert not result


@pytest.mark.parametrize("scheme", ["int4", "int8", "mxfp4"])
def test_the_ends_of_float16_come_back_finite(scheme):
    x = np.tile(np.float16([-65504, 65504, 300, 0]), (2, 8))
    save_file({"a.weight": x}, "in.safetensors")
    run(f"quantize in.safetensors q.safetensors --scheme {scheme}")
    run("dequantize q.safetensors out.safetensors --to float16")
    assert np.allclose(load("out.safetensors")["a.weight"], x, rtol=0.3, atol=400)


def test_values_past_float16_are_refused():
    write_layer({"weight": CODES, "weight_scale": f32(1e4)}, None)
    assert_refused("dequantize in out --to float16", "a.weight", "float16")


def test_checkpoints_of_the_first_release_still_dequantize():
    """The archive has what that release wrote, and the digests of what it decoded them to."""
    with zipfile.ZipFile(ROOT / "tests/data/checkpoints-v1.zip") as archive:
        archive.extractall()
    expected = read_json("digests.json")
    assert len(expected) == 25
    for name, digests in expected.items():
        assert len(checkpoints.open(name)) >= len(digests)
        back = Path(f"back-{name}")
        checkpoints.dequantize(name, back, "float32")
        found = {key: sha256(x.tobytes()).hexdigest() for key, x in checkpoints.open(back).items()}
        assert found == digests, name


def with_gguf_type(code, data, shape):
    """The gguf package cannot name every type, so the header is patched."""
    write_gguf("in.gguf", {"w": np.zeros(shape, np.int8)})
    whole = bytearray(Path("in.gguf").read_bytes())
    (tensor,) = gguf.GGUFReader("in.gguf").tensors
    whole[tensor.field.offset + 8 + 1 + 4 + 8 * len(shape)] = code
    whole[tensor.data_offset : tensor.data_offset + data.nbytes] = data.tobytes()
    Path("in.gguf").write_bytes(whole)


@pytest.mark.parametrize(("code", "bits", "levels"), [(41, 1, [-1, 1]), (42, 2, [-1, 0, 1, 2])])
def test_ggufs_types_of_one_and_two_bits(code, bits, levels):
    codes, scales = RANDOM.integers(2**bits, size=(6, 128 // bits)), SCALES[:6, :1].copy()
    blocks = np.hstack([scales.view(np.uint8), words(codes, bits).view(np.uint8)])
    with_gguf_type(code, blocks, (3, 256 // bits))
    run("dequantize in.gguf out.gguf --to float32")
    expected = (f32(levels)[codes] * f32(scales)).reshape(3, -1)
    assert_same_bits(np.asarray(load_gguf("out.gguf")[1]["w"]), expected)


def test_ggufs_fp8_and_a_type_that_is_newer_still():
    with_gguf_type(43, CODES, CODES.shape)
    run("dequantize in.gguf out.gguf --to float32")
    assert_same_bits(np.asarray(load_gguf("out.gguf")[1]["w"]), f32(CODES))
    with_gguf_type(60, CODES, CODES.shape)
    assert_refused("dequantize in.gguf new.gguf", "may be whole", "type 60", "newer")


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
