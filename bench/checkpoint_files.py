"""A synthetic Llama, as a model folder and as a GGUF file."""

import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

import fastops
from bench.model import Array

_LAYERS_A_SHARD = 4


def _model(size: int) -> tuple[int, list[dict[str, Array]]]:
    """Its width, and the tensors of each layer: about `size` weights in all."""
    width = 4096 if size >= 1 << 27 else 256
    normal = np.random.default_rng(0).standard_normal((width, width), np.float32)
    square = fastops.cast(0.02 * normal, fastops.bfloat16)
    layer = {f"self_attn.{name}_proj": square for name in "qo"}
    layer |= {f"self_attn.{name}_proj": square[: width // 4] for name in "kv"}
    layer |= {f"mlp.{name}_proj": square for name in ("gate", "up", "down")}
    count = max(size // sum(x.size for x in layer.values()), 1)
    layers = [{f"model.layers.{i}.{n}.weight": x for n, x in layer.items()} for i in range(count)]
    layers[0] |= {"model.embed_tokens.weight": square, "lm_head.weight": square}
    return width, layers


def write_folder(path: Path, size: int) -> None:
    path.mkdir()
    _, layers = _model(size)
    shards, total = {}, 0
    starts = range(0, len(layers), _LAYERS_A_SHARD)
    for number, start in enumerate(starts, 1):
        file = f"model-{number:05}-of-{len(starts):05}.safetensors"
        tensors = {n: x for layer in layers[start:][:_LAYERS_A_SHARD] for n, x in layer.items()}
        save_file(tensors, path / file, {"format": "pt"})
        shards |= dict.fromkeys(tensors, file)
        total += sum(x.nbytes for x in tensors.values())
    index = {"metadata": {"total_size": total}, "weight_map": shards}
    (path / "model.safetensors.index.json").write_text(json.dumps(index))
    (path / "config.json").write_text(json.dumps({"model_type": "llama", "dtype": "bfloat16"}))


def write_whole_folder(path: Path, size: int) -> None:
    """With the norms, config and tokenizer that a conversion to GGUF needs too."""
    write_folder(path, size)
    width, layers = _model(size)
    norms = [
        f"model.layers.{i}.{kind}_layernorm.weight"
        for i in range(len(layers))
        for kind in ("input", "post_attention")
    ]
    ones = dict.fromkeys([*norms, "model.norm.weight"], np.ones(width, fastops.bfloat16))
    save_file(ones, path / "model-norms.safetensors", {"format": "pt"})
    index = json.loads((path / "model.safetensors.index.json").read_text())
    index["weight_map"] |= dict.fromkeys(ones, "model-norms.safetensors")
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "bfloat16"}
    config |= dict.fromkeys(("hidden_size", "intermediate_size", "vocab_size"), width)
    config |= {"num_hidden_layers": len(layers), "num_attention_heads": 32}
    config |= {"num_key_value_heads": 8, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5}
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    vocabulary |= {chr(0x4E00 + id): id for id in range(256, width)}
    tokenizer = {
        "added_tokens": [],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}]},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
    }
    files = {"model.safetensors.index": index, "config": config, "tokenizer": tokenizer}
    files["tokenizer_config"] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    for name, value in files.items():
        (path / f"{name}.json").write_text(json.dumps(value))


def write_one_tensor(path: Path, size: int) -> None:
    width, layers = _model(size)
    weight = np.resize(layers[0]["lm_head.weight"], (size // width, width))
    save_file({"fc.weight": weight}, path)


def write_gguf(path: Path, size: int) -> None:
    width, layers = _model(size)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(len(layers))
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(32)
    writer.add_head_count_kv(8)
    writer.add_layer_norm_rms_eps(1e-5)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(layers))
    for name, x in (item for layer in layers for item in layer.items()):
        name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(name, x.view(np.uint16), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
