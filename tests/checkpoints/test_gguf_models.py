"""A folder to GGUF and back, against the gguf package. llama.cpp itself runs in loaders/."""

import json
import math
import os
from contextlib import suppress
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from fastops import FastopsError, checkpoints
from fastops.checkpoints._containers.checkpoint import read_checkpoint
from fastops.checkpoints._containers.gguf_file import Field
from fastops.checkpoints._gguf_models.to_folder import as_folder
from fastops.checkpoints._gguf_models.to_gguf import as_gguf
from tests.checkpoints.support import (
    assert_refused,
    load,
    load_gguf,
    read_json,
    relative_error,
    run,
    run_in_a_process,
    weights,
    write_folder,
    write_gguf,
    write_json,
)
from tests.support import assert_same_bits

HIDDEN, INNER, HEAD, ROWS = 96, 160, 24, 272
LAYER = "model.layers.0."
CONVERT = "convert in out.gguf --to bfloat16"
CONFIG = {"hidden_size": HIDDEN, "intermediate_size": INNER, "num_hidden_layers": 1}
CONFIG |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": HEAD}
CONFIG |= {"max_position_embeddings": 512, "rms_norm_eps": 1e-5, "tie_word_embeddings": True}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def mlp(module, leaves=("gate_proj", "up_proj", "down_proj")):
    shapes = (INNER, HIDDEN), (INNER, HIDDEN), (HIDDEN, INNER)
    return {f"{module}.{leaf}.weight": shape for leaf, shape in zip(leaves, shapes, strict=True)}


def tensors_of(experts=False):
    shapes = {f"self_attn.{x}_proj.weight": (HIDDEN, HIDDEN) for x in "qo"}
    shapes |= {f"self_attn.{x}_proj.weight": (2 * HEAD, HIDDEN) for x in "kv"}
    shapes |= {f"{x}_layernorm.weight": (HIDDEN,) for x in ("input", "post_attention")}
    if experts:
        shapes["block_sparse_moe.gate.weight"] = 3, HIDDEN
        for i in range(3):
            shapes |= mlp(f"block_sparse_moe.experts.{i}", ("w1", "w3", "w2"))
    else:
        shapes |= mlp("mlp")
    shapes = {LAYER + name: shape for name, shape in shapes.items()}
    shapes |= {"model.embed_tokens.weight": (ROWS, HIDDEN), "model.norm.weight": (HIDDEN,)}
    return {name: weights(*shapes[name], seed=i) for i, name in enumerate(shapes)}


def tokenizer_of(tokens, merges, **model):
    added = [
        {"id": len(tokens) + i, "content": t, "special": i < 2}
        for i, t in enumerate(["<s>", "</s>", "<think>"])
    ]
    vocab = {token: id for id, token in enumerate(tokens)}
    return {
        "added_tokens": added,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges} | model,
    }


BPE = tokenizer_of(["a", "b", "Ġ", "ab", "Ġab"], ["a b", ["Ġ", "ab"]]) | {
    "pre_tokenizer": BYTE_LEVEL
}
PIECES = [f"<0x{byte:02X}>" for byte in range(256)] + ["a", "b", "▁", "▁ab", "ab"]
SENTENCEPIECE = tokenizer_of(PIECES, ["a b", "▁ ab"], byte_fallback=True) | {"normalizer": SPACES}


def write_model(tensors=None, tokenizer=BPE, **config):
    write_folder("in", tensors or tensors_of(), shards=2, **CONFIG | config)
    write_json("in/tokenizer.json", tokenizer)
    write_json("in/tokenizer_config.json", {"bos_token": "<s>", "eos_token": {"content": "</s>"}})


def interleaved(x):
    return x.reshape(-1, 2, HEAD // 2, HIDDEN).swapaxes(1, 2).reshape(x.shape)


def test_a_llama():
    write_model(rope_theta=500)
    run(CONVERT)
    (types, values, metadata), tensors = load_gguf("out.gguf"), tensors_of()
    expected = {
        "blk.0.attn_q.weight": interleaved(tensors[f"{LAYER}self_attn.q_proj.weight"]),
        "blk.0.attn_k.weight": interleaved(tensors[f"{LAYER}self_attn.k_proj.weight"]),
        "blk.0.attn_v.weight": tensors[f"{LAYER}self_attn.v_proj.weight"],
        "blk.0.ffn_norm.weight": tensors[f"{LAYER}post_attention_layernorm.weight"],
    }
    for name, x in expected.items():
        assert np.array_equal(values[name], x.astype(np.float32))
        assert types[name] == ("BF16" if x.ndim == 2 else "F32")
    assert len(types) == len(tensors) and "output.weight" not in types
    assert (
        metadata.items()
        >= {
            "general.architecture": "llama",
            "general.file_type": gguf.LlamaFileType.MOSTLY_BF16,
            "llama.attention.head_count_kv": 2,
            "llama.rope.freq_base": 500,
            "tokenizer.ggml.pre": "gpt-2",
            "tokenizer.ggml.merges": ["a b", "Ġ ab"],
            "tokenizer.ggml.token_type": [1] * 5 + [3, 3, 4] + [5] * (ROWS - 8),
            "tokenizer.ggml.eos_token_id": 6,
            "tokenizer.ggml.add_bos_token": False,
        }.items()
    )


LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 2.0, "high_freq_factor": 5.0}
LLAMA_3 |= {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


@pytest.mark.parametrize("to", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    ("model_type", "tokenizer", "config"),
    [
        ("llama", BPE, {"rope_scaling": LLAMA_3}),
        ("mixtral", SENTENCEPIECE, EXPERTS | {"rope_scaling": YARN}),
        ("gemma", SENTENCEPIECE, {"hidden_act": "gelu_pytorch_tanh"}),
    ],
)
def test_there_and_back(model_type, tokenizer, config, to):
    tensors = tensors_of(experts=model_type == "mixtral")
    write_model(tensors, tokenizer, model_type=model_type, **config)
    Path("in/chat_template.jinja").write_bytes("\ufeff{{ größe }}\r\n".encode())
    write_json("in/generation_config.json", {"eos_token_id": [1, 0]})
    run(f"convert in out.gguf --to {to}")
    assert checkpoints.compare("out.gguf", "in").equal
    run("dequantize out.gguf back")
    result = load("back")
    assert result.keys() == tensors.keys()
    for name, x in tensors.items():
        assert_same_bits(result[name], x)
    assert (
        read_json("back/config.json").items()
        >= (CONFIG | config | {"model_type": model_type}).items()
    )
    assert Path("back/chat_template.jinja").read_bytes() == "{{ größe }}\n".encode()
    assert read_json("back/generation_config.json")["eos_token_id"][1:] == [1, 0]
    os.rename("out.gguf", "first.gguf")
    os.rename("in", "first")
    os.rename("back", "in")
    run(f"convert in out.gguf --to {to}")
    assert Path("out.gguf").read_bytes() == Path("first.gguf").read_bytes()


def test_gemmas_norms_and_sentencepieces_scores():
    write_model(tokenizer=SENTENCEPIECE, model_type="gemma")
    run(CONVERT)
    _, values, metadata = load_gguf("out.gguf")
    expected = tensors_of()["model.norm.weight"].astype(np.float32) + 1
    assert np.array_equal(values["output_norm.weight"], expected)
    scores = dict(zip(PIECES, metadata["tokenizer.ggml.scores"], strict=False))
    assert scores["ab"] > scores["▁ab"] > scores["a"]
    assert metadata["tokenizer.ggml.add_space_prefix"] is False


def test_quantizing_a_folder_equals_the_two_steps():
    tensors = tensors_of(experts=True)
    write_model(tensors, model_type="mixtral", **EXPERTS)
    run(CONVERT)
    run("quantize out.gguf two.gguf --scheme q8_0")
    run("quantize in in/one.gguf --scheme q8_0")
    (types, values, metadata), (_, expected, described) = map(
        load_gguf, ("in/one.gguf", "two.gguf")
    )
    assert metadata == described and all(np.array_equal(values[n], expected[n]) for n in expected)
    assert (types["blk.0.ffn_up_exps.weight"], types["blk.0.ffn_gate_inp.weight"]) == (
        "Q8_0",
        "F32",
    )
    up = tensors[f"{LAYER}block_sparse_moe.experts.2.w3.weight"]
    assert relative_error(values["blk.0.ffn_up_exps.weight"][2], up) < 0.01
    run("dequantize in/one.gguf back --to float32")
    assert 0 < checkpoints.compare("in", "back").error < 0.01
    assert checkpoints.compare("in/one.gguf", "back").equal
    assert_refused("convert in/one.gguf other --to float32", "dequantize")


def test_a_quantized_folder_goes_by_dequantize():
    write_model()
    run("quantize in int8 --scheme int8")
    assert_refused("convert int8 out.gguf --to float16", "dequantize")
    run("dequantize int8 out.gguf --to float32")
    assert checkpoints.compare("int8", "out.gguf").equal
    run("quantize out.gguf again --scheme int8")
    assert 0 < checkpoints.compare("in", "again").error < 0.02


@pytest.mark.parametrize("copy", [True, False])
def test_a_tied_head_is_kept_only_if_it_differs(copy):
    tensors = tensors_of()
    head = tensors["model.embed_tokens.weight"] if copy else weights(ROWS, HIDDEN)
    write_model(
        tensors | {"lm_head.weight": head, f"{LAYER}self_attn.rotary_emb.inv_freq": weights(4)}
    )
    run(CONVERT)
    assert ("output.weight" in checkpoints.open("out.gguf")) != copy


def test_a_window_that_llama_cpp_lacks_bounds_the_context():
    write_model(model_type="mistral", sliding_window=100)
    assert "sliding window" in run(CONVERT).stderr
    assert load_gguf("out.gguf")[2]["llama.context_length"] == 100


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "olmo"}, "olmo"),
        ({"architectures": ["LlamaBidirectionalModel"]}, "Bidirectional"),
        ({"hidden_act": "relu"}, "relu"),
        ({"hidden_size": None}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "limit"),
        ({"num_hidden_layers": 2}, "lacks model.layers.1"),
        ({"num_key_value_heads": 4}, "k_proj"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        ({"attention_bias": True}, "q_proj.bias"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "ntk"}}, "ntk"),
        ({"rope_scaling": YARN | {"beta_fast": 16}}, "beta_fast"),
        ({"model_type": "smollm3", "no_rope_layers": [0]}, "no_rope_layers"),
    ],
)
def test_a_config_that_llama_cpp_would_misread_is_refused(config, words):
    write_model(**config)
    assert_refused(CONVERT, words, "convert_hf_to_gguf.py")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}, "pre-tokenizer"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "pre-tokenizer"),
        ({"model": BPE["model"] | {"ignore_merges": True}}, "pre-tokenizer"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "Roberta"),
        ({"model": {"type": "Unigram"}}, "neither"),
        ({"model": BPE["model"] | {"vocab": {"a": ROWS}}}, "more tokens"),
        ({"model": BPE["model"] | {"byte_fallback": True}}, "each byte"),
        ({"added_tokens": [7]}, "malformed"),
    ],
)
def test_a_tokenizer_that_llama_cpp_lacks_is_refused(change, words):
    write_model(tokenizer=BPE | change)
    assert_refused(CONVERT, words, "convert_hf_to_gguf.py")


def test_an_unknown_tensor_is_refused():
    write_model(tensors_of() | {"score.weight": weights(2, HIDDEN)})
    assert_refused(CONVERT, "no place for score.weight")


def test_a_gguf_file_with_something_unknown_is_refused():
    write_gguf("bare.gguf", {"a": weights(2, 32)})
    assert_refused("dequantize bare.gguf back", "lacks token_embd.weight", "must end in .gguf")
    write_model()
    run(CONVERT)
    whole = Path("out.gguf").read_bytes()
    for old, new, words in [
        (b"gpt-2", b"other", "pre-tokenizer"),
        (b"llama", b"mamba", "mamba"),
        (b"llama.vocab_size", b"llama.some_scale", "some_scale"),
        (b"ffn_gate", b"ffn_gain", "ffn_gate"),
    ]:
        Path("out.gguf").write_bytes(whole.replace(old, new))
        assert_refused("dequantize out.gguf back", words)


def paths_into(value):
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value)))[:16]:
            yield value, key
            yield from paths_into(value[key])


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "tokenizer_config.json"])
def test_no_value_in_a_folders_files_gives_a_traceback(file):
    write_model(tokenizer=SENTENCEPIECE, rope_scaling=LLAMA_3)
    value = read_json(f"in/{file}")
    for table, key in paths_into(value):
        original = table[key]
        for table[key] in (None, -1, "\ud800", [[]], {"a": 1}, 1e400):
            Path("in", file).write_text(json.dumps(value))
            with suppress(FastopsError):
                as_gguf(read_checkpoint("in"))
        table[key] = original


@pytest.mark.parametrize("rope", [LLAMA_3, YARN], ids=["llama3", "yarn"])
def test_no_value_in_a_gguf_file_gives_a_traceback(rope):
    write_model(tokenizer=SENTENCEPIECE, rope_scaling=rope)
    run(CONVERT)
    file = read_checkpoint("out.gguf")
    for key, original in dict(file.metadata).items():
        for value in (0, 2**32 - 1, -1.5, math.nan, True, "{", ["a"], np.zeros(3, np.float32)):
            file.metadata[key] = Field.of(value)
            with suppress(FastopsError):
                json.dumps(as_folder(file).config, allow_nan=False)
        file.metadata[key] = original


def test_an_adapter_beside_the_model_is_named():
    write_model()
    save_file({"a": weights(2, 2)}, "in/adapter_model.safetensors")
    assert "adapter_model.safetensors" in run(CONVERT).stderr


def test_it_needs_no_torch():
    write_model()
    prelude = "import sys; sys.modules.update(torch=None, transformers=None, tokenizers=None)"
    assert run_in_a_process(prelude, "quantize in out.gguf --scheme q8_0").returncode == 0
