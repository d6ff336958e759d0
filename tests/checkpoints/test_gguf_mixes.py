"""The type that each tensor of a GGUF file gets: llama.cpp's mixes, and what stays a float."""

import gguf
import numpy as np
import pytest

from fastops import checkpoints
from tests.checkpoints.mixes import MODELS, THEIR_DIGESTS, digest_of, our_types, write_model
from tests.checkpoints.support import load_gguf, relative_error, run, weights


@pytest.mark.parametrize("model", MODELS)
def test_every_mix_has_the_types_of_llama_quantize(model):
    write_model(MODELS[model])
    assert digest_of(our_types) == THEIR_DIGESTS[model]


def attention_of(model, mix):
    write_model(MODELS[model])
    types = our_types(mix)
    return [types[f"blk.5.attn_{part}.weight"] for part in ("q", "k", "v", "output")]


def test_eight_experts_give_attention_more_bits():
    assert attention_of("8 experts", "q4_k_m") == ["q4_k", "q8_0", "q8_0", "q5_k"]
    assert attention_of("shared experts", "q4_k_m") == ["q4_k"] * 4


def test_grouped_queries_give_the_values_more_bits():
    assert attention_of("grouped queries", "iq4_xs") == ["iq4_xs", "iq4_xs", "q5_k", "iq4_xs"]
    assert attention_of("plain", "iq4_xs") == ["iq4_xs"] * 4


@pytest.mark.parametrize("mix", ["iq3_xxs", "iq2_m", "q2_k_s"])
def test_a_mix_that_needs_importance_says_so(mix):
    write_model(MODELS["gpt2"])
    command = f"quantize in.gguf out.gguf --scheme {mix.upper()} --dry-run"
    assert "--calibrate" in run(command).output
    assert "--calibrate" not in run(f"{command} --importance imatrix.gguf").output


def test_other_mixes_need_no_importance():
    write_model(MODELS["plain"])
    for mix in ("iq3_s", "q2_k_m", "q2_k"):
        assert not checkpoints.quantize("in.gguf", "out.gguf", mix, dry_run=True).warnings


def write(architecture, shapes):
    writer = gguf.GGUFWriter("in.gguf", architecture)
    for name, shape in shapes.items():
        writer.add_tensor(name, weights(*shape, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_the_scheme_iq2_s_is_a_mix_and_set_takes_the_format():
    write("llama", {"blk.0.ffn_up.weight": (8, 256), "blk.0.ffn_gate.weight": (8, 256)})
    checkpoints.quantize("in.gguf", "out.gguf", "iq2_s", overrides={"*ffn_up*": "iq2_s"})
    types, values, metadata = load_gguf("out.gguf")
    assert list(types.values()) == ["IQ2_S", "IQ2_XS"]
    assert all(relative_error(x, weights(8, 256, dtype=np.float32)) < 0.3 for x in values.values())
    assert metadata["general.file_type"] == gguf.LlamaFileType.MOSTLY_IQ2_S


@pytest.mark.parametrize(
    ("architecture", "quantized", "left"),
    [
        ("lfm2", ["blk.0.shortconv.in_proj", "blk.0.shortconv.out_proj"], ["blk.0.shortconv.conv"]),
        ("llama", ["blk.0.hc_up", "blk.0.attn_gate"], ["blk.0.engram_gate", "blk.0.ssm_conv1d"]),
        ("xing4_0", ["blk.0.attn_q"], ["blk.0.hc_up"]),
        ("limite", ["blk.0.attn_q"], ["blk.0.attn_gate", "blk.0.mudd_up"]),
        (
            "clip",
            ["v.blk.0.attn_out", "a.blk.1.ffn_up"],
            ["mm.input_projection", "resampler.query"],
        ),
    ],
)
def test_what_stays_a_float(architecture, quantized, left):
    write(architecture, {f"{name}.weight": (32, 32) for name in [*quantized, *left]})
    assert our_types("q8_0") == {f"{name}.weight": "q8_0" for name in quantized}


def test_embeddings_for_each_layer_follow_a_tied_embedding():
    names = ["token_embd.weight", "per_layer_token_embd.weight"]
    write("gemma3n", dict.fromkeys(names, (4, 256)))
    assert our_types("q4_k_m") == dict.fromkeys(names, "q6_k")
    write("gemma3n", dict.fromkeys([*names, "output.weight"], (4, 256)))
    assert our_types("iq2_xs") == dict.fromkeys(names, "q2_k") | {"output.weight": "q5_k"}


def test_an_adapter_is_converted_and_quantized():
    shapes = {"blk.0.attn_q.weight.lora_a": (8, 256), "blk.0.attn_q.weight.lora_b": (256, 8)}
    write("llama", shapes | {"blk.0.ffn_gate_inp.weight.lora_a": (8, 256)})
    checkpoints.convert("in.gguf", "half.gguf", "float16")
    assert list(load_gguf("half.gguf")[0].values()) == ["F16", "F16", "F32"]
    assert our_types("q8_0") == {"blk.0.attn_q.weight.lora_a": "q8_0"}
