"""Tiny GGUF models that between them meet every rule of llama.cpp's mixes."""

import hashlib
from typing import NamedTuple

import gguf
import numpy as np

from fastops import checkpoints

MIXES = ["q5_k_m", "q5_k_s", "q4_k_m", "q4_k_s", "iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s"]
MIXES += ["iq3_m", "iq3_s", "iq3_xs", "iq3_xxs", "q2_k_m", "q2_k_s"]
MIXES += ["iq2_m", "iq2_s", "iq2_xs", "iq2_xxs"]
_ATTENTION = ("attn_q", "attn_k", "attn_v", "attn_output")
_DENSE = (*_ATTENTION, "ffn_gate", "ffn_up", "ffn_down")
_EXPERTS = (*_ATTENTION, "ffn_gate_inp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")
_FUSED = ("attn_qkv", "attn_output", "ffn_up", "ffn_down")


class Model(NamedTuple):
    architecture: str = "llama"
    weights: tuple[str, ...] = _DENSE
    layers: int = 17
    value_heads: int | list[int] = 8  # beside 8 query heads
    experts: int = 0
    tables: tuple[str, ...] = ("token_embd", "output")
    width: int = 256


MODELS = {
    "plain": Model(),
    "grouped queries": Model(value_heads=2, tables=("token_embd",)),
    "heads by layer": Model(value_heads=[2, 8] * 4, layers=8),
    "8 experts": Model(weights=_EXPERTS, experts=8),
    "shared experts": Model(weights=(*_EXPERTS, "ffn_down_shexp", "ffn_up_shexp"), experts=4),
    "70B": Model(weights=("attn_v", "ffn_down"), layers=80, value_heads=4),
    "narrow rows": Model(width=96, layers=9, tables=("token_embd",)),
    "narrow embedding": Model(width=96, layers=2),
    "falcon": Model("falcon", _FUSED, layers=33, value_heads=1),
    "gpt2": Model("gpt2", _FUSED, layers=12, tables=("token_embd", "position_embd")),
}


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(model):
    """Write in.gguf, and an imatrix for it as imatrix.gguf."""
    writer = gguf.GGUFWriter("in.gguf", model.architecture)
    writer.add_block_count(model.layers)
    writer.add_context_length(16)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.width)
    writer.add_head_count(8)
    writer.add_head_count_kv(model.value_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(2)
    names = [f"blk.{i}.{name}" for i in range(model.layers) for name in model.weights]
    vectors = {}
    for name in [*names[::-1], *model.tables]:
        stacked = (model.experts,) if name.endswith("_exps") else ()
        writer.add_tensor(f"{name}.weight", np.ones((*stacked, 2, model.width), np.float16))
        vectors[f"{name}.weight"] = np.ones((*(stacked or [1]), model.width), np.float32)
    _finish(writer)

    writer = gguf.GGUFWriter("imatrix.gguf", "")
    writer.add_array("imatrix.datasets", ["text"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 16)
    for name, x in vectors.items():
        writer.add_tensor(f"{name}.in_sum2", x)
        writer.add_tensor(f"{name}.counts", np.ones((len(x), 1), np.float32))
    _finish(writer)


def our_types(mix, importance=None):
    """The type of each tensor of in.gguf that the mix changes."""
    report = checkpoints.quantize("in.gguf", "out.gguf", mix, importance=importance, dry_run=True)
    return {row.name: row.after for row in report.tensors if row.after != row.before}


def digest_of(types):
    """Of `types(mix, importance)` for every mix, with and without the imatrix."""
    found = [sorted(types(mix, file).items()) for mix in MIXES for file in (None, "imatrix.gguf")]
    return hashlib.sha256(repr(found).encode()).hexdigest()[:12]


# `digest_of` the types that llama-quantize b9222 chooses. The tests of loaders check these.
THEIR_DIGESTS = {
    "plain": "fe526d5f71b1",
    "grouped queries": "a8bdb13917b0",
    "heads by layer": "f8e1130b3cb0",
    "8 experts": "e2b791bb5512",
    "shared experts": "aad616578480",
    "70B": "b6ad0ab801cf",
    "narrow rows": "f2ca5634ce21",
    "narrow embedding": "b2d6efb7881a",
    "falcon": "0bf517e8c2c9",
    "gpt2": "c65860856ce7",
}
