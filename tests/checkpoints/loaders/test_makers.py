"""`dequantize` equals each maker's own decoder, on what the maker's own code wrote."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fastops import checkpoints
from tests.checkpoints.loaders.models import assert_same_weights, load_model, save_tiny
from tests.checkpoints.support import assert_refused, run, write_json

pytestmark = pytest.mark.loaders
DOWN = "model.layers.0.mlp.down_proj"


def dequantized(path, to="bfloat16"):
    run(f"dequantize {path} back --to {to}")
    load_model("back")
    return load_file("back/model.safetensors")


def layer_in(path):
    tensors = load_file(f"{path}/model.safetensors")
    return {name.removeprefix(f"{DOWN}."): x for name, x in tensors.items() if DOWN in name}


@pytest.mark.parametrize(
    "preset",
    [
        *("FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W8A16", "W4A16", "W4A16_ASYM", "W2A16"),
        *("MXFP8A16", "MXFP4A16", "NVFP4A16"),
    ],
)
def test_llm_compressor(preset):
    from llmcompressor import model_free_ptq

    save_tiny("in")
    model_free_ptq("in", "out", preset, ignore=["lm_head", "model.embed_tokens"], device="cpu")
    run("dequantize out back")
    assert_same_weights(load_model("back"), load_model("out"))


def by_bitsandbytes(**options):
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    config = BitsAndBytesConfig(**options)
    model = AutoModelForCausalLM.from_pretrained("in", quantization_config=config, device_map="cpu")
    model.save_pretrained("out")
    return model


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_bitsandbytes(kind, nested):
    from bitsandbytes.functional import dequantize_4bit

    save_tiny("in")
    options = {"bnb_4bit_quant_type": kind, "bnb_4bit_use_double_quant": nested}
    weight = by_bitsandbytes(load_in_4bit=True, **options).get_submodule(DOWN).weight
    expected = dequantize_4bit(weight.data, weight.quant_state)
    assert torch.equal(dequantized("out")[f"{DOWN}.weight"], expected)


def test_bitsandbytes_int8():
    from bitsandbytes.functional import int8_vectorwise_dequant

    save_tiny("in")
    by_bitsandbytes(load_in_8bit=True)
    layer = layer_in("out")
    expected = int8_vectorwise_dequant(layer["weight"], layer["SCB"])
    assert torch.equal(dequantized("out", "float32")[f"{DOWN}.weight"], expected)


@pytest.mark.parametrize(("option", "bound"), [("load_in_4bit", 0.15), ("load_in_8bit", 0.01)])
def test_gpt_2_by_bitsandbytes(option, bound):
    from transformers import GPT2Config, GPT2LMHeadModel

    GPT2LMHeadModel(GPT2Config(n_embd=64, n_head=2, n_layer=1, vocab_size=64)).save_pretrained("in")
    by_bitsandbytes(**{option: True})
    dequantized("out", "float32")
    comparison = checkpoints.compare("in", "back")
    assert not comparison.other_shape and 0 < max(t.error for t in comparison.tensors) < bound


def by_auto_round(format, **options):
    from auto_round import AutoRound

    save_tiny("in", dtype=torch.float16)
    rounder = AutoRound("in", iters=0, disable_opt_rtn=True, group_size=32, **options)
    with torch.compiler.set_stance("force_eager"):  # compiling its packer takes minutes
        _, folder = rounder.quantize_and_save("out", format=format)
    return folder


@pytest.mark.parametrize(
    ("format", "bits", "sym"),
    [
        ("auto_gptq", 4, True),
        ("auto_gptq", 4, False),
        ("auto_gptq", 8, True),
        ("auto_round", 4, True),
        ("auto_round", 2, False),
    ],
)
def test_gptq_by_auto_round(format, bits, sym):
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

    folder = by_auto_round(format, bits=bits, sym=sym)
    maker = qlinear_torch if (format, sym) == ("auto_round", False) else qlinear_torch_zp
    layer = maker.QuantLinear(bits, 32, 256, 128, bias=False)
    layer.load_state_dict(layer_in(folder), strict=False)
    expected = layer(torch.eye(256, dtype=torch.float16)).T
    assert torch.equal(dequantized(folder, "float16")[f"{DOWN}.weight"], expected)


@pytest.mark.parametrize("sym", [True, False])
def test_awq_by_auto_round(sym):
    from auto_round.export.export_to_awq.utils import dequantize_gemm

    folder = by_auto_round("auto_awq", bits=4, sym=sym)
    expected = dequantize_gemm(**layer_in(folder), bits=4, group_size=32).T
    assert torch.equal(dequantized(folder, "float16")[f"{DOWN}.weight"], expected)


def test_mxfp4_by_auto_round():
    folder = by_auto_round("auto_round", scheme="MXFP4")
    dequantized(folder)
    assert 0 < checkpoints.compare("in", "back").error < 0.15


def test_mxint4_by_auto_round_is_refused():
    folder = by_auto_round("auto_round", scheme="MXINT4")
    assert_refused(f"dequantize {folder} back", "mx_int")


def by_modelopt(name):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    save_tiny("in")
    model = mtq.quantize(load_model("in"), getattr(mtq, name), lambda m: m(torch.arange(32)[None]))
    export_hf_checkpoint(model, export_dir="out")
    return layer_in("out")


def test_modelopt_nvfp4():
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    layer = by_modelopt("NVFP4_DEFAULT_CFG")
    expected = NVFP4QTensor((128, 256), torch.bfloat16, layer["weight"]).dequantize(
        scale=layer["weight_scale"], double_scale=layer["weight_scale_2"], block_sizes={-1: 16}
    )
    assert torch.equal(dequantized("out")[f"{DOWN}.weight"], expected)


def test_modelopt_fp8():
    from modelopt.torch.quantization.qtensor import FP8QTensor

    layer = by_modelopt("FP8_DEFAULT_CFG")
    stored = FP8QTensor((128, 256), torch.float32, layer["weight"])
    expected = stored.dequantize(scale=layer["weight_scale"])
    assert torch.equal(dequantized("out", "float32")[f"{DOWN}.weight"], expected)


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
def test_deepseeks_fp8_by_transformers(scale_fmt):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
    from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

    config = FineGrainedFP8Config(scale_fmt=scale_fmt)
    quantizer = FineGrainedFP8HfQuantizer(config)
    x = torch.from_numpy(np.random.default_rng(0).standard_t(3, (256, 384))).bfloat16()
    tensors = Fp8Quantize(quantizer).convert({"a.weight": x})
    save_file(tensors, "in.safetensors")
    write_json("config.json", {"quantization_config": config.to_dict()})
    layer = {name.removeprefix("a."): x for name, x in tensors.items()}
    expected = Fp8Dequantize(quantizer).convert(layer)["weight"]
    run("dequantize in.safetensors out.safetensors --to float32")
    assert torch.equal(load_file("out.safetensors")["a.weight"].to(expected.dtype), expected)


def test_deepseek_v4s_experts_by_transformers_decoder():
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    torch.manual_seed(0)
    codes = torch.randint(-128, 128, (40, 64), dtype=torch.int8)
    scale = torch.randint(110, 135, (40, 4), dtype=torch.uint8).view(torch.float8_e8m0fnu)
    save_file({"w1.weight": codes, "w1.scale": scale}, "in.safetensors")
    write_json(
        "config.json", {"expert_dtype": "fp4", "quantization_config": {"quant_method": "fp8"}}
    )
    run("dequantize in.safetensors out.safetensors")
    expected = Fp8Dequantize(None).convert({"weight": codes, "weight_scale_inv": scale})["weight"]
    assert torch.equal(load_file("out.safetensors")["w1.weight"], expected)


def test_gpt_oss_by_transformers_decoder():
    """Its writer needs a GPU, so the bytes are random."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    torch.manual_seed(0)
    blocks = torch.randint(256, (3, 40, 2, 16), dtype=torch.uint8)
    scales = torch.randint(110, 135, (3, 40, 2), dtype=torch.uint8)
    save_file({"down_proj_blocks": blocks, "down_proj_scales": scales}, "in.safetensors")
    run("dequantize in.safetensors out.safetensors")
    expected = convert_moe_packed_tensors(blocks, scales)
    assert torch.equal(load_file("out.safetensors")["down_proj"], expected)
