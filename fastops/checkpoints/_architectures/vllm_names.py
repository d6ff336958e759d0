"""vLLM's usual names for layers. vLLM runs layers of one name as one matrix, in one scheme."""

import re

_FUSED = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj", "query", "key", "value"),
    "gate_up_proj": ("gate_proj", "up_proj", "w1", "w3"),
    "fused_qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
    "in_proj_qkvz": ("in_proj_qkv", "in_proj_z"),
    "in_proj_ba": ("in_proj_b", "in_proj_a"),
}
_FUSED_BY_PART = {part: whole for whole, parts in _FUSED.items() for part in parts}
_IN_EXPERTS = re.compile(r"((^|\.)experts)\..*")
# vLLM takes these only as floats. Tiny models lack some of them, so no trial would show it.
FLOATS = re.compile(r"(^|\.)(indexer\.weights_proj|eh_proj|altup\.modality_router|mtp\.fc)$")


def all_experts(name: str) -> str:
    """A name that stands for every expert beside this one, such as `layers.0.mlp.experts.*`."""
    return _IN_EXPERTS.sub(r"\1.*", name)


def fused_name(name: str) -> str:
    parent, dot, leaf = name.rpartition(".")
    return parent + dot + _FUSED_BY_PART.get(leaf, leaf)


def usual_name(name: str, is_stack: bool) -> str:
    if is_stack and re.search(r"moe\.(input|output)_linear$", name):  # Granite's experts
        return f"{name.rpartition('.')[0]}.experts.*"
    return all_experts(name) if _IN_EXPERTS.search(name) else fused_name(name)
